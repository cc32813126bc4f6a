"""Running the checks of a settled job, with no agent turn."""

import time
from collections.abc import Sequence

from orchestrator.checks.evidence import FurtherRuns, gather_evidence
from orchestrator.checks.fixes import commit_fix_when_settled, most_rounds
from orchestrator.checks.prove import prove
from orchestrator.checks.run import CheckRun, run_checks
from orchestrator.jobs import limits
from orchestrator.jobs.check_runs import own_commit, own_key, save_run
from orchestrator.jobs.commands import commands_of, set_commands, take_present_commands
from orchestrator.jobs.context import Context
from orchestrator.jobs.own_change import present_state
from orchestrator.jobs.records import JobRecord, Warned
from orchestrator.review.results import Checked
from orchestrator.review.triage import Triage
from orchestrator.tasks.events import TaskEvents
from orchestrator.tasks.finish import Recorder
from orchestrator.tasks.task import await_task, error_from_json, latest_task, start_task, task_key

_RENEWED_WARNINGS = ("TESTS_MAIN_CHECKOUT", "SETUP_INFERRED")


def check_job(
    context: Context, job_id: str, checks: list[str] | None, proves: bool = False
) -> Checked:
    limits.check_commands(checks or ())
    limits.check_access(context, "read", runs_callers_commands=checks is not None)
    job_id = context.job(job_id, to_change=True).id
    task = latest_task(context.store, "check", key := task_key([job_id, checks, proves]))
    task_id = task.id if task else ""
    if not (task and task.is_live):
        job = _with_checks(context, job_id, checks)
        if not job.check_commands:
            _replace_checks(context, job_id, checks)
            return Checked(job=Triage(context).job(job_id), pending=False)
        is_owed = task and task.is_awaited and not task.is_delivered
        if not (task and is_owed and task.result in (None, [own_key(job), len(job.runs)])):
            task_id = start_task(context, "check", key, [job_id], [checks, proves])
    if (task := await_task(context, task_id)).error:
        raise error_from_json(task.error)
    job = present_state(context, job_id)
    if task.is_live:  # the last results are not the answer
        return Checked(job=job.model_copy(update={"checks": []}).public(), pending=True)
    return Checked(job=Triage(context).job(job_id), pending=False)


def _with_checks(context: Context, job_id: str, checks: list[str] | None) -> JobRecord:
    """Return a copy of the job as it is now, with `checks` in place of the caller's."""
    job = context.store.get(job_id)
    job.require_settled()
    job.require_commits()
    job = present_state(context, job_id).model_copy(deep=True)
    take_present_commands(context.store, job)
    if checks is not None:
        set_commands(job, commands_of(job), checks)
    return job


def _replace_checks(context: Context, job_id: str, checks: list[str] | None) -> JobRecord:
    present = context.store.get(job_id)
    take_present_commands(context.store, present)
    with context.store.edit(job_id) as job:
        if job.settled:
            set_commands(job, commands_of(present), job.given_checks if checks is None else checks)
    return job


def run_check(events: TaskEvents) -> None:
    context, [job_id], (checks, proves) = events.context, events.task.job_ids, events.task.request
    job = _with_checks(context, job_id, checks)
    events.log("\n[Checking the job again, on a clean checkout.]\n")
    for rounds_left in reversed(range(most_rounds(job.check_commands))):
        session, began = events.session(job), time.monotonic()
        run = run_checks(session, job, own_commit(job), job.check_commands, [job])
        seconds = time.monotonic() - began
        events.raise_if_stopped()
        _replace_checks(context, job_id, checks)  # only now: if called off, the job is as it was
        store_run(context, [job], run, session.warned)
        if not (
            run.fixed
            and rounds_left
            and commit_fix_when_settled(context, job, run.commit, run.fixed)
        ):
            break
        job = _with_checks(context, job_id, checks)
    job.checks, job.checks_key = run.results, run.key
    runs = FurtherRuns(session, job, Recorder(context))
    gather_evidence(runs)
    if proves and job.checks_passed:
        _store_evidence(context, job)
        prove(runs, seconds)
    _store_evidence(context, job)
    events.report([run.key, len(job.runs)])


def _store_evidence(context: Context, job: JobRecord) -> None:
    with context.store.edit(job.id) as stored:
        if len(stored.runs) == len(job.runs) and stored.review != "discarded":
            stored.evidence, stored.evidence_key = job.evidence, job.evidence_key


def store_run(context: Context, jobs: Sequence[JobRecord], run: CheckRun, warned: Warned) -> None:
    """Store a run for settled jobs. It is the result of each whose own files it ran on."""
    save_run(context.store.database, jobs, run.key, run.results)
    for job in jobs:
        is_own = own_key(job) == run.key
        with context.store.edit(job.id) as stored:
            if len(stored.runs) == len(job.runs):
                stored.forget(*_RENEWED_WARNINGS)
                stored.warnings += [
                    each for each in warned.warnings if each.code in _RENEWED_WARNINGS
                ]
                if is_own:
                    stored.checks, stored.checks_key = run.results, run.key
