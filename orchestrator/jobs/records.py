"""A job as it is stored."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from orchestrator.errors import NextStep, SidebranchError, readable, with_step
from orchestrator.jobs.evidence import evidence_warnings
from orchestrator.jobs.models import (
    Access,
    BackEndName,
    CheckResult,
    CostSource,
    Evidence,
    Job,
    Model,
    Problem,
    ReviewState,
    Run,
    Status,
    Usage,
    Verdict,
)
from orchestrator.jobs.settings import Network
from orchestrator.wording import name_some, shortened
from sandbox.git.repository import Repository, branch_ref
from sandbox.overlay.lineage import Lineage

SUMMARY_CHARS = 4000
OUTPUT_BYTES = 1 << 30
UNDO_PERIOD = timedelta(days=30)
_LISTED_CHARS = 400
_LISTED_ANSWER_CHARS = 2000
_LISTED_QUESTION_CHARS = 1000
_SHOWN_RUNS = 10


def now() -> datetime:
    return datetime.now(UTC)


class AdvisedProblem(Problem):
    """A stored problem, with its next step. Callers' JSON has only the fields of `Problem`."""

    step: NextStep | None = None


def problem(code: str, cause: str, step: NextStep | None = None) -> AdvisedProblem:
    return AdvisedProblem(code=code, message=with_step(cause, step), step=step)


class Origin(Model):
    """The call that made a job. `details` belongs to the front end that took it."""

    tool: str = "start_job"
    details: dict[str, Any] = {}


class Capture(Model):
    """The caller's HEAD at the start, and a commit of their uncommitted work on top of it."""

    head: str
    snapshot: str


class Dispatch(Model):
    """The worker queue that a cluster job's latest turn went to, and how much has come back."""

    address: str
    namespace: str
    queue: str
    remote: str
    turn: int
    heartbeat_seconds: float
    log_key: str
    is_sent: bool = False
    branch_tip: str | None = None  # when it was sent
    try_id: str | None = None
    log_start: int = 0  # where that try begins in our log
    log_seen: int = 0


class SetUp(Model):
    """The setup command that last ran in a job's worktree, and the tree that it ran on."""

    command: str | None
    tree: str


class Publication(Model):
    """The remote branch that a job was last pushed to."""

    remote: str
    branch: str
    squash: bool = False
    commit: str
    source: Lineage | None = None  # the job's commits, of which `commit` may be a squash or rebase
    shared: Lineage | None = None  # the branch when others' commits were last taken from it


class Reviewed(Model):
    """The job, and the change of it, that a job reviews."""

    job_id: str
    base: str
    head: str


class RunRecord(Run):
    """A stored run. Its prompt and whole summary are files in the job's folder."""

    error: AdvisedProblem | None = None
    timeout_seconds: float
    chosen_model: str | None = None  # `model` may be only what the CLI reported
    update: bool = False
    leaves_base: bool = False  # the update drops what the base has and the target lacks
    only_updates: bool = False  # so its agent is needed only for conflicts
    update_to: str | None = None  # the target's commit, for a worker
    conflicts: list[str] = []  # that the update left for the agent
    review_before: ReviewState | None = None  # when the follow-up was asked for
    is_from_inbox: bool = False  # a follow-up that was sent before the job had settled
    is_retry: bool = False  # of the run before it, which met a usage limit
    is_for_findings: bool = False  # a fix of what a reviewer found, not of a check
    messages: list[str] = []  # in the inbox: they steered it, and are part of its task
    answer: Any = None
    verdict: Verdict | None = None  # that it gave, as a reviewer
    makes_worktree: bool = False  # until the worktree is ready
    conversation_id: str | None = None
    totals: dict[str, Any] = {}  # as the CLI counts them, over the conversation
    usage: Usage | None = None
    cost_source: CostSource | None = None
    summary: str | None = None  # the first SUMMARY_CHARS
    summary_chars: int = 0
    question: str | None = None  # with which its agent ended
    subject: str | None = None  # the first line of its prompt, with no secret in it
    proposed_message: str | None = None  # the agent's, for what it left uncommitted
    cli_error: str = ""  # in the CLI's own words
    met_limit: bool = False  # one that resets
    resets_at: datetime | None = None  # if the CLI said when
    exit_code: int | None = None
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    stderr_tail: str = ""
    start_commit: str | None = None  # what the agent began on
    due_tree: str | None = None  # what its files must become, while we rewrite them
    started_at: datetime | None = None
    finished_at: datetime | None = None


class Warned(Model):
    """A collection of warnings, at most one for each code."""

    warnings: list[AdvisedProblem] = []

    def warn(self, warning: AdvisedProblem) -> None:
        self.forget(warning.code)
        self.warnings.append(warning)

    def forget(self, *codes: str) -> None:
        self.warnings = [each for each in self.warnings if each.code not in codes]


class CheckoutSpec(Model):
    """The settings that a checkout is made from, apart from its commit."""

    common_dir: Path
    source: Path | None  # the user's checkout, which has the included files
    worktree_root: Path  # nothing outside it is ever deleted
    confined: bool
    network: Network | None = None  # what the repository asks for
    setup: str | None = None
    setup_inputs: list[str] = []
    check_paths: dict[str, list[str]] = {}  # by the check's name
    given_setup: str | None = None  # a caller's, which `setup` then is
    services: str | None = None
    teardown: str | None = None

    @property
    def repository(self) -> Repository:
        return Repository(self.common_dir)

    @property
    def live_source(self) -> Path | None:
        """The user's checkout, if that folder still exists."""
        return self.source if self.source and self.source.is_dir() else None


class JobRecord(CheckoutSpec, Warned):
    id: str
    name: str
    is_named: bool = False  # by its caller, and not after its prompt
    prompt: str  # the first 200 characters
    origin: Origin = Origin()
    created_at: datetime
    touched_at: datetime  # the last run or look by anyone

    subfolder: str = ""
    scratch: bool = False
    target: str | None
    makes_target: bool = False  # it was named before it existed
    branch: str
    worktree: Path
    spare_name: str | None = None  # of its worktree, if that was set up ahead of it
    has_branch: bool = False
    has_worktree: bool = False

    access: Access
    back_end: BackEndName = "bubblewrap"  # that confined it last
    runner: Literal["local", "cluster"] = "local"
    dispatch: Dispatch | None = None
    confined_on_worker: bool = False  # `confined` is for what runs on this machine
    reasoning_effort: str | None = None
    format: str | None = None
    preview: str | None = None
    check_commands: dict[str, str] = {}  # the caller's, then the repository's
    given_checks: list[str] = []
    repository_setup: str | None = None
    scope: list[str] = []
    protected: list[str] = []
    fix_attempts: int = 0
    auto_merge: bool = False
    yields_to: list[str] = []  # it tries to land again when one of these jobs is decided
    wait_for_limit: bool = False
    fallback: list[str] = []  # those not yet tried
    max_cost_usd: float | None = None
    output_limit: int
    count_plain_output: bool = False  # count what the CLI would print without its JSON stream
    takes_slash_commands: bool = False  # a task such as "/hello" goes to the CLI as it is
    answer_schema: dict[str, Any] | None = None
    reviews: Reviewed | None = None
    reviewer: str | None = None
    attempt_group: str | None = None
    plan: str | None = None  # the id of the first job of its plan
    after: list[str] = []
    builds_on: list[str] = []  # those of `after` whose changes its base lacks at the call

    status: Status = "queued"
    review: ReviewState | None = None
    stop_signal: str | None = None  # a kill that was asked for
    resumes_at: datetime | None = None  # while it is queued for a usage limit
    was_decided: bool = False  # since it was last queued, though that may have been undone
    supervisor_pid: int | None = None  # for display; liveness is the lock
    port: int | None = None
    runs: list[RunRecord]
    messages_taken: list[str] = []  # from its inbox
    review_runs: list[RunRecord] = []  # of its `reviewer`
    outside_reviews: dict[str, list[RunRecord]] = {}  # the runs of the jobs that reviewed it

    lineage: Lineage
    seen_tip: str | None = None  # the real HEAD from which `lineage.head` was worked out
    capture: Capture | None = None
    included: list[str] = []  # the copies from .worktreeinclude that may hold secrets
    prepared_ignored: list[str] = []  # the ignored files that setup made
    prepared_at: datetime | None = None  # when setup last ran
    made_ignored: list[str] = []  # ignored files of the job itself, which no merge lands
    conflicted: list[str] = []  # left with markers by an update
    files_changed: int = 0
    insertions: int = 0
    deletions: int = 0
    commit_message: str | None = None  # the first SUMMARY_CHARS of a squash's
    checks: list[CheckResult] = []  # a copy of the check run with `checks_key`
    checks_key: str | None = None
    evidence: Evidence = Evidence()
    evidence_key: str | None = None  # `key_for_evidence`, when that was gathered
    set_up: SetUp | None = None  # None if setup must run before the next turn
    unseen: bool = False  # no caller has been given its outcome
    last_operation_id: str | None = None
    pr_url: str | None = None
    publication: Publication | None = None

    @property
    def label(self) -> str:
        """What messages call the job: the name that it was given, or else its id."""
        return self.name if self.is_named else self.id

    @property
    def run(self) -> RunRecord:
        return self.runs[-1]

    @property
    def last_requested_run(self) -> int:
        """The index of the latest run that a caller started on a new or settled job."""
        return max(
            number
            for number, run in enumerate(self.runs)
            if run.kind in ("first", "follow_up") and not (run.is_from_inbox or run.is_retry)
        )

    @property
    def fixes_left(self) -> int:
        """How often its work may still go back to its agent. Each new task starts the count."""
        used = 0
        for run in self.runs:
            if not run.is_retry:
                used = 0 if run.kind == "follow_up" else used + (run.kind == "fix")
        return 0 if self.is_out_of_money else self.fix_attempts - used

    @property
    def lands_itself(self) -> bool:
        """True if it waits for a merge of its own, and no kill, merge or undo has come between."""
        is_due = self.auto_merge and self.review == "pending" and not self.publication
        return is_due and not (self.was_decided or self.stop_signal)

    @property
    def paid_runs(self) -> list[RunRecord]:
        outside = (run for runs in self.outside_reviews.values() for run in runs)
        return [*self.runs, *self.review_runs, *outside]

    @property
    def verdict(self) -> Verdict | None:
        """The latest verdict on the job's present content."""
        reviews = self.paid_runs[len(self.runs) :]
        reviews.sort(key=lambda run: run.finished_at or self.created_at, reverse=True)
        verdicts = (run.verdict for run in reviews if run.verdict)
        return next((each for each in verdicts if each.head_commit == self.lineage.head), None)

    @property
    def settled(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def may_ask(self) -> bool:
        """True unless its final message has a fixed form, or goes to a compatibility tool."""
        return self.answer_schema is None and self.origin.tool == Origin().tool

    @property
    def question(self) -> str | None:
        """What its agent asks, until a follow-up answers that or the job is decided."""
        return self.run.question if self.review in ("pending", "published") else None

    @property
    def has_begun(self) -> bool:
        """True once an agent has started on the job."""
        return any(run.start_commit for run in self.runs)

    @property
    def ref(self) -> str:
        return branch_ref(self.branch)

    @property
    def checks_passed(self) -> bool | None:
        return all(check.passed for check in self.checks) if self.checks else None

    @property
    def checks_are_stale(self) -> bool:
        """True if the job waits for a decision, and has no check results for its present files."""
        has_run = self.checks_key or (self.files_changed and self.status == "completed")
        is_undecided = self.review in ("pending", "published")
        return bool(is_undecided and self.check_commands and has_run and not self.checks)

    @property
    def key_for_evidence(self) -> str | None:
        return self.checks_key if self.checks else self.lineage.head

    @property
    def current_evidence(self) -> Evidence:
        """The evidence for the job's present files, or for those that landed."""
        is_current = self.evidence_key == self.key_for_evidence
        return self.evidence if is_current or self.review in ("merged", "applied") else Evidence()

    @property
    def current_warnings(self) -> list[AdvisedProblem]:
        evidence = self.current_evidence
        # Patterns in the diff stand in only where no run has counted the tests.
        guesses = ("TESTS_DELETED", "TESTS_SKIPPED") if evidence.tests_before else ()
        warnings = [each for each in self.warnings if each.code not in guesses]
        if self.checks_passed and self.evidence_key and self.review in ("pending", "published"):
            warnings += (problem(*each) for each in evidence_warnings(evidence))
        if self.checks_are_stale:
            cause = (
                "The checks have not run on the job's present files, commands and included files."
            )
            step = NextStep("A merge runs them, and so does {check}.")
            warnings.append(problem("CHECKS_STALE", cause, step))
        if (verdict := self.verdict) and verdict.decision == "request_changes":
            places = name_some(f"{each.path}:{each.line}" for each in verdict.findings)
            cause = f"{verdict.agent} asks for changes{f' at {places}' * bool(places)}."
            step = NextStep("Pass the findings on with {follow_up}, or merge all the same.")
            warnings.append(problem("CHANGES_REQUESTED", cause, step))
        if self.limit_notice:
            warnings.append(problem("WAITING_FOR_LIMIT", self.limit_notice))
        return warnings

    @property
    def limit_notice(self) -> str | None:
        if not self.resumes_at:
            return None
        moment = f"{self.resumes_at.astimezone():%a %d %b %H:%M %Z}"
        return f"{self.run.agent} is at a usage limit. The job goes on at {moment}."

    @property
    def cost_usd(self) -> float | None:
        costs = [run.cost_usd for run in self.paid_runs if run.cost_usd is not None]
        return round(sum(costs), 8) if costs else None

    @property
    def budget_left(self) -> float | None:
        return self.max_cost_usd and self.max_cost_usd - (self.cost_usd or 0)

    @property
    def is_out_of_money(self) -> bool:
        return self.budget_left is not None and self.budget_left <= 0

    @property
    def duration_ms(self) -> int | None:
        spans = [(r.finished_at or now()) - r.started_at for r in self.runs if r.started_at]
        return round(sum(span.total_seconds() for span in spans) * 1000) if spans else None

    def require_settled(self) -> None:
        if not self.settled:
            step = NextStep("Wait for it with {wait}, or stop it with {kill}.", self.id)
            raise SidebranchError("JOB_RUNNING", f"Job {self.label} is {self.status}.", step)

    def require_commits(self) -> None:
        """Raise unless the job's commits are still there to work on."""
        if self.review == "discarded":
            step = NextStep("Bring it back with {undo} first.", self.id)
            raise SidebranchError("INVALID_ARGUMENT", f"Job {self.label} was discarded.", step)
        commits = filter(None, [self.lineage.head, self.lineage.overlay])
        if not (self.repository.exists and all(map(self.repository.resolve, commits))):
            message = f"The commits of job {self.label} have expired or are gone. Start a new job."
            raise SidebranchError("INVALID_ARGUMENT", message)

    def require_worktree(self) -> None:
        if not (self.has_worktree and self.worktree.is_dir()):
            step = "{follow_up} makes it again." if self.settled else "Ask again once it runs."
            if self.review == "discarded":
                step = "{undo} brings it back."
            cause = f"Job {self.label} is {self.review or self.status}, and has no worktree."
            raise SidebranchError("INVALID_ARGUMENT", cause, NextStep(step))

    def forget_answers(self) -> None:
        """Erase the schema, and what agents answered, found and reported."""
        self.answer_schema = self.commit_message = None
        self.evidence, self.scope = Evidence(), []
        for run in self.paid_runs:
            run.answer, run.verdict, run.cli_error = None, None, ""
            run.subject = run.proposed_message = run.question = None

    def public(self, *, listed: bool = False) -> Job:
        """Return the job as callers see it. `listed` cuts its texts short, for a list of many.

        It is not `ready`. For a job that may wait for a decision, use `Triage.job`.
        """
        sources = {run.cost_source for run in self.paid_runs if run.cost_usd is not None}
        checks = [] if self.status == "queued" else self.checks  # those are of its last turn
        output_chars = (_LISTED_CHARS if listed else 3000) // max(len(checks), 1)
        confined = self.confined if self.runner == "local" else self.confined_on_worker
        return Job(
            id=self.id,
            name=self.name,
            prompt=self.prompt,
            agent=self.run.agent,
            model=self.run.model,
            access=self.access,
            status=self.status,
            review=self.review,
            repo=readable(str(self.repository.root)),
            branch=self.branch if self.has_branch else None,
            worktree=readable(str(self.worktree)) if self.has_worktree else None,
            target=self.target,
            base_commit=self.lineage.base,
            head_commit=self.lineage.head,
            summary=self._summary(listed),
            question=shortened(self.question, _LISTED_QUESTION_CHARS)
            if listed and self.question
            else self.question,
            error=self.run.error,
            exit_code=self.run.exit_code,
            cost_usd=self.cost_usd,
            cost_source="estimated" if "estimated" in sources else next(iter(sources), None),
            usage=Usage.sum(run.usage for run in self.paid_runs),
            files_changed=self.files_changed,
            insertions=self.insertions,
            deletions=self.deletions,
            checks=[
                check.model_copy(update={"output": check.output[-max(output_chars, 1) :]})
                for check in checks
            ],
            checks_passed=self.checks_passed if checks else None,
            evidence=self.current_evidence,
            scope=self.scope,
            confinement=self.back_end if confined else "none",
            warnings=list(self.current_warnings),
            answer=self._shown_answer(listed),
            verdict=self._shown_verdict(listed),
            reviews=self.reviews.job_id if self.reviews else None,
            after=self.after,
            auto_merge=self.auto_merge,
            resumes_at=self.resumes_at,
            runs=[
                Run(**{key: getattr(run, key) for key in Run.model_fields})
                for run in self.runs[-_SHOWN_RUNS:]
            ],
            last_operation_id=self.last_operation_id,
            pr_url=self.pr_url,
            commit_message=self.commit_message
            and self.commit_message[: _LISTED_CHARS if listed else None],
            created_at=self.created_at,
            finished_at=self.run.finished_at if self.settled else None,
            duration_ms=self.duration_ms,
        )

    def _shown_answer(self, listed: bool) -> Any:
        """Return the whole answer, or None if it is too long for a list. No part would fit."""
        answer = self.run.answer
        return None if listed and len(json.dumps(answer)) > _LISTED_ANSWER_CHARS else answer

    def _shown_verdict(self, listed: bool) -> Verdict | None:
        if not ((verdict := self.verdict) and listed):
            return verdict
        chars = max(_LISTED_CHARS // max(len(verdict.findings), 1), 120)
        cut = [
            each.model_copy(update={"text": shortened(each.text, chars)})
            for each in verdict.findings
        ]
        return verdict.model_copy(update={"findings": cut})

    def _summary(self, listed: bool) -> str | None:
        summary = self.run.summary
        if summary is None or listed:
            return summary and summary[:_LISTED_CHARS]
        if self.run.summary_chars > len(summary):
            return f'{summary}\n[Cut. get_job_log with part="summary" has the rest.]'
        return summary
