"""Which commands a job is held to, and what their results speak of."""

import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from orchestrator.errors import SidebranchError
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import JobRecord, Tested, problem
from orchestrator.jobs.settings import read_config
from orchestrator.jobs.store import Store
from orchestrator.jobs.trust import CONFIG_NAME, RepositoryCommands, is_present
from sandbox.git.client import GitError
from sandbox.git.registry import holder_of

_KEPT_TREES = 20


def commands_of(job: JobRecord) -> RepositoryCommands:
    """Those that it has from the repository."""
    own = {name for check in job.callers_checks for name in _names(check)}
    checks = {
        name: each
        for name, each in job.check_commands.items()
        if not (name in own and name in _names(each))
    }
    return RepositoryCommands.model_construct(
        setup=job.setup,
        setup_inputs=job.setup_inputs,
        format=job.format,
        preview=job.preview,
        checks=checks,
        network=job.network,
    )


def _names(check: str) -> tuple[str, str]:
    """A caller's check is named by its command, unless one of the repository's has that name."""
    return check, f"$ {check}"


def hold_to(job: JobRecord, commands: RepositoryCommands, callers: Sequence[str]) -> None:
    checks = {_names(each)[commands.checks.get(each, each) != each]: each for each in callers}
    checks |= commands.checks
    if (commands.setup, checks) != (job.setup, job.check_commands):
        # Format 1 records leave these to be worked out from the commands.
        job.tested = job.last_tested if job.checks else None
        job.set_up = job.last_set_up if job.has_worktree else None
        job.given_checks, job.passed_trees = list(callers), []
    job.setup, job.check_commands = commands.setup, checks
    job.setup_inputs, job.format = commands.setup_inputs, commands.format
    job.network, job.preview = commands.network, commands.preview


def take_present_commands(store: Store, job: JobRecord) -> None:
    """The repository's present commands apply once they are trusted; until then, the job's."""
    if not (job.source and job.source.is_dir()):
        return
    path, own = job.source / CONFIG_NAME, commands_of(job)
    try:
        commands = read_config(path, RepositoryCommands)
    except SidebranchError as error:
        return _warn(job, f"The job keeps the commands that it had. {error.message}")
    # They may have been trusted in another checkout, or while this one was on another branch.
    elsewhere = () if is_present(store, job.repository, own) else _commands_of_target(job)
    for each in chain([commands], elsewhere):
        if is_present(store, job.repository, each):
            hold_to(job, each, job.callers_checks)
            return job.forget("CONFIG_NOT_TRUSTED")
    if commands.as_text() != own.as_text() and not any(
        each.as_text() == own.as_text() for each in _commands_of_target(job, besides=job.source)
    ):
        step = "A person must read them: run `sidebranch trust` there."
        kept = "the job keeps its own" if own != RepositoryCommands() else "none ran"
        _warn(job, f"The commands in {path} are new or changed, so {kept}. {step}")


def _commands_of_target(
    job: JobRecord, besides: Path | None = None
) -> Iterator[RepositoryCommands]:
    """As its checkout has them, else as they are committed."""
    if job.target and job.repository.exists:
        with suppress(SidebranchError, GitError, ValueError):
            if holder := holder_of(job.repository, job.target):
                yield from [read_config(holder / CONFIG_NAME, RepositoryCommands)] * (
                    holder != besides
                )
            else:
                blob = job.repository.git.run(
                    "cat-file", "blob", f"refs/heads/{job.target}:{CONFIG_NAME}"
                )
                yield RepositoryCommands.model_validate(
                    tomllib.loads(blob.stdout.decode("utf-8-sig"))
                )


def _warn(job: JobRecord, message: str) -> None:
    if (warning := problem("CONFIG_NOT_TRUSTED", message)) not in job.warnings:
        job.warn(warning)


def record_results(job: JobRecord, results: list[CheckResult]) -> None:
    """They speak of the job as it is now."""
    job.passed_trees = trusted_trees(job)
    job.checks, job.tested = results, Tested(head=job.lineage.head, commands=job.commands_digest)


def trusted_trees(job: JobRecord) -> list[str]:
    """Format 1 counted every pass, whatever had helped it."""
    return job.passed_trees if job.tested else []


def record_trees(job: JobRecord, trees: Iterable[str], *, passed: bool) -> None:
    """A pass spares a merge of one of these trees its own run, until a failure says otherwise."""
    trees = list(dict.fromkeys(trees))
    others = [each for each in job.passed_trees[-_KEPT_TREES:] if each not in trees]
    job.passed_trees = others + trees if passed else others


def follow_content(job: JobRecord) -> None:
    """Results outlast a new commit of the same files."""
    tested, head = job.last_tested, job.lineage.head
    is_other = job.checks and tested.head not in ("", head) and job.repository.resolve(tested.head)
    if is_other and len(set(job.repository.trees(tested.head, head))) == 1:
        job.tested = Tested(head=head, commands=tested.commands)
