"""Jobs on top of one another on one target, as they would land together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.jobs.check_runs import find_run, own_commit, run_key
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.own_change import Work
from orchestrator.jobs.records import CheckoutSpec, JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.jobs.store import Store
from orchestrator.review.proposal import Proposal, propose
from orchestrator.review.refusals import checks_failed
from orchestrator.review.target import Target, find_target, users_checkout
from orchestrator.review.users_commits import message_to_land
from sandbox.git.hooks import COMMIT_EVENTS, Hooks, find_hooks

Requests = Mapping[str, MergeRequest]  # by job id; they differ only in `expected_head`


@dataclass(frozen=True)
class Stack:
    """Jobs' proposals, the lowest first. The `works` that can't join them are `refused`."""

    works: Mapping[str, Work]
    requests: Requests
    proposals: list[Proposal]
    refused: dict[str, SidebranchError]

    @property
    def top(self) -> Proposal:
        return self.proposals[-1]

    @property
    def target(self) -> Target:
        return self.proposals[0].target

    @property
    def jobs(self) -> list[JobRecord]:
        return [proposal.job for proposal in self.proposals]

    @property
    def request(self) -> MergeRequest:
        return self.requests[self.top.job.id]

    def lowest(self, count: int) -> "Stack":
        return replace(self, proposals=self.proposals[:count])

    @cached_property
    def checks(self) -> dict[str, str]:
        """Return the checks of all its jobs by name, without repeating another job's command."""
        checks: dict[str, str] = {}
        for job in self.jobs:
            for name, command in job.check_commands.items():
                if command not in checks.values() or job is self.jobs[0]:
                    checks[f"{name} of {job.id}" if name in checks else name] = command
        return checks

    @cached_property
    def tree(self) -> str:
        """Return the tree that must pass the checks."""
        if self.request.strategy != "apply":
            return self.top.tree
        # Nothing is committed, so that is the job beside the work that it started from.
        job, repository = self.top.job, self.top.job.repository
        head = repository.commit(self.top.change.after, [job.lineage.base], "To check")
        return repository.trees(own_commit(job, head))[0]

    @cached_property
    def spec(self) -> CheckoutSpec:
        """Return the checkout for the checks: the newest job's, confined if any job is."""
        newest = max(self.jobs, key=lambda job: job.created_at)
        network = newest.network or next((job.network for job in self.jobs if job.network), None)
        confined = any(job.confined for job in self.jobs)
        return newest.model_copy(update={"confined": confined, "network": network})

    @cached_property
    def key(self) -> str:
        return run_key(self.spec, self.tree, self.checks)

    @property
    def needs_checks(self) -> bool:
        return bool(self.checks) and not self.request.skip_checks

    @cached_property
    def hooks(self) -> Hooks | None:
        """Return the target's hooks, if the stack's commits would meet any."""
        if not self.proposals or self.request.strategy == "apply":
            return None
        hooks = find_hooks(users_checkout(self.top.job, self.target.checkout), self.target.tree)
        return hooks if hooks.commands.keys() & COMMIT_EVENTS else None

    def hooks_key(self, context: Context, proposal: Proposal) -> str:
        """Return the key of the hooks' run for one commit. A pass stores messages as results."""
        job, target, request = proposal.job, proposal.target, self.request
        commit = (
            job.lineage.head,
            request.strategy,
            message_to_land(context, job, request.message),
        )
        facts = (self._hooks_digest, target.branch, target.start, target.tree, *commit)
        return run_key(job, proposal.tree, {"hooks": repr(facts)})

    @cached_property
    def _hooks_digest(self) -> str:
        return self.hooks.digest() if self.hooks else ""

    def hook_results(self, context: Context, proposal: Proposal) -> list[CheckResult]:
        repository = proposal.job.repository
        return (
            find_run(context.store, repository, self.hooks_key(context, proposal))
            if self.hooks
            else []
        )

    def hooked_messages(self, context: Context) -> dict[str, dict[str, str]]:
        """Return what the hooks made of each message of the jobs that passed them, by job id.

        The message of the commit that lands is under "".
        """
        runs = {each.job.id: self.hook_results(context, each) for each in self.proposals}
        return {
            job_id: {each.name: each.output for each in results}
            for job_id, results in runs.items()
            if results and all(each.passed for each in results)
        }

    def results(self, store: Store) -> list[CheckResult]:
        return find_run(store, self.spec.repository, self.key) if self.checks else []

    def passing_results(self, store: Store) -> list[CheckResult]:
        """Return the results of its checks if they have passed, and else an empty list."""
        results = self.results(store)
        return results if all(each.passed for each in results) else []


def build_stack(
    context: Context, works: Mapping[str, Work], requests: Requests, order: Iterable[str]
) -> Stack:
    stack = Stack(works, requests, [], {})
    for job_id in order:
        work, request = works[job_id], requests[job_id]
        try:
            with with_error_codes():
                target = find_target(context, work.job, request)  # which may refuse this job
                if stack.proposals:
                    target = stack.top.target.with_job(stack.top.job, stack.top.tree)
                proposal = propose(context, work, target, request)
            if proposal.refusals:
                raise proposal.refusals[0]
            stack.proposals.append(proposal)
        except SidebranchError as error:
            stack.refused[job_id] = error
    return stack


def refusal_of(stack: Stack, failures: list[CheckResult]) -> SidebranchError:
    """Return the refusal of the stack's top job."""
    job = stack.top.job
    is_own_tree = len(stack.jobs) == 1 and [stack.tree] == job.repository.trees(own_commit(job))
    return checks_failed(job, failures, None if is_own_tree else stack.top.target)
