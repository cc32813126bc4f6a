"""A run's turn of its agent: what it is asked, and what the record says afterwards."""

from collections.abc import Callable
from functools import partial
from typing import Any

from orchestrator.agents.catalog import known_agent, require_installed
from orchestrator.checkouts.admission import NETWORK_BLOCKED, PATH_BLOCKED
from orchestrator.checkouts.closed_paths import ClosedPaths
from orchestrator.checkouts.policy import users_policy
from orchestrator.checkouts.refusals import add_warning
from orchestrator.jobs import states
from orchestrator.jobs.commit_message import take_proposal
from orchestrator.jobs.home import write_private
from orchestrator.jobs.records import SUMMARY_CHARS, JobRecord, RunRecord, name_some, problem
from orchestrator.runs.conversation import Assignment, Ending, converse
from orchestrator.runs.critique import as_verdict, read_verdict
from orchestrator.runs.fitting import fit
from orchestrator.runs.prompts import full_prompt
from orchestrator.runs.run_context import RunContext
from sandbox.worktree.fingerprint import fingerprint

_RUN_WARNINGS = ("TOOL_DENIED", "NO_OUTPUT")


def run_agent(context: RunContext) -> bool:
    """Fill in the current run. Returns whether another agent should be tried."""
    job = context.job
    agent = known_agent(context.settings, job.run.agent)
    require_installed(agent)
    job.forget(*_RUN_WARNINGS)
    before = {} if job.confined else fingerprint(job.repository, job.source)

    assignment = Assignment(
        agent,
        job.run,
        job.access,
        partial(full_prompt, context, agent),
        subfolder=job.subfolder,
        reasoning_effort=job.reasoning_effort,
        continues=_conversation(job) if agent.can_resume else None,
        read_answer=_answer_reader(job),
    )
    report, stop, _ = ending = converse(context, assignment)

    _record(context, ending)
    _explain_refusals(context)
    if before:
        _warn_of_escapes(job, before)
    return bool(not stop and report.failure and report.failure.try_another)


def _conversation(job: JobRecord) -> RunRecord | None:
    """The latest run whose conversation this one continues."""
    for later, run in zip(job.runs[::-1], job.runs[-2::-1], strict=False):
        if later.kind == "fallback":
            break
        if run.conversation_id:
            return run
    return None


def _answer_reader(job: JobRecord) -> Callable[[str], Any] | None:
    if job.reviews:
        return partial(read_verdict, job, job.reviews.base)
    return None if job.answer_schema is None else partial(fit, job.answer_schema)


def _record(context: RunContext, ending: Ending) -> None:
    job, run = context.job, context.job.run
    report, stop, run.answer = ending
    run.cli_error = report.cli_error
    run.model = run.chosen_model or report.model or run.model
    summary = (report.summary or "").strip()
    if job.access != "read" and job.answer_schema is None:
        summary, run.proposed_message = take_proposal(summary)
    if summary:
        write_private(context.files.summary(len(job.runs) - 1), summary)
        run.summary = summary[:SUMMARY_CHARS].encode(errors="replace").decode()
        run.summary_chars = len(summary)
    if job.reviews and run.answer:
        run.verdict = as_verdict(run.answer, run.agent, job.reviews.head)
    if stop:
        states.end_run(run, stop.status, stop.error)
    elif report.failure:
        states.end_run(run, "failed", problem(report.failure.code, report.failure.message))
    else:
        states.end_run(run, "completed")
    if report.denied:
        message = (
            f"{run.agent} was denied {name_some(each[:200] for each in report.denied)}, so its work"
            f' may be unfinished. Its access was "{job.access}".'
        )
        job.warn(problem("TOOL_DENIED", message))


def _warn_of_escapes(job: JobRecord, before: dict[str, str]) -> None:
    after = fingerprint(job.repository, job.source)
    if changed := [name for name, value in after.items() if before.get(name) != value]:
        message = (
            f"Changed while the job ran unconfined: {', '.join(changed)}."
            " If that was not you, look at `git status` there."
        )
        job.warn(problem("CHECKOUT_CHANGED", message))


def _explain_refusals(context: RunContext) -> None:
    """Add to a failed run's error the paths and hosts that confinement closed to it."""
    job, error = context.job, context.job.run.error
    if not (job.confined and error and error.code in ("AGENT_FAILED", "AUTH_FAILED")):
        return
    closed = ClosedPaths(context.in_worktree(), users_policy(context.settings))
    logins = closed.logins(error.message, suspects_keyring=error.code == "AUTH_FAILED")
    add_warning(job, PATH_BLOCKED, logins)
    causes = [each.message for each in job.warnings if each.code in (PATH_BLOCKED, NETWORK_BLOCKED)]
    job.run.error = error.model_copy(update={"message": "\n".join([error.message, *causes])})
