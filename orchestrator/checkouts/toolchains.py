"""The commands that a repository's own files suggest."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sandbox.git.client import GitError
from sandbox.git.repository import Repository

MANIFEST = re.compile(
    r".*lock.*|package\.json|pyproject\.toml|setup\.(py|cfg)|(requirements|constraints).*\.(txt|in)"
    r"|Cargo\.toml|go\.(mod|sum)|Gemfile|pom\.xml|composer\.json|mix\.exs|.*\.gradle(\.kts)?"
)
_INSTALLS_GIT_HOOKS = re.compile(r"(husky|lefthook|simple-git-hooks)( install)?")
_NODE_INPUTS = {
    "npm": ["package-lock.json"],
    "pnpm": ["pnpm-lock.yaml", "pnpm-workspace.yaml"],
    "yarn": ["yarn.lock", ".yarnrc.yml"],
}


@dataclass
class Toolchain:
    name: str
    setup: str | None = None
    checks: dict[str, str] = field(default_factory=dict)
    setup_inputs: list[str] = field(default_factory=list)


class TopLevel(NamedTuple):
    """The entries at the top of a project, on disk or in a commit."""

    names: Collection[str]
    read: Callable[[str], bytes]

    @classmethod
    def of_folder(cls, root: Path) -> "TopLevel":
        return cls(os.listdir(root), lambda name: (root / name).read_bytes())

    @classmethod
    def of_commit(cls, repository: Repository, commit: str) -> "TopLevel":
        git = repository.git
        read = cache(lambda name: git.run("cat-file", "blob", f"{commit}:{name}").stdout)
        return cls(git.fields("ls-tree", "-z", "--name-only", commit), read)


def joint_setup(toolchains: list[Toolchain]) -> tuple[str, list[str]]:
    """Return one setup command for all, with its inputs if each of them names its own."""
    installing = [each for each in toolchains if each.setup]
    inputs = [path for each in installing for path in each.setup_inputs]
    has_inputs = all(each.setup_inputs for each in installing)
    return " && ".join(str(each.setup) for each in installing), inputs if has_inputs else []


def find_toolchains(top: TopLevel) -> list[Toolchain]:
    found = (finder(top) for finder in (_uv, _node, _cargo, _go, _pre_commit))
    return [toolchain for toolchain in found if toolchain]


def _table(top: TopLevel, name: str, parse: Callable[[str], Any], key: str) -> dict[str, Any]:
    """Return one table of a manifest, or an empty one if the file is missing or broken."""
    with suppress(OSError, ValueError, GitError):
        document = parse(top.read(name).decode("utf-8-sig"))
        if isinstance(document, dict) and isinstance(table := document.get(key), dict):
            return table
    return {}


def _uv(top: TopLevel) -> Toolchain | None:
    tools = _table(top, "pyproject.toml", tomllib.loads, "tool")
    is_unclaimed = "pyproject.toml" in top.names and not {"poetry", "pdm"} & tools.keys()
    if "uv.lock" not in top.names and not is_unclaimed:
        return None

    def uses(tool: str, *files: str) -> bool:
        return tool in tools or any(name in top.names for name in files)

    toolchain = Toolchain(
        "uv", "uv sync", setup_inputs=["pyproject.toml", "uv.lock", ".python-version"]
    )
    if uses("maturin", "meson.build", "CMakeLists.txt", "Cargo.toml"):
        toolchain.setup_inputs = []  # the install compiles the source
    if uses("pytest", "pytest.ini", "conftest.py", "tests", "test"):
        toolchain.checks["tests"] = f"{_uv_run(top, 'pytest')} -q"
    if uses("ruff", "ruff.toml", ".ruff.toml"):
        toolchain.checks["lint"] = f"{_uv_run(top, 'ruff')} check"
    if uses("mypy", "mypy.ini"):
        names_files = {"files", "packages", "modules"}.intersection(tools.get("mypy", ()))
        toolchain.checks["types"] = _uv_run(top, "mypy") + ("" if names_files else " .")
    hooks = _uv_run(top, "pre-commit") if ".pre-commit-config.yaml" in top.names else ""
    toolchain.setup = uv_sync([*toolchain.checks.values(), hooks])
    return toolchain


def uv_sync(commands: list[str]) -> str:
    """Return a setup with all that `commands` need, or each would change the environment."""
    pattern = r" --(?:(?:group|extra) \S+|all-(?:extras|groups|packages))"
    choices = dict.fromkeys(re.findall(pattern, " ".join(commands)))
    covered = tuple(each.replace("all-", "")[:-1] for each in choices if "--all-" in each)
    return "uv sync" + "".join(each for each in choices if not each.startswith(covered))


def _uv_run(top: TopLevel, tool: str) -> str:
    """Return the `uv run` command for a tool, with the group or extra that declares it."""
    project, groups, tools = (
        _table(top, "pyproject.toml", tomllib.loads, key)
        for key in ("project", "dependency-groups", "tool")
    )

    def has_tool(requirements: Any) -> bool:
        return any(
            has_tool(groups.get(each.get("include-group", ""), ()))
            if isinstance(each, dict)
            else re.match(rf"{tool}(?![\w.])", each, re.IGNORECASE)
            for each in requirements
        )

    settings = tools.get("uv", {})
    defaults = settings.get("default-groups", ["dev"])
    always = [project.get("dependencies", ()), settings.get("dev-dependencies", ())]
    always += [each for name, each in groups.items() if defaults == "all" or name in defaults]
    if not project or any(map(has_tool, always)):
        return f"uv run {tool}"
    for option, lists in (("group", groups), ("extra", project.get("optional-dependencies", {}))):
        if names := sorted(
            (name for name in lists if has_tool(lists[name])), key=lambda name: len(lists[name])
        ):
            return f"uv run --{option} {shlex.quote(names[0])} {tool}"
    return f"uv run --with {tool} {tool}"


def _node(top: TopLevel) -> Toolchain | None:
    if "package.json" not in top.names:
        return None
    if "pnpm-lock.yaml" in top.names:
        toolchain = Toolchain("pnpm", "pnpm install --frozen-lockfile")
    elif "yarn.lock" in top.names:
        toolchain = Toolchain("yarn", "yarn install")
    else:
        toolchain = Toolchain(
            "npm", "npm ci" if "package-lock.json" in top.names else "npm install"
        )
    toolchain.setup_inputs = ["package.json", ".npmrc", *_NODE_INPUTS[toolchain.name]]
    scripts = _table(top, "package.json", json.loads, "scripts")
    hooks = (scripts.get(name, "") for name in ("preinstall", "install", "postinstall", "prepare"))
    if any(each and not _INSTALLS_GIT_HOOKS.fullmatch(str(each)) for each in hooks):
        toolchain.setup_inputs = []  # the install may build from any file
    for check, script in (("tests", "test"), ("lint", "lint"), ("types", "typecheck")):
        # `npm init` writes a test script that only fails.
        if script in scripts and "no test specified" not in str(scripts[script]):
            toolchain.checks[check] = (
                f"{toolchain.name} {script if script == 'test' else f'run {script}'}"
            )
    return toolchain


def _cargo(top: TopLevel) -> Toolchain | None:
    if "Cargo.toml" not in top.names:
        return None
    return Toolchain("cargo", "cargo fetch", {"tests": "cargo test"}, ["Cargo.toml", "Cargo.lock"])


def _go(top: TopLevel) -> Toolchain | None:
    if "go.mod" not in top.names:
        return None
    return Toolchain(
        "go",
        "go mod download",
        {"tests": "go test ./...", "vet": "go vet ./..."},
        ["go.mod", "go.sum"],
    )


def _pre_commit(top: TopLevel) -> Toolchain | None:
    if ".pre-commit-config.yaml" not in top.names:
        return None
    program = _uv_run(top, "pre-commit") if _uv(top) else "pre-commit"
    return Toolchain("pre-commit", checks={"pre-commit": f"{program} run --all-files"})
