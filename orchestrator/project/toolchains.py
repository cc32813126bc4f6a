"""The commands that a repository's own files suggest."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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


def find_toolchains(root: Path) -> list[Toolchain]:
    found = (finder(root) for finder in (_uv, _node, _cargo, _go, _pre_commit))
    return [toolchain for toolchain in found if toolchain]


def _table(path: Path, parse: Callable[[str], Any], key: str) -> dict[str, Any]:
    """One table of a manifest. A missing or broken one suggests nothing."""
    with suppress(OSError, ValueError):
        document = parse(path.read_text(encoding="utf-8-sig"))
        if isinstance(document, dict) and isinstance(table := document.get(key), dict):
            return table
    return {}


def _uv(root: Path) -> Toolchain | None:
    tools = _table(root / "pyproject.toml", tomllib.loads, "tool")
    is_unclaimed = (root / "pyproject.toml").exists() and not {"poetry", "pdm"} & tools.keys()
    if not (root / "uv.lock").exists() and not is_unclaimed:
        return None

    def uses(tool: str, *files: str) -> bool:
        return tool in tools or any((root / name).exists() for name in files)

    toolchain = Toolchain(
        "uv", "uv sync", setup_inputs=["pyproject.toml", "uv.lock", ".python-version"]
    )
    if uses("maturin", "meson.build", "CMakeLists.txt", "Cargo.toml"):
        toolchain.setup_inputs = []  # the install compiles the source
    if uses("pytest", "pytest.ini", "conftest.py", "tests", "test"):
        toolchain.checks["tests"] = f"{_uv_run(root, 'pytest')} -q"
    if uses("ruff", "ruff.toml", ".ruff.toml"):
        toolchain.checks["lint"] = f"{_uv_run(root, 'ruff')} check"
    if uses("mypy", "mypy.ini"):
        names_files = {"files", "packages", "modules"}.intersection(tools.get("mypy", ()))
        toolchain.checks["types"] = _uv_run(root, "mypy") + ("" if names_files else " .")
    # Setup installs all that the checks need, or each would change the environment.
    hooks = _uv_run(root, "pre-commit") if (root / ".pre-commit-config.yaml").exists() else ""
    choices = re.findall(r" --(?:group|extra) \S+", " ".join([*toolchain.checks.values(), hooks]))
    toolchain.setup = "uv sync" + "".join(dict.fromkeys(choices))
    return toolchain


def _uv_run(root: Path, tool: str) -> str:
    """The command that runs it, from wherever the project declares it."""
    project, groups, tools = (
        _table(root / "pyproject.toml", tomllib.loads, key)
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


def _node(root: Path) -> Toolchain | None:
    if not (root / "package.json").exists():
        return None
    if (root / "pnpm-lock.yaml").exists():
        toolchain = Toolchain("pnpm", "pnpm install --frozen-lockfile")
    elif (root / "yarn.lock").exists():
        toolchain = Toolchain("yarn", "yarn install")
    else:
        toolchain = Toolchain(
            "npm", "npm ci" if (root / "package-lock.json").exists() else "npm install"
        )
    toolchain.setup_inputs = ["package.json", ".npmrc", *_NODE_INPUTS[toolchain.name]]
    scripts = _table(root / "package.json", json.loads, "scripts")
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


def _cargo(root: Path) -> Toolchain | None:
    if not (root / "Cargo.toml").exists():
        return None
    return Toolchain("cargo", "cargo fetch", {"tests": "cargo test"}, ["Cargo.toml", "Cargo.lock"])


def _go(root: Path) -> Toolchain | None:
    if not (root / "go.mod").exists():
        return None
    return Toolchain(
        "go",
        "go mod download",
        {"tests": "go test ./...", "vet": "go vet ./..."},
        ["go.mod", "go.sum"],
    )


def _pre_commit(root: Path) -> Toolchain | None:
    if not (root / ".pre-commit-config.yaml").exists():
        return None
    program = _uv_run(root, "pre-commit") if _uv(root) else "pre-commit"
    return Toolchain("pre-commit", checks={"pre-commit": f"{program} run --all-files"})
