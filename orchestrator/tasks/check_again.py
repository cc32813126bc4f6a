"""Running a job's checks with no agent turn. Run as a module, this is the process that does it."""

import json
import sys
from pathlib import Path

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs import limits
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.own_change import current_work
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.verdict import commands_of, hold_to, record_results, take_present_commands
from orchestrator.review.results import Checked
from orchestrator.tasks.background import Background, Outcome
from sandbox.overlay.lineage import with_overlay
from sandbox.system.locks import locked


def check_job(context: Context, job_id: str, checks: list[str] | None) -> Checked:
    limits.check_commands(checks or ())
    limits.check_access(context, "read", runs_callers_commands=checks is not None)
    job_id = context.job(job_id, to_change=True).id
    work = Background(context, job_id, "check", {"checks": checks})
    if not work.is_running():
        job = _ready(context, job_id, checks)
        if not job.check_commands:
            return Checked(job=_replace_checks(context, job_id, checks).public(), pending=False)
        if not (work.is_awaited() and work.outcome().get("result") == _what_is_tested(job)):
            work.start(__name__)
    is_over = work.ends_in_time()
    if is_over:
        if not (outcome := work.outcome(also_told=True)):
            step = NextStep("Run them again with {check}.")
            raise SidebranchError("INTERRUPTED", f"The checks of job {job_id} were killed.", step)
        work.tell(outcome)
    with locked(context.home.job_lock(job_id)):
        job = current_work(context, context.store.get(job_id)).job
    if not is_over:
        job = job.model_copy(update={"checks": []})  # the last results are not the answer
    return Checked(job=job.public(), pending=not is_over)


def _what_is_tested(job: JobRecord) -> list[object]:
    return [*job.repository.trees(job.lineage.head), job.commands_digest, len(job.runs)]


def _ready(context: Context, job_id: str, checks: list[str] | None) -> JobRecord:
    with locked(context.home.job_lock(job_id)):
        job = context.store.get(job_id)
        job.require_settled()
        job.require_commits()
        job = current_work(context, job).job.model_copy(deep=True)
    take_present_commands(context.store, job)
    if checks is not None:
        hold_to(job, commands_of(job), checks)
    return job


def _replace_checks(context: Context, job_id: str, checks: list[str] | None) -> JobRecord:
    """Not before they have run: if they are called off, the job is as it was."""
    present = context.store.get(job_id)
    take_present_commands(context.store, present)
    with context.store.edit(job_id) as job:
        if job.settled:
            hold_to(job, commands_of(present), job.callers_checks if checks is None else checks)
    return job


def _check(work: Background, checks: list[str] | None, outcome: Outcome) -> None:
    from orchestrator.runs.checks import equivalents
    from orchestrator.tasks.fresh_checkout import check_commit, store_verdict

    job = _ready(work.context, work.job_id, checks)
    commit = with_overlay(job.repository, job.lineage)
    work.log("\n[Checking the job again, on a fresh checkout.]\n")
    results, is_own_code = check_commit(work, [job], commit, job.check_commands)
    record_results(job, results)
    _replace_checks(work.context, job.id, checks)
    trees = equivalents(job, *job.repository.trees(commit))
    store_verdict(
        work.context, job, trees, counts=is_own_code and all(each.passed for each in results)
    )
    outcome["result"] = _what_is_tested(job)


if __name__ == "__main__":
    _request = json.load(sys.stdin)["request"]
    _work = Background(Context.at(Home(Path(sys.argv[1]))), sys.argv[2], "check", _request)
    _work.serve(lambda outcome: _check(_work, _request["checks"], outcome))
