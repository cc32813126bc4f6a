"""One merge whose checks must run first. Run as a module, this is the process that does both."""

import json
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations.merge.checks import StackChecks, refusal_of
from orchestrator.operations.merge.loop import Sorted, merge, only_result
from orchestrator.review.stack import Stack
from orchestrator.tasks.background import Background, Outcome


@dataclass
class _Checker:
    work: Background
    checks: StackChecks
    outcome: Outcome

    def sort_out(self, stack: Stack) -> Sorted:
        job = stack.top.job
        if not self.checks.had_to_wait(stack) and (failures := self.checks.failures(stack)):
            self.outcome |= {"failed_tree": stack.tree, "commands": job.commands_digest}
            raise refusal_of(stack, failures)
        return Sorted([job.id], {}, self.checks.passed)

    def before_landing(self, stack: Stack) -> None:
        self.work.raise_if_stopped()


def _check_and_merge(work: Background, request: MergeRequest, outcome: Outcome) -> None:
    with ExitStack() as turns:
        checks = StackChecks(work, turns)
        outcomes = merge(work.context, {work.job_id: request}, _Checker(work, checks, outcome))
    checks.record_on_landed(outcomes)
    outcome |= {
        "result": only_result(outcomes).model_dump(mode="json"),
        "runs": len(work.context.store.get(work.job_id).runs),
    }


if __name__ == "__main__":
    _order = json.load(sys.stdin)
    _work = Background(Context.at(Home(Path(sys.argv[1]))), sys.argv[2], "merge", _order["request"])
    _request = replace(MergeRequest(**_order["request"]), expected_head=_order["head"])
    _work.serve(lambda outcome: _check_and_merge(_work, _request, outcome))
