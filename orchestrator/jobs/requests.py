"""The arguments of the two methods that have many, once they are validated."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.jobs.models import Access, Strategy
from orchestrator.jobs.records import Origin


@dataclass(frozen=True)
class StartRequest:
    prompt: str
    agents: Sequence[str | None]  # one job each; None is the default agent
    attempts: bool = False
    cwd: str | None = None
    scratch: bool = False
    name: str | None = None
    model: str | None = None
    reasoning_effort: str | None = None
    access: Access = "edit"
    base: str | None = None
    target: str | None = None
    timeout_seconds: float = 1800
    checks: Sequence[str] = ()
    fix_attempts: int = 0
    after: Sequence[str] = ()
    fallback: Sequence[str] = ()
    max_cost_usd: float | None = None
    runner: Literal["local", "cluster"] = "local"

    # For the compatibility tools.
    origin: Origin = field(default_factory=Origin)
    exact_name: str | None = None  # used as it is, with "{id}" filled in
    skip_untrusted: bool = False  # warn of untrusted commands instead of refusing
    plain_output_limit: int | None = None  # on what the CLI would print without its JSON stream


@dataclass(frozen=True)
class MergeRequest:
    strategy: Strategy = "squash"
    into: str | None = None
    message: str | None = None
    paths: Sequence[str] | None = None
    expected_head: str | None = None
    skip_checks: bool = False
    allow_incomplete: bool = False
    keep: bool = False
    discard_other_attempts: bool = False
    dry_run: bool = False
