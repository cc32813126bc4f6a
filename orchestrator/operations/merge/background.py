"""A merge whose checks must run first. Run as a module, this is the process that does both."""

import json
import os
import sys
import zlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from orchestrator.execution.checks import equivalents
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.requests import MergeRequest
from orchestrator.jobs.verdict import record_results
from orchestrator.operations.merge.loop import Unchecked, merge
from orchestrator.operations.target_move import repository_lock_name
from orchestrator.review.proposal import checks_failed
from orchestrator.trials.background import Background, Outcome
from orchestrator.trials.fresh_checkout import check_commit, store_verdict
from sandbox.overlay.lineage import with_overlay


def _check_and_merge(work: Background, request: MergeRequest, outcome: Outcome) -> None:
    context, turns = work.context, set[str]()
    landed_with: list[CheckResult] = []

    def check(unchecked: Unchecked) -> bool:
        proposal, tree, parent = unchecked
        job, branch = proposal.job, proposal.target.branch
        # One at a time for each target, or each landing would send the others back to their checks.
        name = f"{repository_lock_name(job.repository)}-checks-{zlib.crc32(os.fsencode(branch))}"
        if name not in turns:
            turns.add(name)
            if held.enter_context(work.turn(name)):
                return False  # the target has probably moved meanwhile
        work.log(f"\n[Checking what would land on {branch}, on a fresh checkout.]\n")
        commit = job.repository.commit(tree, [parent] if parent else [], "To check")
        results, is_own_code = check_commit(work, job, commit)
        passed = all(result.passed for result in results)
        [on_disk] = job.repository.trees(with_overlay(job.repository, job.lineage))
        is_own_tree = tree in equivalents(job, on_disk)
        if is_own_tree:
            record_results(job, results)
        store_verdict(context, job, [tree], counts=passed and is_own_code)
        if not passed:
            outcome["failed_tree"], outcome["commands"] = tree, job.commands_digest
            raise checks_failed(job, results, None if is_own_tree else branch)
        landed_with[:] = results
        return True

    with ExitStack() as held:
        result = merge(context, work.job_id, request, check, work.raise_if_stopped)
    if landed_with and result.job.review in ("merged", "applied"):
        with context.store.edit(work.job_id) as job:
            record_results(job, landed_with)
        result.job = job.public()
    outcome |= {
        "result": result.model_dump(mode="json"),
        "runs": len(context.store.get(work.job_id).runs),
    }


if __name__ == "__main__":
    _order = json.load(sys.stdin)
    _work = Background(Context.at(Home(Path(sys.argv[1]))), sys.argv[2], "merge", _order["request"])
    _request = replace(MergeRequest(**_order["request"]), expected_head=_order["head"])
    _work.serve(lambda outcome: _check_and_merge(_work, _request, outcome))
