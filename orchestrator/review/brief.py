"""What a caller needs to decide on settled jobs, within the size of one reply."""

from orchestrator.jobs.context import Context
from orchestrator.jobs.models import PAGE_BYTES, Awaited
from orchestrator.jobs.records import JobRecord
from orchestrator.review.inspection import assess, files_within, own_changes
from orchestrator.review.results import AdvisedBlocker, AwaitedReviews, Brief
from sandbox.git.changes import open_patch

_FILES_BYTES = PAGE_BYTES * 3 // 10
_DIFFS_BYTES = PAGE_BYTES * 6 // 10


def with_reviews(context: Context, awaited: Awaited) -> AwaitedReviews:
    """Add each settled job's files, blockers and diff, all from one new reading of it."""
    jobs = awaited.jobs
    settled = [job.id for job in jobs if job.review]
    briefs, records = dict[str, Brief](), dict[str, JobRecord]()
    for job_id in settled:
        work, readiness = assess(context, job_id)
        changes = () if work.is_damaged else own_changes(work.job)
        files = files_within(changes, _FILES_BYTES // len(settled))
        briefs[job_id] = Brief(
            files=files,
            more_files=len(changes) - len(files) or None,
            blockers=[AdvisedBlocker.of(each) for each in readiness.blockers],
        )
        records[job_id] = work.job
    room = _DIFFS_BYTES
    for job in sorted(records.values(), key=lambda each: each.insertions + each.deletions):
        if (diff := _diff_within(job, room) if briefs[job.id].files else "") is not None:
            briefs[job.id].diff, room = diff, room - len(diff.encode())
    shown = {job.id: job.public(listed=len(jobs) > 1) for job in records.values()}
    jobs = [shown.get(job.id, job) for job in jobs]
    return AwaitedReviews(jobs=jobs, pending_ids=awaited.pending_ids, reviews=briefs)


def _diff_within(job: JobRecord, room: int) -> str | None:
    if 2 * (job.insertions + job.deletions) > room:
        return None
    with open_patch(job.repository, job.lineage.base, job.lineage.head) as patch:
        start = patch.read(room + 1)
    return start.decode(errors="replace") if len(start) <= room else None
