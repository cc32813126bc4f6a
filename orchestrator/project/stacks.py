"""The commands that a repository's own files suggest."""

import json
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Stack:
    name: str
    setup: str | None = None
    checks: dict[str, str] = field(default_factory=dict)


def find_stacks(root: Path) -> list[Stack]:
    found = (finder(root) for finder in (_uv, _node, _cargo, _go, _pre_commit))
    return [stack for stack in found if stack]


def _table(path: Path, parse: Callable[[str], Any], key: str) -> dict[str, Any]:
    """One table of a manifest. A missing or broken one suggests nothing."""
    with suppress(OSError, ValueError):
        document = parse(path.read_text(encoding="utf-8-sig"))
        if isinstance(document, dict) and isinstance(table := document.get(key), dict):
            return table
    return {}


def _uv(root: Path) -> Stack | None:
    tools = _table(root / "pyproject.toml", tomllib.loads, "tool")
    is_unclaimed = (root / "pyproject.toml").exists() and not {"poetry", "pdm"} & tools.keys()
    if not (root / "uv.lock").exists() and not is_unclaimed:
        return None

    def uses(tool: str, *files: str) -> bool:
        return tool in tools or any((root / name).exists() for name in files)

    stack = Stack("uv", "uv sync")
    if uses("pytest", "pytest.ini", "conftest.py", "tests", "test"):
        stack.checks["tests"] = "uv run pytest -q"
    if uses("ruff", "ruff.toml", ".ruff.toml"):
        stack.checks["lint"] = "uv run ruff check"
    if uses("mypy", "mypy.ini"):
        names_files = {"files", "packages", "modules"}.intersection(tools.get("mypy", ()))
        stack.checks["types"] = "uv run mypy" if names_files else "uv run mypy ."
    return stack


def _node(root: Path) -> Stack | None:
    if not (root / "package.json").exists():
        return None
    if (root / "pnpm-lock.yaml").exists():
        stack = Stack("pnpm", "pnpm install --frozen-lockfile")
    elif (root / "yarn.lock").exists():
        stack = Stack("yarn", "yarn install")
    else:
        stack = Stack("npm", "npm ci" if (root / "package-lock.json").exists() else "npm install")
    scripts = _table(root / "package.json", json.loads, "scripts")
    for check, script in (("tests", "test"), ("lint", "lint"), ("types", "typecheck")):
        # `npm init` writes a test script that only fails.
        if script in scripts and "no test specified" not in str(scripts[script]):
            stack.checks[check] = f"{stack.name} {script if script == 'test' else f'run {script}'}"
    return stack


def _cargo(root: Path) -> Stack | None:
    if not (root / "Cargo.toml").exists():
        return None
    return Stack("cargo", "cargo fetch", {"tests": "cargo test"})


def _go(root: Path) -> Stack | None:
    if not (root / "go.mod").exists():
        return None
    return Stack("go", "go mod download", {"tests": "go test ./...", "vet": "go vet ./..."})


def _pre_commit(root: Path) -> Stack | None:
    if not (root / ".pre-commit-config.yaml").exists():
        return None
    return Stack("pre-commit", checks={"pre-commit": "pre-commit run --all-files"})
