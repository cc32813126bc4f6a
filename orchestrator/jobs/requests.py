"""The arguments of the methods that have many. Each is declared here, and only here.

The large classes have docstrings, since `dataclass` would take long to write one at each import.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from orchestrator import arguments as arg
from orchestrator.jobs.models import Access, Strategy
from orchestrator.jobs.records import Origin


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    """The arguments that all ways to start a job share."""

    cwd: arg.Cwd = None
    scratch: Annotated[bool, Field(description="Work in an empty repository instead")] = False
    name: arg.Text | None = None
    model: arg.Word | None = None
    reasoning_effort: arg.Word | None = None
    access: Annotated[
        Access,
        Field(
            description="read: change nothing; edit: change the worktree; full: no CLI approvals"
        ),
    ] = "edit"
    base: Annotated[
        arg.Text | None,
        Field(
            description="Commit or branch to start from."
            " Default: the checkout, uncommitted work too"
        ),
    ] = None
    target: Annotated[arg.Text | None, Field(description="Branch that it will merge into")] = None
    timeout_seconds: arg.Timeout = 1800
    checks: Annotated[
        list[arg.Text] | None, Field(description="Shell commands that must pass before a merge")
    ] = None
    setup: Annotated[arg.Text | None, Field(description="Replaces the repository's")] = None
    scope: Annotated[
        list[arg.Text] | None, Field(description="Paths that it may change; gitignore syntax")
    ] = None
    fix_attempts: Annotated[
        int | None,
        Field(ge=0, le=10, description="How often faults go back. Default 0; 3 with auto_merge"),
    ] = None
    auto_merge: Annotated[bool, Field(description="Lands by itself once ready; needs a check")] = (
        False
    )
    wait_for_limit: Annotated[
        bool | None, Field(description="Wait out a usage limit. Default: auto_merge")
    ] = None
    after: Annotated[
        list[arg.Text] | None,
        Field(description="Jobs to wait for; starts from their combined result"),
    ] = None
    fallback: Annotated[
        list[arg.Text] | None,
        Field(description="Agents to try on a rate limit, outage or failed login"),
    ] = None
    max_cost_usd: Annotated[float | None, Field(gt=0, allow_inf_nan=False)] = None
    attachments: Annotated[
        list[arg.Text] | None, Field(description="Files or images to read; in no commit")
    ] = None
    answer_schema: Annotated[
        dict[str, Any] | None, Field(description="JSON Schema of the final message: job.answer")
    ] = None
    reviews: Annotated[
        arg.Text | None, Field(description="Job to review, read-only; sets its verdict")
    ] = None
    reviewer: Annotated[
        arg.Text | None, Field(description="Agent that reviews this job once checks pass")
    ] = None
    runner: Literal["local", "cluster"] = "local"


_Agent = Annotated[
    arg.Text | None, Field(description="From list_agents, or agent:model; shell runs the prompt")
]
_WaitSeconds = Annotated[
    float,
    Field(ge=0, allow_inf_nan=False, description="Up to 45 is safe; then you get its diff too"),
]
_TASK = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "prompt": {"type": "string"},
        "agent": {"type": "string"},
        "after": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["name", "prompt"],
    "additionalProperties": True,
}


@dataclass(frozen=True)
class StartJob(StartOptions):
    """The arguments of `start_job`, or one task of a plan."""

    prompt: arg.Prompt
    _: KW_ONLY
    agent: _Agent = None
    wait_seconds: _WaitSeconds = 0

    def as_request(self, *, is_task: bool = False) -> "StartRequest":
        options = {name: getattr(self, name) for name in StartOptions.__dataclass_fields__}
        return StartRequest(self.prompt, [self.agent], is_task=is_task, **options)


@dataclass(frozen=True)
class StartJobs(StartOptions):
    """The arguments of `start_jobs`."""

    tasks: Annotated[list[Annotated[dict[str, Any], WithJsonSchema(_TASK)]], Field(min_length=1)]
    _: KW_ONLY
    agent: _Agent = None
    wait_seconds: _WaitSeconds = 0


@dataclass(frozen=True)
class StartAttempts(StartOptions):
    """The arguments of `start_attempts`."""

    prompt: arg.Prompt
    agents: Annotated[
        list[arg.Text], Field(min_length=1, description="One job each: agent or agent:model")
    ]


@dataclass(frozen=True)
class StartRequest(StartOptions):
    """What any front end asks to have started."""

    prompt: str
    agents: list[str | None]  # one job each; None is the default agent
    attempts: bool = False
    is_task: bool = False  # of a plan, whose other tasks may name it in `after`
    # For the compatibility tools.
    origin: Origin = field(default_factory=Origin)
    exact_name: str | None = None  # used as it is, with "{id}" filled in
    skip_untrusted: bool = False  # warn of untrusted commands instead of refusing
    takes_slash_commands: bool = False
    plain_output_limit: int | None = None  # on what the CLI would print without its JSON stream


AcceptCode = Literal["LIKELY_SECRET", "OUT_OF_SCOPE", "SUBMODULE_CHANGED"]
Accept = Annotated[list[AcceptCode] | None, Field(description="Refusals that the user accepts")]


@dataclass(frozen=True, kw_only=True)
class PublishRequest:
    remote: arg.Text | None = None
    draft: bool = False
    title: arg.Text | None = None
    branch: Annotated[arg.Text | None, Field(description="Its name on the remote")] = None
    squash: bool | None = None  # this, `remote` and `branch` default to the last used
    skip_checks: bool = False
    accept: Accept = None


@dataclass(frozen=True)
class PublishJob(PublishRequest):
    job_id: arg.JobId


@dataclass(frozen=True, kw_only=True)
class MergeRequest:
    strategy: Annotated[
        Strategy,
        Field(description="squash: one commit; merge: keeps its commits; apply: uncommitted"),
    ] = "squash"
    into: Annotated[arg.Text | None, Field(description="Branch, made if missing")] = None
    message: arg.Text | None = None
    paths: arg.Paths = None
    expected_head: Annotated[
        arg.Text | None, Field(description="The head_commit that you reviewed")
    ] = None
    skip_checks: bool = False
    allow_incomplete: Annotated[bool, Field(description="Merge a failed or stopped job")] = False
    keep: Annotated[bool, Field(description="Keep its worktree and branch")] = False
    discard_other_attempts: bool = False
    dry_run: bool = False
    accept: Accept = None


@dataclass(frozen=True)
class MergeJob(MergeRequest):
    job_id: arg.JobId
