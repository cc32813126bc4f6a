"""The process that checks and lands a queue of jobs. A kill takes only its own job out."""

import json
import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import SidebranchError, named_failures
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations.merge.checks import StackChecks
from orchestrator.operations.merge.intent import other_attempts
from orchestrator.operations.merge.loop import Outcomes, Sorted, merge
from orchestrator.operations.merge.queue_call import as_json
from orchestrator.operations.merge.search import sort_out
from orchestrator.review.stack import Requests, Stack
from orchestrator.runs.run_context import Stop, Stopped, killed
from orchestrator.tasks.background import Background, Outcome, Trial, called_off


class _Members(Trial):
    """The jobs that are still to be decided, each with the lock that shows it to a kill."""

    def __init__(self, work: Background, locks: dict[str, int]) -> None:
        super().__init__(work.context, work.job_id, work.lock)
        self._work, self._locks = work, locks

    def called_off(self) -> list[str]:
        return [
            each for each in self._locks if self._work.lock_of(each).with_suffix(".stop").exists()
        ]

    def stop(self) -> Stop | None:
        return killed("SIGTERM") if self.called_off() else None

    def release(self, *job_ids: str) -> None:
        for job_id in self._locks.keys() & job_ids:
            os.close(self._locks.pop(job_id))


@dataclass
class _Checker:
    members: _Members
    checks: StackChecks

    def sort_out(self, stack: Stack) -> Sorted:
        if self.checks.had_to_wait(stack):
            return Sorted(list(stack.works), {}, self.checks.passed)
        return sort_out(self.members.context, self.checks, stack)

    def before_landing(self, stack: Stack) -> None:
        self.members.raise_if_stopped()
        if stack.request.discard_other_attempts:  # which would wait for our own lock on them
            for job in stack.jobs:
                self.members.release(
                    *(each.id for each in other_attempts(self.members.context, job))
                )


def _merge_stack(members: _Members, requests: Requests, outcomes: Outcomes) -> None:
    with ExitStack() as turns:
        checker = _Checker(members, StackChecks(members, turns))
        while rest := {each: requests[each] for each in requests if each not in outcomes}:
            try:
                with named_failures():
                    members.raise_if_stopped()
                    outcomes |= merge(members.context, rest, checker)
            except SidebranchError as error:
                outcomes |= dict.fromkeys(rest, error)
            except Stopped:
                for job_id in members.called_off():
                    outcomes[job_id] = called_off("merge", job_id)
                    members.release(job_id)
    checker.checks.record_on_landed(outcomes)
    members.release(*requests)


def _merge_all(work: Background, order: dict[str, Any], outcome: Outcome) -> None:
    members, outcomes = _Members(work, order["locks"]), Outcomes()
    for stack in order["stacks"]:
        requests = {each: MergeRequest(**order["request"][each]) for each in stack}
        for job_id in requests.keys() & order["heads"]:  # so that only what was asked for lands
            requests[job_id] = replace(requests[job_id], expected_head=order["heads"][job_id])
        _merge_stack(members, requests, outcomes)
    outcome["result"] = order["done"] | as_json(work.context, outcomes)


if __name__ == "__main__":
    _order = json.load(sys.stdin)
    _work = Background.of_queue(Context.at(Home(Path(sys.argv[1]))), _order["request"])
    _work.serve(lambda outcome: _merge_all(_work, _order, outcome))
