"""Starting jobs, waiting for them and stopping them."""

import json
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import click

from orchestrator.cli import views
from orchestrator.cli.completion import complete_job, job_argument, jobs_argument
from orchestrator.cli.invocation import CommandCall, command, cwd_option
from orchestrator.cli.progress import follow, log_size
from orchestrator.cli.text import ALERT, TICK, count, safe
from orchestrator.errors import SidebranchError
from orchestrator.jobs.limits import PROMPT_BYTES, TIMEOUT_SECONDS, check_timeout
from orchestrator.jobs.models import Access, Job, ManyJobs, OneJob
from orchestrator.review.results import AwaitedReviews, Planned, Started
from orchestrator.tasks.waiting import Wait

_PLAN_BYTES = 16 << 20
detach_option = click.option("-d", "--detach", is_flag=True, help="Return at once.")
wait_option = click.option(
    "--wait-seconds",
    type=click.FloatRange(0),
    metavar="N",
    help="Wait only this long, and add the diff.",
)


def _prompt(given: str) -> str:
    if given != "-":
        return given
    # One byte over the limit is enough to be refused.
    return sys.stdin.buffer.read(PROMPT_BYTES + 1).decode(errors="replace")


def _schema(call: CommandCall, given: str | None) -> Any:
    if given is None:
        return None
    try:
        is_inline = given.lstrip().startswith("{")
        return json.loads(given if is_inline else (call.directory / given).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        message = f"answer_schema: {error}. Give a JSON object, or a file that holds one."
        raise SidebranchError("INVALID_ARGUMENT", message) from None


@command("run")
@click.argument("prompt", required=False)
@click.option(
    "-a",
    "--agent",
    "agents",
    metavar="AGENT",
    multiple=True,
    help="Such as codex, claude or shell; or AGENT:MODEL. Repeat it for one attempt each.",
)
@click.option(
    "--check",
    "--checks",
    "checks",
    metavar="CMD",
    multiple=True,
    help="A command that must pass before a merge. Repeatable.",
)
@click.option("--setup", metavar="CMD", help="Instead of the repository's setup.")
@click.option(
    "--scope", metavar="PATTERN", multiple=True, help="Paths that it may change. Repeatable."
)
@detach_option
@wait_option
@click.option("-n", "--name", help="Default: made from the prompt.")
@click.option("-m", "--model", help="Default: the agent's own.")
@click.option("--reasoning-effort", metavar="LEVEL", help="Such as low or high.")
@click.option("--access", type=click.Choice(get_args(Access)), help="Default: edit.")
@click.option("--base", metavar="REV", help="Start from this, without your uncommitted work.")
@click.option("--target", metavar="BRANCH", help="Where it will merge.")
@click.option("--scratch", is_flag=True, help="Work in an empty repository.")
@click.option("--timeout-seconds", type=float, metavar="N", help="Default: 1800.")
@click.option(
    "--fix-attempts",
    type=int,
    metavar="N",
    help="Hand failed checks or findings back N times. Default: 0, or 3 with --auto-merge.",
)
@click.option("--auto-merge", is_flag=True, help="Land it once it is ready. Needs a check.")
@click.option(
    "--wait-for-limit/--no-wait-for-limit",
    default=None,
    help="At a usage limit, wait until it resets. Default: as --auto-merge.",
)
@click.option(
    "--after",
    metavar="JOB",
    multiple=True,
    shell_complete=complete_job,
    help="Wait for this job, and start from its result. Repeatable.",
)
@click.option(
    "--fallback",
    metavar="AGENT",
    multiple=True,
    help="Try this on a rate limit, outage or failed login. Repeatable.",
)
@click.option("--max-cost-usd", type=float, metavar="USD", help="Stop the job at this cost.")
@click.option(
    "--attach",
    "--attachments",
    "attachments",
    metavar="FILE",
    type=click.Path(readable=False),
    multiple=True,
    help="A file or image to read, which reaches no commit. Repeatable.",
)
@click.option("--answer-schema", metavar="JSON|FILE", help="What the final message must fit.")
@click.option(
    "--reviews",
    metavar="JOB",
    shell_complete=complete_job,
    help="Review this job, and give it a verdict. PROMPT is then optional.",
)
@click.option("--reviewer", metavar="AGENT", help="Have this agent review it once checks pass.")
@click.option("--runner", type=click.Choice(["local", "cluster"]), help="Default: local.")
@cwd_option
def run(
    call: CommandCall, prompt: str | None, agents: tuple[str, ...], detach: bool, **options: Any
) -> int:
    """Give an agent a task in a new worktree, and wait for it.

    It starts from your checkout as it is, uncommitted work included, and never changes that.
    A PROMPT of "-" is read from stdin; put "--" before one that starts with a dash.

    Examples:
    sidebranch run "Fix the flaky login test" --check "pytest -q"
    sidebranch run - --agent codex --agent claude < task.md
    sidebranch run "ruff check --fix" --agent shell --detach
    sidebranch run --reviews fix-login --agent codex
    """
    if prompt is None:
        if options["reviews"] is None:
            raise click.MissingParameter(param_hint="'PROMPT'", param_type="argument")
        prompt = "Review this change."
    seconds = options.pop("wait_seconds")
    check_timeout(seconds or 0, "wait_seconds")
    options["answer_schema"] = _schema(call, options["answer_schema"])
    given = {name: value for name, value in options.items() if value is not None}
    if len(agents) > 1:
        jobs = call.service.start_attempts(_prompt(prompt), list(agents), **given).jobs
    else:
        agent = agents[0] if agents else None
        jobs = [call.service.start_job(_prompt(prompt), agent=agent, **given).job]
    return _after_start(call, jobs, detach or seconds == 0, seconds=seconds)


@command("plan")
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@detach_option
def plan(call: CommandCall, file: str, detach: bool) -> int:
    """Start all the tasks of a TOML file, or none, and wait for them.

    Each [[tasks]] has a name, a prompt and any other argument of start_job. Its `after` may name
    other tasks. Keys above the first task are defaults for all. A FILE of "-" is stdin.

    Examples:
    sidebranch plan plan.toml
    """
    path = Path("/dev/stdin") if file == "-" else call.directory / file
    jobs = call.service.start_jobs(**_plan_in(path)).jobs
    return _after_start(call, jobs, detach, as_list=True)


def _plan_in(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(_PLAN_BYTES + 1)
        if len(text) > _PLAN_BYTES:
            message = f"{path} is over the limit of 16 MiB. Put long material in other files."
            raise SidebranchError("LIMIT_EXCEEDED", message)
        return tomllib.loads(text.decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        message = f"{path}: {error}. Give a TOML file in UTF-8, with a [[tasks]] for each task."
        raise SidebranchError("INVALID_ARGUMENT", message) from None


@command("follow-up")
@job_argument
@click.argument("prompt", required=False)
@click.option("--update", is_flag=True, help="First bring in its target and dependencies.")
@click.option(
    "--feedback",
    is_flag=True,
    help="Bring in its pull request's unresolved comments, failed checks and new commits.",
)
@click.option("--timeout-seconds", type=float, metavar="N", help="Default: as the last run.")
@click.option(
    "--if-running",
    type=click.Choice(["refuse", "steer", "queue"]),
    default="refuse",
    help="steer: tell the running turn now. queue: a new turn after it. Default: refuse.",
)
@detach_option
@wait_option
def follow_up(call: CommandCall, job: str, prompt: str | None, detach: bool, **options: Any) -> int:
    """Continue a job's conversation in its worktree.

    Without PROMPT, it only updates the job, passes on feedback, or starts one that never began.

    Examples:
    sidebranch follow-up fix-login "Also cover the expired token"
    sidebranch follow-up fix-login --update
    sidebranch follow-up fix-login --feedback
    sidebranch follow-up fix-login --if-running steer "Leave the schema alone"
    """
    context = call.service.context(to_change=True)
    before = context.job(job, to_change=True)
    seconds = options.pop("wait_seconds")
    check_timeout(seconds or 0, "wait_seconds")
    already_read = log_size(context, before.id)
    started = call.service.follow_up_job(before.id, prompt and _prompt(prompt), **options)
    verb = "Started" if before.settled else "Sent the message to"
    return _after_start(
        call, [started.job], detach or seconds == 0, already_read, verb, seconds=seconds
    )


@command("wait")
@jobs_argument(required=False)
@click.option("--until", type=click.Choice(["all", "any"]), default="all", help="Default: all.")
@click.option(
    "--timeout-seconds",
    type=click.FloatRange(0),
    metavar="N",
    help="Give up after this long, with exit status 1.",
)
@click.option("--with-review", is_flag=True, help="Add the diffs that are short.")
def wait(
    call: CommandCall,
    jobs: tuple[str, ...],
    until: str,
    timeout_seconds: float | None,
    with_review: bool,
) -> int:
    """Follow jobs until they settle, then show the result.

    Without JOB, it waits for all of this repository's, and shows those that ended unseen.

    Examples:
    sidebranch wait fix-login && sidebranch merge fix-login
    sidebranch wait --until any
    """
    result, is_detached = _wait(
        call, list(jobs) or None, until, timeout_seconds, with_review=with_review
    )
    call.result(result)
    if not result.jobs:
        call.note("No job is running in this repository.")
        return 0
    return _report(call, result, is_detached, until)


@command("kill")
@job_argument
@click.option(
    "--signal",
    type=click.Choice(["SIGTERM", "SIGINT"]),
    default="SIGTERM",
    help="What the agent gets first. Default: SIGTERM.",
)
def kill(call: CommandCall, job: str, signal: Literal["SIGTERM", "SIGINT"]) -> None:
    """Stop a job. Its work so far stays on its branch.

    Examples:
    sidebranch kill fix-login
    """
    context = call.service.context(to_change=True)
    before = context.job(job, to_change=True)
    had_tasks = context.store.tasks_of(before.id)
    result = call.service.kill_job(job, signal=signal)
    call.result(result)
    if had_tasks and result.job.review == before.review:
        call.say(f"{TICK} Called off what ran for {views.title(result.job)}")
    elif had_tasks:
        call.say(f"{ALERT} Too late: {views.title(result.job)} is {result.job.review}")
    elif result.job.status == "killed":
        kept = views.changes(result.job)
        call.say(f"{TICK} Stopped {views.title(result.job)}" + (f", and kept {kept}" * bool(kept)))
    else:
        call.say(f"{ALERT} {views.title(result.job)} had already stopped: {result.job.status}")


def _after_start(
    call: CommandCall,
    jobs: list[Job],
    detach: bool,
    log_offset: int = 0,
    verb: str = "Started",
    *,
    as_list: bool = False,
    seconds: float | None = None,
) -> int:
    is_one = not (as_list or jobs[1:])
    ids = [job.id for job in jobs]
    started = [f"{TICK} {verb} {views.title(job)} on {views.agent(job)}" for job in jobs]
    if detach:
        call.result(OneJob(job=jobs[0]) if is_one else ManyJobs(jobs=jobs))
        if call.is_piped:
            call.say(*ids)
        else:
            call.say(*started, *_ways_back(call, ids))
        return 0
    call.note(*started)
    result, is_detached = _wait(call, ids, "all", seconds, log_offset, with_review=bool(seconds))
    call.result(Started.of(result) if is_one else Planned(jobs=result.jobs, reviews=result.reviews))
    call.note("")
    return _report(call, result, is_detached)


def _wait(
    call: CommandCall,
    jobs: list[str] | None,
    until: str,
    seconds: float | None,
    log_offset: int = 0,
    *,
    with_review: bool,
) -> tuple[AwaitedReviews, bool]:
    """Wait for the jobs. Return the result, and whether Ctrl-C ended the wait."""
    context = call.service.context()
    waiting = Wait(context, jobs, until, TIMEOUT_SECONDS if seconds is None else seconds)
    try:
        follow(call, waiting, log_offset)
        while seconds is None and not waiting.seconds_left:  # a long queue outlasts one wait
            waiting = Wait(context, waiting.job_ids, until, TIMEOUT_SECONDS)
            follow(call, waiting, log_offset)
    except KeyboardInterrupt:
        return waiting.result(), True
    return waiting.result(with_review=with_review), False


def _ways_back(call: CommandCall, ids: Sequence[str]) -> list[str]:
    names = [call.reference(each) for each in ids]
    kills = [(f"kill {views.typed(name)}", "stop, and keep the work") for name in names[:5]]
    return views.steps((f"wait {views.typed(*names)}", "follow the work"), *kills)


def _report(
    call: CommandCall, awaited: AwaitedReviews, is_detached: bool, until: str = "all"
) -> int:
    jobs = awaited.jobs
    for brief in (awaited.reviews or {}).values():
        call.say(*safe(brief.diff or "").splitlines())
    pending = awaited.pending_ids
    settled = [job for job in jobs if job.id not in pending]
    if is_detached and pending:
        call.note(f"{ALERT} Detached. {count(len(pending), 'job')} still running.")
        call.note(*_ways_back(call, pending))
        return 130
    if len(jobs) > 1:
        if not call.as_json:
            call.say(*views.job_table(call, jobs), *views.list_steps(call, jobs))
    elif not call.as_json:
        review = call.service.review_job(jobs[0].id)
        call.say(*views.review(review, call.reference(jobs[0].id), with_prompt=False))
        call.say(*views.next_steps(call, review))
    is_over = settled if until == "any" else not pending
    is_stuck = any(job.auto_merge and job.review == "pending" for job in settled)
    return 0 if is_over and all(map(views.succeeded, settled)) and not is_stuck else 1
