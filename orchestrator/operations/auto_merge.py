"""Landing a job that has `auto_merge`, or sending it back to its agent, inside a task of its own.

It is judged and merged within its target's turn for checks, so no other such job comes between.
"""

import time
from collections.abc import Sequence

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations.merge_checks import MergeChecks
from orchestrator.operations.merge_loop import merge
from orchestrator.review.inspection import read_work
from orchestrator.review.readiness import judge, words_for
from orchestrator.review.stack import Stack
from orchestrator.review.triage import Triage
from orchestrator.runs.prompts import fix_request
from orchestrator.starting.follow_up import send_back
from orchestrator.tasks.events import TaskEvents
from orchestrator.tasks.task import end_if_dead, live_landings

_NEEDS_UPDATE = ("MERGE_CONFLICT", "DEPENDENCY_CHANGED")
_MERGE_BY_HAND = NextStep("Look at it with {review}, then land it with {merge}.")
_JUDGED_EVERY_SECONDS = 3


class _JudgedAgain(MergeChecks):
    """Checks after which the job is judged again, under its lock, as they may have taken long."""

    def before_landing(self, stack: Stack) -> None:
        super().before_landing(stack)
        job = self._context.store.get(stack.top.job.id)
        if not job.lands_itself:
            cause = "Someone decided on it while its checks ran."
            raise SidebranchError("NOT_READY", cause, _MERGE_BY_HAND)
        reasons = judge(job, [], rivals=self._context.store.rivals(job)).reasons
        # A check that fixed its files has made its own results stale, but those of the merge hold.
        if reasons := [each for each in reasons if each != words_for(job, "CHECKS_STALE")]:
            raise SidebranchError("NOT_READY", _not_ready(reasons), _MERGE_BY_HAND)


def _not_ready(reasons: Sequence[str]) -> str:
    return f"It is not ready: {', '.join(reasons)}."


def run_landing(events: TaskEvents) -> None:
    """Land the job or send it back. Raise the reason if it needs someone."""
    context, told = events.context, None
    while ahead := _try_landing(events):
        if ahead != told:
            told = ahead
            events.log("[Waiting for another job to land first.]\n")
        # By then the other may wait for this one, so it is judged again now and then.
        deadline = time.monotonic() + _JUDGED_EVERY_SECONDS
        while ahead in live_landings(context.store) and time.monotonic() < deadline:
            events.raise_if_stopped()
            time.sleep(0.2)
            end_if_dead(context, ahead)


def _try_landing(events: TaskEvents) -> str | None:
    """Return the task of a ready job if that should land first, as this one may depend on it."""
    context, job = events.context, events.context.store.get(events.task.job_ids[0])
    as_left = job.run.head_commit or ""
    with _JudgedAgain(events, {job.id: as_left}, blames_target=True) as checks:
        checks.wait_for_turn(job, job.target or "")
        triage = Triage(context)
        work, blockers, _ = triage.assessment(job.id, read_work)
        job, readiness = work.job, triage.readiness(job.id)
        if not job.lands_itself or len(job.runs) != events.task.request:
            return None
        if job.lineage.head != as_left:  # a person may still be at work there
            cause = "Its files have changed since its agent left them."
            raise SidebranchError("HEAD_MOVED", cause, _MERGE_BY_HAND)
        if not job.check_commands:
            raise SidebranchError("CHECKS_FAILED", "It no longer has a check.", _MERGE_BY_HAND)
        if readiness.ready:
            outcome = merge(context, {job.id: MergeRequest()}, checks, None)[job.id]
            if isinstance(outcome, SidebranchError):
                _send_back(context, job, outcome)
            else:
                events.log(f"[Landed on {job.target}.]\n")
            return None
        for task_id, other in live_landings(context.store).items():
            if (
                context.store.get(other).common_dir == job.common_dir
                and triage.readiness(other).ready
            ):
                return task_id
        cause = _not_ready(readiness.reasons)
        if set(readiness.reasons) <= {words_for(job, code) for code in _NEEDS_UPDATE}:
            changed = SidebranchError("DEPENDENCY_CHANGED", cause, NextStep("Use {update}."))
            _send_back(context, job, blockers[0] if blockers else changed)
            return None
        if blockers:
            raise blockers[0]
        raise SidebranchError("NOT_READY", cause, _MERGE_BY_HAND, yields_to=readiness.yields_to)


def _send_back(context: Context, job: JobRecord, refusal: SidebranchError) -> None:
    """Have the job updated and repaired if its agent can do that, or else raise the refusal."""
    is_red = refusal.code == "CHECKS_FAILED" and not refusal.details.get("target_fails")
    if not (is_red or refusal.code in _NEEDS_UPDATE):
        raise refusal
    if job.fixes_left <= 0:
        spent = "budget" if job.is_out_of_money else "fix_attempts"
        raise SidebranchError(
            refusal.code, f"{refusal.cause} It has no {spent} left.", refusal.step
        )
    request = "Resolve any conflicts, and change nothing else."
    if is_red:
        request = fix_request(job, [CheckResult(**each) for each in refusal.details["checks"]])
    send_back(context, job, f"Your work could not land. {refusal.cause}\n\n{request}", refusal.code)
