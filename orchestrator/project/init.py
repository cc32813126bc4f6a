"""Proposing a repository's .sidebranch.toml and .worktreeinclude."""

import itertools
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import tomlkit

from orchestrator.checkouts.toolchains import (
    Toolchain,
    TopLevel,
    find_toolchains,
    joint_setup,
    uv_sync,
)
from orchestrator.errors import SidebranchError
from orchestrator.jobs.commands import CONFIG_NAME
from orchestrator.jobs.models import Model
from orchestrator.project.ci_commands import CiCommands, Command, read_ci
from sandbox.git.index import nul_terminated
from sandbox.git.repository import Checkout

_LOCAL_SETTINGS = re.compile(r"\.env(\.[\w.-]+)?|\.envrc|\.dev\.vars|\.npmrc")
# Notes and settings that the agents' CLIs read, and which people keep out of git.
_AGENTS_FILES = [
    *("CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "AGENTS.md"),
    *("AGENTS.override.md", ".mcp.json", ".claude/settings.json", ".claude/settings.local.json"),
    *(".claude/CLAUDE.md", ".claude/rules", ".claude/skills", ".claude/agents", ".claude/commands"),
    *(".codex/config.toml", ".gemini/settings.json", ".gemini/.env"),
]
_PRODUCTION = re.compile(r"\.prod(uction)?\b")
_TESTS = re.compile(r"(test|spec|jest|mocha)(?!.*(type|lint))")
_STACKS = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "npx", "node", "bun"), "node"),
    **dict.fromkeys(("uv", "uvx", "poetry", "pytest", "python", "python3", "tox"), "python"),
    "cargo": "rust",
    "go": "go",
}
_NO_STACK = """\
# Run in each new worktree, before the agent.
# setup = "make deps"

# Run after the agent. A job merges only if they all pass.
[checks]
# tests = "make test"
"""
_NETWORK = """
# Under bubblewrap each job has a loopback of its own, and reaches the outside through a proxy.
# [network]
# mode = "private"           # refuse jobs where that can't be enforced
# allow = ["*.example.com"]  # beside the agent's own hosts. Default: any host
# ports = [5432]             # of your loopback, which jobs may reach
"""


class ProposedFile(Model):
    path: str
    content: str
    exists: bool
    written: bool


class Initialized(Model):
    files: list[ProposedFile]


def initialize(checkout: Checkout, *, dry_run: bool) -> Initialized:
    if checkout.root is None:
        message = "A bare repository has no files to look at. Run init in one of its worktrees."
        raise SidebranchError("INVALID_ARGUMENT", message)
    toolchains = find_toolchains(TopLevel.of_folder(checkout.root))
    if (ci := read_ci(checkout.root)).checks:
        toolchains = _with_ci(toolchains, ci)
    proposals = {CONFIG_NAME: _config(toolchains, ci.files) + _NETWORK}
    if patterns := _files_to_copy(checkout):
        lines = ["# Ignored files to copy into each worktree, where the agent can read them."]
        proposals[".worktreeinclude"] = "\n".join([*lines, *patterns, ""])
    return Initialized(
        files=[_offer(checkout.root / name, text, dry_run) for name, text in proposals.items()]
    )


def _offer(path: Path, content: str, dry_run: bool) -> ProposedFile:
    exists = os.path.lexists(path)
    written = not exists and not dry_run
    if written:
        with path.open("x", encoding="utf-8") as file:
            file.write(content)
    return ProposedFile(path=path.name, content=content, exists=exists, written=written)


def _with_ci(toolchains: list[Toolchain], ci: CiCommands) -> list[Toolchain]:
    """Put CI's checks in place of the toolchains' own, and add the installs that they lack.

    Their tests and pre-commit stay unless CI has them, since not all of its steps can be read.
    """
    toolchains = [replace(each, checks=_lacking_in_ci(each, ci)) for each in toolchains]
    runs = [each.text for each in (*ci.installs, *ci.checks)]
    runs += (run for each in toolchains for run in each.checks.values())
    uv_runs = [run for run in runs if run.startswith("uv ")]
    if ci.installs and not uv_runs:  # CI shows that it is not the project's way
        toolchains = [each for each in toolchains if each.name != "uv"]
    for each in toolchains:
        each.setup = uv_sync(uv_runs) if each.name == "uv" else each.setup

    venv = ".venv-ci" if uv_runs else ".venv"
    checks: dict[str, str] = {}
    for check in ci.checks:
        name = check.name if check.folder == "." else f"{Path(check.folder).name}-{check.name}"
        numbered = (f"{name}-{number}" if number > 1 else name for number in itertools.count(1))
        checks[next(free for free in numbered if free not in checks)] = _as_shell(check, venv)
    return [*toolchains, Toolchain("ci", _other_installs(toolchains, ci, venv), checks)]


def _other_installs(toolchains: list[Toolchain], ci: CiCommands, venv: str) -> str:
    """Return one install for each folder and installer that no toolchain has, then all of pip's."""
    done = {(".", each.name) for each in toolchains}
    plain, in_venv = list[str](), list[str]()
    for text, folder, needs_venv, *_ in ci.installs:
        if (key := (folder, text if needs_venv else text.split()[0])) not in done:
            done.add(key)
            step = text if folder == "." else f"(cd {folder} && {text})"
            (in_venv if needs_venv else plain).append(step)
    start = [f"python3 -m venv {venv}", f"echo '*' > {venv}/.gitignore", f". {venv}/bin/activate"]
    return " && ".join([*plain, *start, *in_venv] if in_venv else plain)


def _lacking_in_ci(toolchain: Toolchain, ci: CiCommands) -> dict[str, str]:
    stack = _STACKS.get(toolchain.name)
    in_ci = {
        # A task of make, or a script, may test any stack.
        "tests": any(
            _TESTS.search(each.name) and _STACKS.get(each.text.split()[0], stack) == stack
            for each in ci.checks
        ),
        "pre-commit": any(each.name == "pre-commit" for each in ci.checks),
    }
    return {name: run for name, run in toolchain.checks.items() if not in_ci.get(name, True)}


def _as_shell(command: Command, venv: str) -> str:
    steps = [f". {venv}/bin/activate"] * command.in_venv
    steps += [f"cd {command.folder}"] * (command.folder != ".")
    return " && ".join([*steps, command.variables + command.text])


def _config(toolchains: list[Toolchain], sources: list[str]) -> str:
    if not toolchains:
        return _NO_STACK
    document = tomlkit.document()
    setup, inputs = joint_setup(toolchains)
    if setup:
        document.add(tomlkit.comment("Run in each new worktree, before the agent."))
        document.add("setup", tomlkit.string(setup))
        if inputs:
            comment = "What it installs from. With this, worktrees are set up ahead."
            document.add(tomlkit.comment(comment))
            document.add("setup_inputs", tomlkit.item(inputs))
        document.add(tomlkit.nl())
    document.add(tomlkit.comment("Run after the agent. A job merges only if they all pass."))
    if sources:
        comment = f"From {', '.join(sources)}. Add any check of theirs that is missing."
        document.add(tomlkit.comment("".join(filter(str.isprintable, comment))))
    uses = Counter(name for toolchain in toolchains for name in toolchain.checks)
    checks = {
        name if uses[name] == 1 else f"{toolchain.name}-{name}": command
        for toolchain in toolchains
        for name, command in toolchain.checks.items()
    }
    return document.as_string() + tomlkit.dumps({"checks": checks})


def _files_to_copy(checkout: Checkout) -> list[str]:
    """Return patterns for the ignored files of local settings, except production's."""
    ignored = checkout.git.fields(
        "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    wanted = [
        path
        for path in ignored
        if (name := path.rpartition("/")[2]) in _AGENTS_FILES
        or (_LOCAL_SETTINGS.fullmatch(name) and not _PRODUCTION.search(name))
    ]
    # Git lists a folder that is ignored whole, and nothing in it.
    present = nul_terminated(
        each for each in _AGENTS_FILES if checkout.root and (checkout.root / each).exists()
    )
    wanted += checkout.git.fields("check-ignore", "-z", "--stdin", stdin=present, ok=(0, 1, 128))
    return [
        "/" + re.sub(r"[\\*?\[]", r"\\\g<0>", path)
        for path in dict.fromkeys(wanted)
        if path.isprintable()
    ]
