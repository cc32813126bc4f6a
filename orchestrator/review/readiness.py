"""Whether a job is ready to land, and if not, why. Every front end shows this judgement."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.errors import SidebranchError
from orchestrator.jobs.models import Job
from orchestrator.jobs.records import JobRecord
from orchestrator.wording import name_some

# Every other warning needs a look. These tell of how the job ran, not of a risk in what would land.
NOTES = frozenset(
    {
        *("ACCEPTED", "ARGUMENT_IGNORED", "BRANCH_HOLDS_UNCOMMITTED", "CHECKOUT_CHANGED"),
        *("CHECKS_SKIPPED", "FILES_LEFT_OUT", "IGNORED_FILES", "KILL_NOT_DELIVERED"),
        *("NETWORK_BLOCKED", "NO_WORKER", "PATH_BLOCKED", "SETUP_INFERRED", "TEARDOWN_FAILED"),
        *("TOOL_DENIED", "UNCONFINED", "WORKER_LOST", "WORKTREE_KEPT"),
        *("NOT_MERGED", "SETUP_NEEDED", "TARGET_BEHIND", "WAITING_FOR_LIMIT"),
    }
)
# A code that is not here is its own words: OLD_TESTS_FAIL is "old tests fail".
_WORDS = {
    "BUDGET_EXCEEDED": "out of budget",
    "CHECKS_FAILED": "red",
    "CI_CHANGED": "changes CI",
    "CONFIG_CHANGED": "changes sidebranch's config",
    "DEPENDS_ON_UNCOMMITTED": "builds on uncommitted work",
    "GIT_FAILED": "can't be read",
    "HOOKS_CHANGED": "changes hooks",
    "INVALID_ARGUMENT": "has no target",
    "JOB_ASKS": "asks a question",
    "JOB_RUNNING": "its target is busy",
    "LOCAL_CHANGES": "your changes are in the way",
    "NOT_A_REPOSITORY": "its repository is gone",
    "STORAGE_FAILED": "can't be read",
    "TESTS_MAIN_CHECKOUT": "checks test your checkout",
}
_ENDINGS = {"timeout": "timed out"}


class Readiness(NamedTuple):
    """A job's judgement. One that only waits for others has a reason, but needs nobody."""

    ready: bool = False
    reasons: Sequence[str] = ()
    needs_someone: bool = False
    would_land: bool = False  # in a merge of all that are ready
    yields_to: Sequence[str] = ()  # the ids of the older jobs that it conflicts with

    def shown(self, job: JobRecord, *, listed: bool = False) -> Job:
        fields = {
            "ready": self.ready,
            "reasons": [*self.reasons],
            "needs_someone": self.needs_someone,
        }
        return job.public(listed=listed).model_copy(update=fields)


def judge(
    job: JobRecord,
    blockers: Sequence[SidebranchError],
    *,
    waits_for: Sequence[JobRecord] = (),
    may_be_picked: bool = True,
    conflicts_with: Sequence[JobRecord] = (),
    rivals: Sequence[JobRecord] = (),
) -> Readiness:
    """Judge a settled job. It is ready if it waits for a decision, and no reason speaks against it.

    It `may_be_picked` if all that it `waits_for` would land, and no rival attempt could.
    `conflicts_with` are the jobs that would land ahead of it, and then be in its way.
    """
    asking_first = sorted(blockers, key=lambda each: each.code != "JOB_ASKS")
    reasons = [words_for(job, each.code) for each in asking_first]
    if job.review == "pending":
        reasons += (
            words_for(job, each.code) for each in job.current_warnings if needs_look(each.code)
        )
    if conflicts_with:
        reasons.append(f"conflicts with {_named(conflicts_with)}")
    if landed := [each for each in rivals if each.review in ("merged", "applied")]:
        reasons.append(f"{_named(landed)} landed instead")
    needs_someone = bool(reasons)
    if waits_for:
        reasons.append(f"waits for {_named(waits_for)}")
    is_sound = job.review == "pending" and not needs_someone
    return Readiness(
        ready=is_sound and not waits_for,
        reasons=list(dict.fromkeys(reasons)),
        needs_someone=needs_someone,
        would_land=is_sound and may_be_picked,
        yields_to=[each.id for each in conflicts_with],
    )


def needs_look(code: str) -> bool:
    return code not in NOTES


def words_for(job: JobRecord, code: str) -> str:
    """Return the job's blocker or warning with this code, in a few words."""
    if code == "MERGE_CONFLICT":
        return f"conflicts with {job.target or 'your checkout'}"
    if code == "JOB_INCOMPLETE":
        if not job.has_begun and job.run.error and job.status == "failed":
            return job.run.error.code.lower().replace("_", " ")
        return _ENDINGS.get(job.status, job.status)
    return _WORDS.get(code) or code.lower().replace("_", " ")


def urgency(job: Job) -> int:
    """Return the sort key of every list: asks, needs someone, ready, waits, runs, the rest."""
    ranks = [job.question, job.needs_someone, job.ready, job.reasons, job.review is None, True]
    return [*map(bool, ranks)].index(True)


def _named(jobs: Sequence[JobRecord]) -> str:
    return name_some((job.label for job in jobs), 2)
