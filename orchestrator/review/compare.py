"""Several jobs within the size of one reply: side by side, or each with a brief review."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from orchestrator.errors import SidebranchError, readable
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import PAGE_BYTES, Job
from orchestrator.jobs.own_change import UNDECIDED
from orchestrator.jobs.records import JobRecord
from orchestrator.review.inspection import conflicts_within, files_within, own_changes, read_work
from orchestrator.review.results import (
    AdvisedBlocker,
    Brief,
    ComparedFile,
    Comparison,
)
from orchestrator.review.triage import Triage
from sandbox.git.changes import Change, open_patch

_MOST_JOBS = 64
_LEAST_FILE_BYTES = 3000


def compare_jobs(context: Context, job_ids: Sequence[str]) -> Comparison:
    if len(job_ids) > _MOST_JOBS:
        message = f"job_ids is over the limit of {_MOST_JOBS} entries. Compare fewer at a time."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    triage, ids = Triage(context), list(dict.fromkeys(context.job(each).id for each in job_ids))
    triage.read(ids, read_work)
    works = {each: triage.assessment(each).work for each in ids}
    blocked_by = {
        each: [blocker.code for blocker in triage.assessment(each).blockers]
        for each in ids
        if triage.assessment(each).blockers and works[each].job.review in UNDECIDED
    }

    def rank(job: Job) -> tuple[bool, ...]:
        is_unfinished, fails = job.status != "completed", job.checks_passed is False
        return not job.ready, bool(triage.assessment(job.id).blockers), is_unfinished, fails

    jobs = sorted((triage.job(each, listed=True) for each in works), key=rank)
    by_path: dict[str, dict[str, Change]] = defaultdict(dict)
    for work in (works[job.id] for job in jobs):
        for change in () if work.is_damaged else own_changes(work.job):
            by_path[change.path][work.job.id] = change
    result = Comparison(jobs=jobs, files=[], blocked_by=blocked_by)
    room = max(PAGE_BYTES - len(result.model_dump_json()), _LEAST_FILE_BYTES)
    # Where not all fit, those that most jobs touched tell the most.
    for path, changes in sorted(by_path.items(), key=lambda item: (-len(item[1]), item[0])):
        outcomes = {(change.mode, change.blob) for change in changes.values()}
        file = ComparedFile(
            path=readable(path),
            changes={job_id: _describe(change) for job_id, change in changes.items()},
            identical=len(changes) == len(jobs) and len(outcomes) == 1,
        )
        if (room := room - len(file.model_dump_json())) < 0:
            break
        result.files.append(file)
    result.files.sort(key=lambda file: file.path)
    result.more_files = len(by_path) - len(result.files)
    return result


def _describe(change: Change) -> str:
    counts = "binary" if change.binary else f"+{change.insertions} -{change.deletions}"
    return f"{change.change} {counts}"


_MOST_CLASHES = 5
_FILES_BYTES = PAGE_BYTES * 3 // 10
_DIFFS_BYTES = PAGE_BYTES * 6 // 10


def briefs_of(triage: Triage, job_ids: Sequence[str]) -> dict[str, Brief]:
    """Return each settled job's files, blockers, conflicts and diff."""
    briefs, records = dict[str, Brief](), dict[str, JobRecord]()
    for job_id in job_ids:
        work, blockers, _ = triage.assessment(job_id)
        changes = () if work.is_damaged else own_changes(work.job)
        files = files_within(changes, _FILES_BYTES // len(job_ids))
        clashes = [] if work.is_damaged else list(islice(triage.conflicts(work.job), _MOST_CLASHES))
        briefs[job_id] = Brief(
            files=files,
            more_files=len(changes) - len(files) or None,
            blockers=[AdvisedBlocker.of(each) for each in blockers],
            conflicts_with=conflicts_within(clashes, _FILES_BYTES // len(job_ids)),
        )
        records[job_id] = work.job
    room = _DIFFS_BYTES
    for job in sorted(records.values(), key=lambda each: each.insertions + each.deletions):
        if (diff := _diff_within(job, room) if briefs[job.id].files else "") is not None:
            briefs[job.id].diff, room = diff, room - len(diff.encode())
    return briefs


def _diff_within(job: JobRecord, room: int) -> str | None:
    if 2 * (job.insertions + job.deletions) > room:
        return None
    with open_patch(job.repository, job.lineage.base, job.lineage.head) as patch:
        start = patch.read(room + 1)
    return start.decode(errors="replace") if len(start) <= room else None
