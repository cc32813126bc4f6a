"""The refusals of a merge that follow from a job's state or its checks, and need no plan."""

from collections.abc import Iterator

from orchestrator.errors import NextStep, SidebranchError, cause_of
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.own_change import Work
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.review.guards import incomplete_refusals
from orchestrator.review.target import Target
from orchestrator.wording import name_some, shortened

_OUTPUT_CHARS = 1500
_OR_SKIP = "else merge with {skip_checks}."


def nothing_to_merge(work: Work) -> SidebranchError | None:
    job = work.job
    step: NextStep | None
    if job.review == "discarded":
        fault, step = "was discarded.", NextStep("Bring it back with {undo} first.")
    elif job.review in ("merged", "applied"):
        fault = f"is already {job.review}."
        step = NextStep("Give it more to do with {follow_up}, or bring it back with {undo}.")
    elif job.question and not job.files_changed:
        return _asks(job)
    elif not job.files_changed:
        if left_behind := next(incomplete_refusals(work), None):
            return left_behind
        fault = "has changed no file."
        step = NextStep("Discard it, or give it more to do with {follow_up}.")
        if (error := job.run.error) and not job.has_begun:  # which says how to get it started
            fault, step = f"has not run. {cause_of(error)}", error.step
    else:
        return None
    return SidebranchError("NOTHING_TO_MERGE", f"Job {job.label} {fault}", step)


def job_refusals(work: Work, request: MergeRequest) -> Iterator[SidebranchError]:
    """Yield the refusals that depend on neither the target nor the strategy."""
    job = work.job
    if request.expected_head is not None and not _has_content_of(job, request.expected_head):
        yield SidebranchError(
            "HEAD_MOVED",
            f"Job {job.label} is now at {job.lineage.head}, which differs from"
            f" {request.expected_head[:100]}. Review it again.",
        )
    if job.status != "completed" and not request.allow_incomplete:
        yield SidebranchError(
            "JOB_INCOMPLETE",
            f"Job {job.label} ended as {job.status}, so its work may be half done.",
            NextStep("Continue it with {follow_up}, or merge with {allow_incomplete}."),
        )
    if job.question and not request.allow_incomplete:
        yield _asks(job)
    # For a part of it, the results say nothing: the checks run again.
    if job.checks_passed is False and not request.paths and not request.skip_checks:
        yield checks_failed(job, job.checks, None)


def _asks(job: JobRecord) -> SidebranchError:
    other = "merge with {allow_incomplete}" if job.files_changed else "drop it with {discard}"
    step = NextStep(f"Answer with {{follow_up}}, or {other}.")
    cause = f"Job {job.label} asks: “{shortened(job.question or '', 200)}”"
    return SidebranchError("JOB_ASKS", cause, step)


def checks_failed(
    job: JobRecord, results: list[CheckResult], target: Target | None
) -> SidebranchError:
    """Return the refusal for checks that failed on the job, or on its merge with `target`."""
    names, checks = _failures(results)
    where = f" on what would land on {target.name}" if target else ""
    how = "{update}, or merge again" if target else "{follow_up}, or run them again with {check}"
    step = NextStep(f"Have it fixed with {how} if it is not at fault; {_OR_SKIP}")
    cause = f"Job {job.label} fails {names}{where}."
    return SidebranchError("CHECKS_FAILED", cause, step, checks=checks)


def hook_failed(job: JobRecord, results: list[CheckResult]) -> SidebranchError:
    names, checks = _failures(results)
    cause = f"Job {job.label} does not pass your git hooks: {names} failed."
    step = NextStep(
        "Have it fixed with {follow_up}, or merge with another message; else pass {skip_checks}."
    )
    return SidebranchError("CHECKS_FAILED", cause, step, checks=checks)


def target_fails(target: Target, results: list[CheckResult]) -> SidebranchError:
    names, checks = _failures(results)
    cause = f"{target.branch} fails {names} by itself, so no job is to blame."
    step = NextStep(f"Repair it, or merge a job that does along with this one; {_OR_SKIP}")
    return SidebranchError("CHECKS_FAILED", cause, step, checks=checks, target_fails=True)


def _failures(results: list[CheckResult]) -> tuple[str, list[dict[str, object]]]:
    failed = [result for result in results if not result.passed]
    tail = _OUTPUT_CHARS // len(failed) + 1
    return name_some(result.name[:100] for result in failed), [
        {"name": result.name[:100], "passed": False, "output": result.output[-tail:]}
        for result in failed
    ]


def _has_content_of(job: JobRecord, revision: str) -> bool:
    if revision == job.lineage.head:
        return True
    commit = job.repository.resolve(revision)
    return bool(commit) and len(set(job.repository.trees(str(commit), job.lineage.head))) == 1
