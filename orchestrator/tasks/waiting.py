"""Waiting for jobs, at no cost while nothing happens."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.limits import check_timeout
from orchestrator.review.results import AwaitedReviews
from sandbox.git.repository import find_repository
from sandbox.system.paths import stamp

_TIMER_MS = 1000


class Watcher:
    """The watch on the signal folder that a process's waiters share, as inotify watches are scarce.

    `on_timer` runs on the same thread about once a second, to notice jobs that died unannounced.
    """

    def __init__(self, home: Home, on_timer: Callable[[], object]) -> None:
        self._home = home
        self._on_timer = on_timer
        self._guard = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []
        self._running: tuple[threading.Thread, threading.Event] | None = None

    @contextmanager
    def subscribe(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback`, on the watcher's thread, whenever any job may have changed."""
        with self._guard:
            self._callbacks.append(callback)
            if self._running is None:
                stop = threading.Event()
                thread = threading.Thread(target=self._watch, args=(stop,), daemon=True)
                self._running = thread, stop
                thread.start()
        try:
            yield
        finally:
            with self._guard:
                self._callbacks.remove(callback)
                ended = None if self._callbacks else self._running
                if ended:
                    self._running = None
            if ended:
                ended[1].set()
                ended[0].join(1)  # native code must not outlive the interpreter

    def _watch(self, stop: threading.Event) -> None:
        import watchfiles

        # A change made before the watch begins would be missed, so make one after.
        nudge = threading.Timer(0.02, self._notify)
        nudge.daemon = True
        nudge.start()
        timer_due = time.monotonic()
        seen: object = ()
        with suppress(OSError, RuntimeError):
            for changes in watchfiles.watch(
                self._home.folder("signals"),
                watch_filter=None,
                step=10,
                debounce=20,
                stop_event=stop,
                rust_timeout=_TIMER_MS,
                yield_on_timeout=True,
                recursive=False,
                raise_interrupt=False,
                force_polling=False,  # its own polling, the default on WSL, sees whole seconds
            ):
                # No event tells of what another machine writes over NFS.
                before, seen = seen, stamp(self._home.folder("signals") / "changed")
                if changes or seen != before:
                    self._notify()
                if time.monotonic() >= timer_due:
                    timer_due = time.monotonic() + _TIMER_MS / 2000
                    self._tick()
        while not stop.wait(_TIMER_MS / 4000):  # the system has no watch left to give
            self._tick()
            self._notify()

    def _notify(self) -> None:
        for callback in list(self._callbacks):
            with suppress(RuntimeError):  # its event loop has closed
                callback()

    def _tick(self) -> None:
        with suppress(Exception):  # the waiter's own next call reports it
            self._on_timer()


class Wait:
    """A call of `await_jobs`, in parts that an asynchronous front end can drive too."""

    def __init__(
        self, context: Context, job_ids: Sequence[str] | None, until: str, timeout_seconds: float
    ) -> None:
        check_timeout(timeout_seconds)
        self._context, self._store = context, context.store
        self._until_any = until == "any"
        self._deadline = time.monotonic() + timeout_seconds
        if job_ids is None:
            self.job_ids = _unseen_here(context)
        elif len(job_ids) > 1000:
            raise SidebranchError("LIMIT_EXCEEDED", "Wait for at most 1000 jobs in one call.")
        else:
            self.job_ids = list(dict.fromkeys(context.job(each).id for each in job_ids))

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def is_over(self) -> bool:
        pending = set(self._store.unsettled_ids()).intersection(self.job_ids)
        one_settled = len(pending) < len(self.job_ids)
        return not pending or (self._until_any and one_settled) or not self.seconds_left

    def result(self, *, with_review: bool = False) -> AwaitedReviews:
        from orchestrator.review.compare import briefs_of
        from orchestrator.review.inspection import read_work
        from orchestrator.review.triage import Triage

        triage, landing = Triage(self._context), self._store.unsettled_ids()
        triage.read(self.job_ids, read_work if with_review else None)
        jobs = [triage.job(each, listed=len(self.job_ids) > 1) for each in self.job_ids]
        self._store.mark_seen(triage.assessment(each).work.job for each in self.job_ids)
        settled = [job.id for job in jobs if job.review]
        return AwaitedReviews(
            jobs=jobs,
            pending_ids=[
                job.id for job in jobs if not job.review or (job.auto_merge and job.id in landing)
            ],
            reviews=briefs_of(triage, settled) if with_review else None,
        )

    def block(self, watcher: Watcher) -> None:
        if not self.is_over():
            changed = threading.Event()
            with watcher.subscribe(changed.set):
                while not self.is_over():
                    changed.wait(self.seconds_left)
                    changed.clear()


def _unseen_here(context: Context) -> list[str]:
    """Return the ids of this repository's unsettled or unseen jobs, or else of the scratch jobs."""
    repository = find_repository(context.directory)
    jobs = context.store.find(
        common_dir=repository.common_dir if repository else context.home.scratch,
        only_open=True,
    )
    unsettled = context.store.unsettled_ids()
    return [
        job.id for job in reversed(jobs) if job.unseen or not job.settled or job.id in unsettled
    ]
