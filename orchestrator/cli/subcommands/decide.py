"""Merging, discarding, pruning and undoing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from orchestrator.cli import text, views
from orchestrator.cli.completion import job_argument, jobs_argument
from orchestrator.cli.invocation import CommandCall, command, cwd_option
from orchestrator.cli.layout import wrap
from orchestrator.cli.progress import checking
from orchestrator.cli.text import ALERT, TICK, dim, line
from orchestrator.errors import SidebranchError, readable, with_error_codes
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import Strategy
from orchestrator.jobs.requests import AcceptCode, MergeRequest
from orchestrator.review.results import AFTER_A_MERGE, Discarded, Merged
from orchestrator.wording import name_some

Result = TypeVar("Result", Merged, Discarded)
accept_option = click.option(
    "--accept",
    type=click.Choice(get_args(AcceptCode)),
    metavar="CODE",
    multiple=True,
    help="Pass this refusal, such as LIKELY_SECRET. Repeatable.",
)


@command("merge")
@jobs_argument(required=False)
@click.option("--ready", is_flag=True, help="Instead of JOB: all here that are ready.")
@click.option(
    "-s",
    "--strategy",
    type=click.Choice(get_args(Strategy)),
    default="squash",
    help="squash (default): one commit. merge: keep its commits. apply: no commit.",
)
@click.option("--into", metavar="BRANCH", help="Instead of the job's target; made if missing.")
@click.option("-m", "--message", help="The commit's message.")
@click.option(
    "--path",
    "--paths",
    "paths",
    metavar="PATH",
    multiple=True,
    help="Merge only this file or folder. Repeatable.",
)
@click.option("--expected-head", metavar="COMMIT", help="Refuse if the job has changed since.")
@click.option("--skip-checks", is_flag=True, help="Merge whatever checks and hooks say.")
@accept_option
@click.option("--allow-incomplete", is_flag=True, help="Merge a failed or stopped job.")
@click.option("--keep", is_flag=True, help="Keep its worktree and branch.")
@click.option("--discard-other-attempts", is_flag=True, help="Drop its rivals afterwards.")
@click.option("--dry-run", is_flag=True, help="Only say whether it would merge.")
def merge(
    call: CommandCall, jobs: Sequence[str], ready: bool, paths: Sequence[str], **options: Any
) -> int:
    """Land jobs on their target branch.

    Each lands whole or not at all, and your uncommitted edits stay as they are. Several jobs are
    checked together, once. All that can land do, dependencies first.

    Examples:
    sidebranch merge fix-login
    sidebranch merge --ready
    sidebranch merge fix-login add-docs bump-deps
    sidebranch merge fix-login --strategy apply --path src/
    """
    options["paths"] = list(paths) or None
    request = MergeRequest(**options)
    here = call.directory.resolve()  # it may be in a worktree that the merge removes
    if ready == bool(jobs):
        raise click.UsageError("Give either JOB or --ready.")
    if ready or jobs[1:]:
        return _merge_batch(call, jobs, request, here)
    job_id = call.service.context(to_change=True).job(jobs[0], to_change=True).id
    with checking(call, jobs):
        while (result := call.service.merge_job(job_id, **options)).pending:
            pass
    call.result(result)
    call.say(_merged(here, result, request), *_news([result]), *_afterword(result.operation_id))
    return 0


def _merge_batch(call: CommandCall, given: Sequence[str], request: MergeRequest, here: Path) -> int:
    """Merge the given jobs, or else the ready ones, and then list those that need someone."""
    from orchestrator.operations import merge_call
    from orchestrator.review.listing import jobs_here

    context = call.service.context(to_change=True)
    jobs = given or merge_call.ready_jobs(context)
    with _telling_what_landed(call, context, jobs), checking(call, jobs):
        while (results := merge_call.merge_many(context, jobs, request, {})) is None:
            pass
    results += [] if given else merge_call.rivals_left_out(context)
    batch = merge_call.batch_id(results)
    status = _report_each(call, results, lambda each: [_merged(here, each, request)], batch)
    call.say(*_news([each for _, each in results if isinstance(each, Merged)]))
    if not results:
        call.say("No job is ready.")
    call.say(*_batch_afterword(context, batch))
    if not (given or call.as_json) and (rest := [j for j in jobs_here(context) if j.needs_someone]):
        call.say("", *views.job_table(call, rest))
    return status


@contextmanager
def _telling_what_landed(
    call: CommandCall, context: Context, jobs: Sequence[str]
) -> Iterator[None]:
    """Name the jobs that had already landed, if a Ctrl-C ends the block."""
    before = []
    for reference in jobs:
        with suppress(SidebranchError):  # the block reports it
            before.append(context.job(reference, to_change=True))
    try:
        yield
    except KeyboardInterrupt:
        for old in before:
            job = call.service.context().store.get(old.id)
            if job.review != old.review and job.review in ("merged", "applied"):
                done = f"{TICK} {job.review.capitalize()} {views.title(job.public())}"
                call.note(done, *_afterword(job.last_operation_id))
        raise


def _merged(here: Path, result: Merged, request: MergeRequest) -> str:
    job = result.job
    target = text.bold(line(request.into or job.target))
    if not here.is_relative_to(job.repo):
        target += f" of {line(job.repo)}"
    if request.dry_run:
        would = f"{views.title(job)} would merge into {target}"
        if job.needs_someone:
            return f"{ALERT} {would}, but needs a look: {line(', '.join(job.reasons))}"
        return f"{TICK} {would}"
    if request.strategy == "apply":
        done = f"Applied {views.title(job)} to {target}, uncommitted"
    else:
        commit = f" as {text.yellow(result.commit[:7])}" if result.commit else ""
        done = f"Merged {views.title(job)} into {target}{commit}"
    return f"{TICK} {done}"


def _news(results: Sequence[Merged]) -> list[str]:
    """Return what the user should know after these merges, each thing once."""
    names: dict[str, list[str]] = {}
    for job in (result.job for result in results):
        for warning in (each for each in job.warnings if each.code in AFTER_A_MERGE):
            names.setdefault(text.advice(warning, job.id), []).append(job.name)
    return _alerts(
        f"{name_some(each)}: " * bool(results[1:]) + news for news, each in names.items()
    )


def _alerts(messages: Iterable[str]) -> list[str]:
    return [part for each in messages for part in wrap(text.safe(each), f"{ALERT} ")]


def _afterword(operation_id: str | None) -> list[str]:
    return [dim(f"  To undo: sidebranch undo {operation_id}")] if operation_id else []


def _batch_afterword(context: Context, batch: str | None) -> list[str]:
    from orchestrator.review.history import left_to_undo

    if not (left := left_to_undo(context, batch) if batch else None):
        return []
    return [dim(f"  To undo all of it ({line(left.description)}): sidebranch undo {batch}")]


def _report_each(
    call: CommandCall,
    results: Iterable[tuple[str, Result | SidebranchError]],
    describe: Callable[[Result], list[str]],
    batch: str | None,
) -> int:
    """Show each job's result, and return the exit status."""
    entries, store = [], call.service.store
    for job, result in results:
        if isinstance(result, SidebranchError):
            entries.append({"job_id": job, **result.to_json()})
            label = reference = job
            if store.has(readable(job)):
                label, reference = store.get(job).label, call.reference(job)
            is_named = result.message.startswith(f"Job {label} ")
            call.note_refusal(result, reference, "" if is_named else f"{line(label)}: ")
        else:
            entries.append({"job_id": result.job.id, **result.model_dump(mode="json")})
            call.say(*describe(result))
    has_done = any(entry.get("operation_id") for entry in entries)
    call.result({"results": entries, "operation_id": batch if has_done else None})
    return int(any("error" in entry for entry in entries))


@command("discard")
@jobs_argument()
@click.option("--purge", is_flag=True, help="Also drop our saved copies: this can't be undone.")
def discard(call: CommandCall, jobs: tuple[str, ...], purge: bool) -> int:
    """Drop jobs, with their worktrees and branches.

    A job that runs is stopped first. Undo brings a job back for 30 days.

    Examples:
    sidebranch discard fix-login-2 fix-login-3
    sidebranch discard leaked-a-key --purge
    """
    from orchestrator.operations.discard import discard_job
    from orchestrator.review.history import new_operation_id

    context = call.service.context(to_change=True)
    batch = new_operation_id() if jobs[1:] and not purge else None

    def describe(result: Discarded) -> list[str]:
        done = f"{TICK} {'Purged' if purge else 'Discarded'} {views.title(result.job)}"
        if purge:
            return [done]
        if result.operation_id is None:
            return [f"{TICK} {views.title(result.job)} has nothing left to discard"]
        kept = [text.advice(each) for each in result.job.warnings if each.code == "WORKTREE_KEPT"]
        return [done, *_alerts(kept), *_afterword(None if batch else result.operation_id)]

    def each() -> Iterator[tuple[str, Discarded | SidebranchError]]:
        for job in jobs:
            try:
                with with_error_codes():
                    result = discard_job(context, job, purge=purge, batch=batch)
                yield job, result
            except SidebranchError as error:
                yield job, error

    if len(jobs) > 1:
        status = _report_each(call, each(), describe, batch)
        call.say(*_batch_afterword(context, batch))
        return status
    result = discard_job(context, jobs[0], purge=purge)
    call.result(result)
    call.say(*describe(result))
    return 0


@command("prune")
@click.option(
    "--older-than", metavar="AGE", help="Also discard pending jobs untouched this long: 7d, 12h."
)
@click.option("--caches", is_flag=True, help="Also clear what this repository's jobs downloaded.")
@click.option("--undo-data", is_flag=True, help="Drop what undo keeps instead: this is for good.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@cwd_option
def prune(
    call: CommandCall,
    older_than: str | None,
    caches: bool,
    undo_data: bool,
    dry_run: bool,
    cwd: str | None,
) -> None:
    """Remove what needs no decision.

    That is: jobs that were merged, also by hand; orphans; spare worktrees; expired undo data.

    Examples:
    sidebranch prune
    sidebranch prune --older-than 7d --dry-run
    """
    from orchestrator.operations.prune import purge_removed

    if undo_data and (older_than or caches):
        raise click.UsageError("--undo-data removes no job or cache. Prune those first.")
    if undo_data:
        result = purge_removed(call.service.context(to_change=True), cwd, dry_run)
    else:
        result = call.service.prune_jobs(
            cwd=cwd, older_than=older_than, caches=caches, dry_run=dry_run
        )
    call.result(result)
    kept = (f"Kept job {call.reference(each.job_id)}: {each.reason}" for each in result.kept)
    call.note(*_alerts(kept))
    if not result.jobs and not result.bytes_freed:
        call.say(f"{TICK} Nothing {'else ' if result.kept else ''}to prune")
        return
    removed, freed = ("Would remove", "free") if dry_run else ("Removed", "freed")
    amounts = f"{text.count(len(result.jobs), 'job')} and {freed} {text.size(result.bytes_freed)}"
    call.say(f"{TICK} {removed} {amounts}", *(f"  {views.title(job)}" for job in result.jobs))
    call.say(*_afterword(result.operation_id))


@command("undo")
@click.argument("operation", required=False)
def undo(call: CommandCall, operation: str | None) -> None:
    """Reverse a merge, discard or prune.

    OPERATION is an id from `sidebranch history`, or a JOB for its latest. The default is this
    repository's latest, and a batch is taken back whole.

    Examples:
    sidebranch undo
    sidebranch undo fix-login
    """
    from orchestrator.review.history import latest_to_undo

    result = call.service.undo_operation(operation)
    call.result(result)
    call.say(f"{TICK} Undid: {line(result.description)}")
    call.say(*(f"  {views.facts(views.title(job), views.state(job))}" for job in result.jobs))
    call.say(*_alerts(map(text.advice, result.warnings)))
    if operation is None and (earlier := latest_to_undo(call.service.context())):
        call.say(dim(f"  Another `sidebranch undo` would take back: {line(earlier.description)}"))


@command("checkout")
@job_argument
def checkout(call: CommandCall, job: str) -> None:
    """Switch your checkout to a job's branch.

    Git allows a branch in one worktree at a time, so the job's own lets go of it first.

    Examples:
    sidebranch checkout fix-login
    """
    from orchestrator.operations.switch import checkout_job

    result = checkout_job(call.service.context(to_change=True), job)
    call.result(result)
    call.say(f"{TICK} Switched to {text.bold(line(result.job.branch))}")
