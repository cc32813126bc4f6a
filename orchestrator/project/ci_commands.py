"""Picking the installs and the checks out of CI's steps. Any other command is left out."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.project.ci_jobs import Step, pull_request_jobs

_OPTION = r" (?>--?(?:[\w-]*group|extra|with|python|p|package|filter|file|D) (?!-)\S+|--?\w\S*)"
_RUNNER = (
    r"(?:uv|poetry|pdm|pipenv|hatch|coverage) run|(?:bundle|pnpm|yarn) exec|uvx|npx|pnpm|yarn"
    r"|python3?(?= -m)|bash|sh"
)
_PREFIX = rf"(?:\w+=\S* )*(?:(?:{_RUNNER})(?:{_OPTION})* )*?"
# Programs that only test, lint or build, whatever their arguments are.
_CHECKER = (
    r"pytest|unittest|mypy|pyright|ruff(?= check| format)|flake8|pylint|pycodestyle|black|isort"
    r"|coverage(?= report)|pre-commit(?= run)|eslint|oxlint|prettier|biome|tsc|vitest|jest|mocha"
    r"|node --test|rspec|rubocop|(?:vendor/bin/)?php(?:unit|stan)|golangci-lint(?= run)|staticcheck"
    r"|shellcheck|ctest|cmake(?= -[SB]| --build(?!.* (?:-t|--target)))"
    r"|(?:cargo|go|dotnet|mix|deno|bun) (?:test|nextest|clippy|fmt|format|vet|check|build|doc)"
)
# Programs that run a project's own tasks. Every word of a task's name must be one of these.
_WORD = (
    r"(?:tests?|spec|lint|checks?|typecheck|types?|typing|typescript|tsc|mypy|style|fmt|format|vet"
    r"|verify|validate|build|compile|clean|unit|coverage|cov|docs|all|ci|js|ts|py|knip)"
)
_TASK = rf"{_WORD}(?:[:_,-]{_WORD})*"
_TASK_RUNNER = (
    r"(?:npm|pnpm|yarn|bun|composer)(?: -r)?(?: run)?|make|just|task|rake|gradle|\./gradlew"
    r"|tox(?: run)? -e|nox -s"
)
_CHECKS = [
    re.compile(f"{_PREFIX}(?:{form})")
    for form in (
        rf"(?P<name>{_CHECKER})(?: .*)?",
        rf"(?:{_TASK_RUNNER})(?:{_OPTION})*(?: (?P<name>{_TASK})(?:{_OPTION})*)+(?: -- --cov\S*)?",
        rf"(?:mvn|\./mvnw)(?:{_OPTION})*(?: (?P<name>{_TASK}|package|install)(?:{_OPTION})*)+",
        rf"(?:(?:\./)?(?:scripts?|bin|ci|tools)/|\./|python3? |(?<= ))(?P<name>{_TASK})"
        rf"(?:\.sh|\.py)?(?:{_OPTION})*",
    )
]
_PIP = re.compile(r"(?:python3? -m |uv )?pip3? install (.+)")
_INSTALL = re.compile(
    r"(?:(?:npm|pnpm|yarn|bun|poetry|pdm|bundle|composer) (?:install|i)|npm ci|yarn|dotnet restore"
    r"|(?:uv|pdm|pipenv) sync|go mod download|cargo fetch|mix deps\.get|(?:\./)?scripts?/install)"
    rf"(?:{_OPTION})*"
)
_PIP_TOOLING = re.compile(r"-U|--upgrade|--system|--user|pip|setuptools|wheel|uv")
# Commands that no check depends on, here.
_IDLE = re.compile(
    rf"{_PREFIX}(?:echo|set|git diff|coverage (?:erase|combine)|venv|virtualenv|corepack)(?: .*)?"
    r"|\S+ (?:--version|-V)|(?:source|\.) \S+/activate"
)
_PLAIN = re.compile(r"""(?:[^|;<>&()$`'"\\]|'[^']*'|"[^"$`\\]*")+""")
_PLAIN_FOLDER = re.compile(r"(?!/|\.\.)[\w./-]+")


class Command(NamedTuple):
    """A command of CI. `in_venv` means that it runs among the packages that pip installed."""

    text: str
    folder: str = "."
    in_venv: bool = False
    name: str = ""  # of a check
    variables: str = ""


@dataclass
class CiCommands:
    files: list[str] = field(default_factory=list)
    installs: list[Command] = field(default_factory=list)
    checks: list[Command] = field(default_factory=list)


def read_ci(root: Path) -> CiCommands:
    """Return each check once, with the installs of the jobs that have one."""
    found = CiCommands()
    for file, steps in pull_request_jobs(root):
        commands: list[Command] = []
        for step in steps:
            commands += _read_step(step, any(each.in_venv for each in commands))
        known = {(each.text, each.folder) for each in found.checks}
        checks = {(each.text, each.folder): each for each in commands if each.name}
        if new := [each for key, each in checks.items() if key not in known]:
            found.files += {file}.difference(found.files)
            found.checks += new
            found.installs += (each for each in commands if not each.name)
    return found


def _read_step(step: Step, in_venv: bool) -> list[Command]:
    """Return a step's installs and checks. The checks go if any other command may serve them."""
    folder, installs, checks = posixpath.normpath(step.folder), list[Command](), list[Command]()
    script = re.sub(r"(?m)(^|\s)#[^'\"\n]*$|^\s*#.*", "", step.script).replace("\\\n", " ")
    for text in filter(None, (" ".join(each.split()) for each in re.split(r"\n|&&", script))):
        if not (_PLAIN.fullmatch(text) and _PLAIN_FOLDER.fullmatch(folder)):
            return installs
        if text.startswith("cd "):
            folder = posixpath.normpath(posixpath.join(folder, text[3:]))
        elif pip := _PIP.fullmatch(text):
            if wanted := [each for each in pip[1].split() if not _PIP_TOOLING.fullmatch(each)]:
                installs.append(Command(f"pip install {' '.join(wanted)}", folder, in_venv := True))
        elif _INSTALL.fullmatch(text) and not re.search(r" (-g|--global)\b", text):
            installs.append(Command(text, folder, in_venv))
        elif check := next(filter(None, (form.fullmatch(text) for form in _CHECKS)), None):
            name = re.sub(r"\W+", "-", check["name"].rpartition("/")[2])
            checks.append(Command(text, folder, in_venv, name, _assignments(step.variables)))
        elif not _IDLE.fullmatch(text):
            return installs
    return installs + checks


def _assignments(variables: dict[str, str]) -> str:
    """Return the variables that have a fixed value, as the start of a command."""
    return "".join(
        f"{name}={shlex.quote(value)} "
        for name, value in variables.items()
        if name.isidentifier() and isinstance(value, str) and "$" not in value
    )
