"""A job's setup and checks: its caller's, and the repository's once the user has trusted them."""

import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from orchestrator.errors import SidebranchError
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.jobs.settings import Network, Section, read_config
from orchestrator.jobs.store import Store, repository_key
from sandbox.git.client import GitError
from sandbox.git.registry import worktree_with_branch
from sandbox.git.repository import Checkout, Repository

CONFIG_NAME = ".sidebranch.toml"
ShellCommand = Annotated[str, Field(pattern=r"^[^\x00]*[^\x00\s][^\x00]*$")]
Pattern = Annotated[str, Field(pattern=r"^[^\x00\n]+$")]


class Check(Section):
    run: ShellCommand
    paths: list[Pattern] = []  # its result holds while these files are the same


def _as_table(check: object) -> object:
    return {"run": check} if isinstance(check, str) else check


class RepositoryCommands(Section):
    setup: ShellCommand | None = None
    setup_inputs: list[Pattern] = []
    protected: list[Pattern] = []
    services: ShellCommand | None = None
    teardown: ShellCommand | None = None
    format: ShellCommand | None = None
    preview: ShellCommand | None = None
    checks: dict[str, Annotated[Check, BeforeValidator(_as_table, ShellCommand | Check)]] = {}
    network: Network | None = None

    @property
    def check_commands(self) -> dict[str, str]:
        return {name: check.run for name, check in self.checks.items()}

    @property
    def check_paths(self) -> dict[str, list[str]]:
        return {name: check.paths for name, check in self.checks.items() if check.paths}

    def as_text(self) -> str:
        """Return a form that does not depend on the commands' order or the file's comments."""
        given = self.model_dump(exclude={"setup", "checks"}, exclude_defaults=True)
        given["check_paths"] = sorted(self.check_paths.items())
        later = sorted(each for each in given.items() if each[1])
        return repr((self.setup, sorted(self.check_commands.items()), *later))


def read_commands(checkout: Checkout) -> RepositoryCommands:
    if checkout.root is None:
        return RepositoryCommands()
    return read_config(checkout.root / CONFIG_NAME, RepositoryCommands)


def is_trusted(store: Store, repository: Repository, commands: RepositoryCommands) -> bool:
    return (
        commands == RepositoryCommands() or _trusted_text(store, repository) == commands.as_text()
    )


def _trusted_text(store: Store, repository: Repository) -> str:
    query = "SELECT commands FROM trust WHERE repository = ?"
    row = store.database.execute(query, (repository_key(repository.common_dir),)).fetchone()
    return str(row[0]) if row else RepositoryCommands().as_text()


def was_trusted_last(store: Store, repository: Repository, commands: RepositoryCommands) -> bool:
    """Return whether these were trusted last. Having none needs no trust; dropping some does."""
    return _trusted_text(store, repository) == commands.as_text()


def trust(store: Store, repository: Repository, commands: RepositoryCommands) -> None:
    store.database.execute(
        "REPLACE INTO trust VALUES (?, ?)",
        (repository_key(repository.common_dir), commands.as_text()),
    )


def commands_of(job: JobRecord) -> RepositoryCommands:
    """Return the commands that the job has from the repository."""
    own = {name for check in job.given_checks for name in _names(check)}
    checks = {
        name: Check.model_construct(run=each, paths=job.check_paths.get(name, []))
        for name, each in job.check_commands.items()
        if not (name in own and name in _names(each))
    }
    return RepositoryCommands.model_construct(
        setup=job.repository_setup,
        setup_inputs=job.setup_inputs,
        protected=job.protected,
        services=job.services,
        teardown=job.teardown,
        format=job.format,
        preview=job.preview,
        checks=checks,
        network=job.network,
    )


def _names(check: str) -> tuple[str, str]:
    """Return a caller's check's name, and its other name if the repository has taken that."""
    return check, f"$ {check}"


def set_commands(job: JobRecord, commands: RepositoryCommands, callers: Sequence[str]) -> None:
    """Give the job the repository's commands and the caller's checks."""
    named = commands.check_commands
    checks = {_names(each)[named.get(each, each) != each]: each for each in callers} | named
    wanted = (job.given_setup or commands.setup, commands.services, checks)
    if wanted != (job.setup, job.services, job.check_commands):
        job.checks = []
    job.setup, job.repository_setup = job.given_setup or commands.setup, commands.setup
    job.check_commands, job.check_paths, job.given_checks = checks, commands.check_paths, [*callers]
    job.setup_inputs, job.format = commands.setup_inputs, commands.format
    job.services, job.teardown = commands.services, commands.teardown
    job.network, job.preview, job.protected = commands.network, commands.preview, commands.protected


def take_present_commands(store: Store, job: JobRecord) -> None:
    """Give the job the repository's present commands if they are trusted, or else warn."""
    if not (source := job.live_source):
        return
    path, own = source / CONFIG_NAME, commands_of(job)
    try:
        commands = read_config(path, RepositoryCommands)
    except SidebranchError as error:
        return _warn(job, f"The job keeps the commands that it had. {error.message}")
    # They may have been trusted in another checkout, or while this one was on another branch.
    elsewhere = () if was_trusted_last(store, job.repository, own) else _commands_of_target(job)
    for each in chain([commands], elsewhere):
        if was_trusted_last(store, job.repository, each):
            set_commands(job, each, job.given_checks)
            return job.forget("CONFIG_NOT_TRUSTED")
    if commands.as_text() != own.as_text() and not any(
        each.as_text() == own.as_text() for each in _commands_of_target(job, besides=source)
    ):
        step = "A person must read them: run `sidebranch trust` there."
        kept = "the job keeps its own" if own != RepositoryCommands() else "none ran"
        _warn(job, f"The commands in {path} are new or changed, so {kept}. {step}")


def _commands_of_target(
    job: JobRecord, besides: Path | None = None
) -> Iterator[RepositoryCommands]:
    """Yield the target's commands, from its checkout if it has one, or else from its commit."""
    if job.target and job.repository.exists:
        with suppress(SidebranchError, GitError, ValueError, RecursionError):
            if holder := worktree_with_branch(job.repository, job.target):
                if holder != besides:
                    yield read_config(holder / CONFIG_NAME, RepositoryCommands)
            else:
                name = f"refs/heads/{job.target}:{CONFIG_NAME}"
                text = job.repository.git.run("cat-file", "blob", name).stdout.decode("utf-8-sig")
                yield RepositoryCommands.model_validate(tomllib.loads(text))


def _warn(job: JobRecord, message: str) -> None:
    if (warning := problem("CONFIG_NOT_TRUSTED", message)) not in job.warnings:
        job.warn(warning)
