"""The job as callers see it. These fields are public: add to them, never change them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

Status = Literal["queued", "running", "completed", "failed", "timeout", "killed", "interrupted"]
ReviewState = Literal["pending", "empty", "merged", "applied", "published", "discarded"]
Access = Literal["read", "edit", "full"]
Strategy = Literal["squash", "merge", "apply"]
BackEndName = Literal["bubblewrap", "landlock", "seatbelt"]
CostSource = Literal["reported", "estimated"]
RunKind = Literal["first", "fix", "follow_up", "fallback"]
Decision = Literal["approve", "request_changes"]
Severity = Literal["high", "medium", "low"]
NewTests = Literal["fail_without_change", "pass_without_change", "none", "unknown"]

PAGE_BYTES = 10_000  # many clients cut a tool's result near here


class Model(BaseModel):
    # Building every validator at import would slow each command.
    model_config = ConfigDict(defer_build=True)


class Problem(Model):
    code: str
    message: str


class Usage(Model):
    """Token counts. `input_tokens` includes the cached ones."""

    input_tokens: int
    cached_input_tokens: int
    output_tokens: int

    @classmethod
    def sum(cls, usages: Iterable["Usage | None"]) -> "Usage | None":
        known = [each for each in usages if each]
        totals = {key: sum(getattr(each, key) for each in known) for key in cls.model_fields}
        return cls(**totals) if known else None


class Tally(NamedTuple):
    """The tests that a check's runner reported, with the names of the first that failed."""

    passed: int
    failed: int
    failing: list[str]


class CheckResult(Model):
    name: str
    passed: bool
    output: str
    # These are stored only in the table of check runs.
    tests: Tally | None = Field(default=None, exclude=True)
    key: str | None = Field(default=None, exclude=True)  # of its own row, if it has `paths`


class Hunk(Model):
    path: str
    start: int
    end: int


class Evidence(Model):
    """What a job's passing checks rest on. The last three fields are set by `prove`."""

    old_tests: Literal["unchanged", "passed", "failed", "unknown"] = "unknown"
    restored: list[str] = []
    failed: list[str] = []  # the first old tests that fail, or else their checks
    tests_before: int | None = None
    tests_after: int | None = None
    new_tests: NewTests | None = None
    unguarded: list[Hunk] | None = None
    untried: int | None = None


class Finding(Model):
    path: str
    line: int
    severity: Severity
    text: str


class Verdict(Model):
    """A reviewer's opinion of a job's content at `head_commit`. The worst findings come first."""

    decision: Decision
    findings: list[Finding]
    agent: str
    head_commit: str


class Run(Model):
    """A single turn of an agent on a job."""

    kind: RunKind
    agent: str
    model: str | None = None
    status: Status = "queued"
    error: Problem | None = None
    cost_usd: float | None = None
    head_commit: str | None = None


class Job(Model):
    id: str
    name: str
    prompt: str
    agent: str
    model: str | None
    access: Access
    status: Status
    review: ReviewState | None
    repo: str
    branch: str | None
    worktree: str | None
    target: str | None
    base_commit: str
    head_commit: str
    summary: str | None
    error: Problem | None
    exit_code: int | None
    cost_usd: float | None
    cost_source: CostSource | None
    usage: Usage | None
    files_changed: int
    insertions: int
    deletions: int
    checks: list[CheckResult]
    checks_passed: bool | None
    confinement: Literal[BackEndName, "none"]
    warnings: list[Problem]
    after: list[str]
    runs: list[Run]
    last_operation_id: str | None
    pr_url: str | None
    created_at: datetime
    finished_at: datetime | None
    duration_ms: int | None
    commit_message: str | None = None
    answer: Any = None
    verdict: Verdict | None = None
    reviews: str | None = None
    question: str | None = None
    auto_merge: bool = False
    resumes_at: datetime | None = None  # while it waits for a usage limit
    evidence: Evidence = Field(default_factory=Evidence)
    scope: list[str] = []
    ready: bool = False
    reasons: list[str] = []  # why it is not, in a few words each
    needs_someone: bool = False


class OneJob(Model):
    job: Job


class ManyJobs(Model):
    jobs: list[Job]


class Awaited(ManyJobs):
    pending_ids: list[str]


class JobPage(ManyJobs):
    next_cursor: str | None


class LogPage(Model):
    text: str
    next_cursor: str | None


class AgentInfo(Model):
    name: str
    available: bool
    version: str | None
    can_run_commands: bool
    problem: str | None = None


class AgentList(Model):
    agents: list[AgentInfo]
