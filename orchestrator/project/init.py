"""Proposing a repository's .sidebranch.toml and .worktreeinclude."""

import os
import re
from collections import Counter
from pathlib import Path

import tomlkit

from orchestrator.checkouts.toolchains import Toolchain, TopLevel, find_toolchains, joint_setup
from orchestrator.errors import SidebranchError
from orchestrator.jobs.commands import CONFIG_NAME
from orchestrator.jobs.models import Model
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
    proposals = {CONFIG_NAME: _config(toolchains) + _NETWORK}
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


def _config(toolchains: list[Toolchain]) -> str:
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
