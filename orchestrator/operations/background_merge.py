"""A merge whose checks must run first, in a detached process: run as a module, this is that one.

The process holds a lock for as long as it lives, and leaves its outcome in the job's folder.
The same request from any process finds both.
"""

import hashlib
import json
import os
import sys
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import NextStep, SidebranchError, named_failures
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home, write_private
from orchestrator.jobs.records import now
from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations.merge import Unchecked, merge
from orchestrator.operations.recovery import recover
from orchestrator.operations.target_move import repository_lock_name
from orchestrator.review.results import Merged
from sandbox.system.locks import acquire, is_held, locked
from sandbox.system.process import spawn_detached


class BackgroundMerge:
    def __init__(self, context: Context, job_id: str, request: MergeRequest) -> None:
        self._context, self._job_id, self._request = context, job_id, request
        key = hashlib.sha256(json.dumps(asdict(request)).encode()).hexdigest()[:16]
        folder = context.home.job_files(job_id).root
        self._lock, self._outcome = folder / f"merge-{key}.lock", folder / f"merge-{key}.json"
        self._told = folder / f"merge-{key}.told"

    def is_running(self) -> bool:
        return is_held(self._lock)

    def start(self, head: str) -> None:
        """It merges the job only as it is at `head`."""
        context = self._context
        context.home.folder("data", self._job_id)
        with locked(context.home.job_lock(self._job_id)):
            if self.is_running():
                return
            self._outcome.unlink(missing_ok=True)
            self._told.unlink(missing_ok=True)
            with context.store.edit(self._job_id) as job:
                job.touched_at = now()
            order = {"request": asdict(self._request), "head": head}
            lock = acquire(self._lock)
            try:
                spawn_detached(
                    "orchestrator.operations.background_merge",
                    str(context.home.root),
                    self._job_id,
                    pass_fds=[lock],
                    stdin=json.dumps(order).encode(),
                )
            finally:
                os.close(lock)

    def _read(self, *, also_told: bool = False) -> dict[str, Any]:
        for path in (self._outcome, *([self._told] if also_told else [])):
            try:
                outcome: dict[str, Any] = json.loads(path.read_bytes())
            except FileNotFoundError:
                continue
            return outcome
        return {}

    def _tell(self, outcome: dict[str, Any]) -> Merged:
        """A later call starts afresh; only those that waited along with this one get it too."""
        with suppress(FileNotFoundError):
            self._outcome.replace(self._told)
        if "error" in outcome:
            step = outcome.get("step")
            raise SidebranchError(**outcome["error"], step=NextStep(step) if step else None)
        return Merged.model_validate(outcome["result"])

    def take_success(self) -> Merged | None:
        """The result of a merge that landed after its caller had left, if nothing came since."""
        outcome = self._read()
        if result := outcome.get("result"):
            job = self._context.store.get(self._job_id)
            is_latest = job.last_operation_id and result["operation_id"] == job.last_operation_id
            if is_latest and outcome["runs"] == len(job.runs):
                return self._tell(outcome)
        return None

    def raise_failure_on(self, tree: str) -> None:
        """Report checks that failed on this very tree after their caller had left."""
        outcome = self._read()
        if outcome.get("failed_tree") == tree:
            self._tell(outcome)

    def take_outcome(self) -> Merged:
        if outcome := self._read(also_told=True):
            return self._tell(outcome)
        recover(self._context)
        raise SidebranchError(
            "CHECKS_FAILED",
            f"The process that checked and merged job {self._job_id} was killed.",
            NextStep("If {review} shows that it did not land, merge again."),
        )

    def run(self, head: str) -> None:
        from orchestrator.trials.fresh_checkout import check_merge

        context, request = self._context, replace(self._request, expected_head=head)
        outcome: dict[str, Any] = {}

        def check(unchecked: Unchecked) -> None:
            if failure := check_merge(context, unchecked):
                outcome["failed_tree"] = unchecked.tree
                raise failure

        try:
            with named_failures():
                name = repository_lock_name(context.store.get(self._job_id).repository)
                # One at a time, or each landing would send all the others back to their checks.
                with locked(context.home.job_lock(f"{name}-checks")):
                    result = merge(context, self._job_id, request, check)
                runs = len(context.store.get(self._job_id).runs)
            outcome |= {"result": result.model_dump(mode="json"), "runs": runs}
        except SidebranchError as error:
            outcome["error"] = {"code": error.code, "message": error.cause, **error.details}
            outcome["step"] = error.step and error.step.template
        draft = self._outcome.with_suffix(".draft")
        write_private(draft, json.dumps(outcome))
        draft.replace(self._outcome)


if __name__ == "__main__":
    _order = json.load(sys.stdin)
    _context = Context.at(Home(Path(sys.argv[1])))
    BackgroundMerge(_context, sys.argv[2], MergeRequest(**_order["request"])).run(_order["head"])
