"""Work on a settled job that may outlast its caller: a merge that must be checked, or a check.

Its process holds a lock for as long as it lives, and leaves its outcome in the job's folder. The
same request from any process finds both. A file beside the lock calls it off.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import NextStep, SidebranchError, named_failures, unforeseen
from orchestrator.jobs.activity import append_activity
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home, write_private
from orchestrator.jobs.records import now
from orchestrator.runs.run_context import Stop, Stopped, Unattended, killed
from sandbox.system.locks import acquire, is_held, locked, try_acquire
from sandbox.system.process import spawn_detached

PATIENCE_SECONDS = 45.0  # clients give up on a call after 60
_FRESH_SECONDS = 300
Outcome = dict[str, Any]


class Trial(Unattended):
    """The events of such work: it writes to the job's log, and a kill calls it off."""

    def __init__(self, context: Context, job_id: str, lock: Path) -> None:
        self.context, self.job_id, self.lock = context, job_id, lock

    def stop(self) -> Stop | None:
        return killed("SIGTERM") if self.lock.with_suffix(".stop").exists() else None

    def log(self, text: str) -> None:
        append_activity(self.context.home.job_files(self.job_id).activity, text)

    def raise_if_stopped(self) -> None:
        if stop := self.stop():
            raise Stopped(stop)

    @contextmanager
    def turn(self, name: str) -> Iterator[bool]:
        """Hold a lock, for which a kill need not wait. Yields whether another had it."""
        has_waited = False
        while (lock := try_acquire(self.context.home.job_lock(name))) is None:
            if not has_waited:
                self.log("[Waiting for other checks to end.]\n")
            has_waited = True
            self.raise_if_stopped()
            time.sleep(0.05)
        with open(lock, "rb"):
            yield has_waited


class Background(Trial):
    def __init__(
        self,
        context: Context,
        job_id: str,
        kind: str,
        request: dict[str, Any],
        folder: Path | None = None,
    ) -> None:
        key = hashlib.sha256(json.dumps(request).encode()).hexdigest()[:16]
        folder = folder or context.home.job_files(job_id).root
        super().__init__(context, job_id, folder / f"{kind}-{key}.lock")
        self._kind, self._request = kind, request
        self._outcome, self._told = self.lock.with_suffix(".json"), self.lock.with_suffix(".told")
        self._awaited = self.lock.with_suffix(".awaited")
        self._deadline = time.monotonic() + PATIENCE_SECONDS

    @classmethod
    def of_queue(cls, context: Context, requests: dict[str, Any]) -> "Background":
        """Its files are in no job's folder, since any job may leave the queue."""
        return cls(context, next(iter(requests)), "queue", requests, context.home.folder("queues"))

    def lock_of(self, job_id: str) -> Path:
        """The one that shows a kill of this job that the work runs."""
        return self.context.home.folder("data", job_id) / self.lock.name

    def is_running(self) -> bool:
        return is_held(self.lock)

    def start(self, module: str, for_jobs: Sequence[str] = (), **order: object) -> None:
        """The process also inherits the `lock_of` each of `for_jobs`."""
        context = self.context
        with locked(context.home.job_lock(self.job_id)), ExitStack() as held:

            def take(lock: Path) -> int:
                lock.with_suffix(".stop").unlink(missing_ok=True)
                return held.enter_context(open(acquire(lock), "rb")).fileno()

            if self.is_running():
                return
            for path in (self._outcome, self._told, self._awaited):
                path.unlink(missing_ok=True)
            for job_id in for_jobs or [self.job_id]:
                context.home.folder("data", job_id)
                with context.store.edit(job_id) as job:
                    job.touched_at = now()
            locks = {job_id: take(self.lock_of(job_id)) for job_id in for_jobs}
            spawn_detached(
                module,
                str(context.home.root),
                self.job_id,
                pass_fds=[take(self.lock), *locks.values()],
                stdin=json.dumps({"request": self._request, "locks": locks, **order}).encode(),
            )

    def ends_in_time(self) -> bool:
        while self.is_running():
            if time.monotonic() > self._deadline:
                self._awaited.touch(0o600)
                return False
            time.sleep(0.02)
        return True

    def is_awaited(self) -> bool:
        """Whether a caller who was told to call again is likely to be doing that now."""
        with suppress(FileNotFoundError):
            return (
                self._awaited.exists()
                and time.time() - self._outcome.stat().st_mtime < _FRESH_SECONDS
            )
        return False

    def outcome(self, *, also_told: bool = False) -> Outcome:
        for path in (self._outcome, *([self._told] if also_told else [])):
            with suppress(FileNotFoundError):
                return dict(json.loads(path.read_bytes()))
        return {}

    def tell(self, outcome: Outcome) -> Any:
        """A later call starts afresh; only those that waited along with this one get it too."""
        with suppress(FileNotFoundError):
            self._outcome.replace(self._told)
        return result_of(outcome)

    def serve(self, work: Callable[[Outcome], object]) -> None:
        """In the detached process. `work` fills in the outcome."""
        outcome = outcome_of(work, called_off(self._kind, self.job_id))
        if message := outcome.get("error", {}).get("message"):
            self.log(f"[{message}]\n")
        draft = self._outcome.with_suffix(".draft")
        write_private(draft, json.dumps(outcome))
        draft.replace(self._outcome)


def forget_queues(home: Home, is_chosen: Callable[[Path], bool]) -> None:
    """Delete these files of the queues that have ended."""
    for path in home.root.glob("queues/*"):
        with suppress(FileNotFoundError):
            if not is_held(path.with_suffix(".lock")) and is_chosen(path):
                path.unlink()


def called_off(kind: str, job_id: str) -> SidebranchError:
    cause = f"The {kind} of job {job_id} was called off."
    return SidebranchError("INTERRUPTED", cause, NextStep("The job is as it was."))


def outcome_of(work: Callable[[Outcome], object], if_stopped: SidebranchError) -> Outcome:
    """As JSON, for another process."""
    outcome: Outcome = {}
    try:
        with named_failures():
            work(outcome)
        return outcome
    except Stopped:
        error = if_stopped
    except SidebranchError as refusal:
        error = refusal
    except Exception as fault:
        error = unforeseen(fault)
    return outcome | as_outcome(error)


def as_outcome(error: SidebranchError) -> Outcome:
    fields = {"code": error.code, "message": error.cause, **error.details}
    return {"error": fields, "step": error.step and error.step.template}


def result_of(outcome: Outcome) -> Any:
    if "error" in outcome:
        step = outcome.get("step")
        raise SidebranchError(**outcome["error"], step=NextStep(step) if step else None)
    return outcome.get("result")
