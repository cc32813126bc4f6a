"""Starting processes that outlive us, and ending those that must not.

A supervisor imports this, so psutil loads only once there is something to end.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

_PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 36, 37
_SWEEP_SECONDS = 10
_detached: set[int] = set()


def python_command(module: str, *args: str) -> list[str]:
    # -P, and / as the directory: a user's repository may have a `sandbox/` of its own.
    return [sys.executable, "-P", "-m", module, *args]


def spawn_detached(
    module: str, *args: str, pass_fds: Sequence[int] = (), stdin: bytes = b""
) -> int:
    """Run one of our modules in a session of its own, and return its process id."""
    process = subprocess.Popen(
        python_command(module, *args),
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=pass_fds,
        start_new_session=True,
    )
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(stdin)
    _detached.add(process.pid)

    def reap() -> None:
        process.wait()
        _detached.discard(process.pid)

    threading.Thread(target=reap, daemon=True).start()
    return process.pid


@contextmanager
def spared(pid: int) -> Iterator[None]:
    """Have `end_descendants` leave this process and all below it alone, for the block."""
    _detached.add(pid)
    try:
        yield
    finally:
        _detached.discard(pid)


def adopt_orphans() -> None:
    """Keep every process below us as our descendant, even after `setsid`. Only Linux can."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def take_lowest_priority() -> None:
    """Lower the priority of this process and all that it starts. On Linux, the disk's follows."""
    os.nice(19)
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


@contextmanager
def first_to_be_killed() -> Iterator[None]:
    """Have Linux end the processes that the block starts before any other, if memory runs out."""
    with ExitStack() as restore:
        # They inherit our score. Set on a child, it would come too late for what that has forked.
        with suppress(OSError):
            score = restore.enter_context(open("/proc/self/oom_score_adj", "r+b", buffering=0))
            before = score.read()
            score.write(b"1000")
            restore.callback(score.write, before)
        yield


def adopts_orphans() -> bool:
    if sys.platform != "linux":
        return False
    import ctypes

    answer = ctypes.c_int()
    ctypes.CDLL(None).prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(answer), 0, 0, 0)
    return bool(answer.value)


def signal_group(leader: int, number: signal.Signals) -> None:
    # macOS refuses where all of the group have ended, but are not yet reaped.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def end_descendants() -> None:
    """Kill all processes below this one, except those that it detached on purpose."""
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return
    import psutil

    def find() -> list[psutil.Process]:
        below = psutil.Process().children(recursive=True)
        spared = set(_detached)
        for process in below:  # parents come first
            with suppress(psutil.Error):
                if process.ppid() in spared:
                    spared.add(process.pid)
        return [process for process in below if process.pid not in spared]

    _end_all(find)


def end_marked(variable: str, value: str) -> None:
    """Kill the processes that have this in their environment: the way to those with no parent."""
    import psutil

    ours = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}

    def find() -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid not in ours and process.environ().get(variable) == value:
                    found += [process, *process.children(recursive=True)]
        return found

    _end_all(find)


def end_orphans(folder: Path, earlier: Container[int]) -> None:
    """Kill the orphans in `folder` whose variables we can't see, except the `earlier` ones.

    macOS hides the variables of Apple's own programs, so no mark finds a detached `sh` or `sleep`.
    """
    import psutil

    def find() -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid not in earlier and process.ppid() == 1:
                    facts = process.as_dict(["cwd", "environ", "terminal"])
                    is_unknown = not (facts["environ"] or facts["terminal"])
                    if is_unknown and Path(facts["cwd"] or "").is_relative_to(folder):
                        found += [process, *process.children(recursive=True)]
        return found

    _end_all(find)


def is_open_in_git(path: "os.PathLike[str]") -> bool:
    """Return whether a git has the file open, or has open files that we may not see."""
    import psutil

    for process in psutil.process_iter(["name"]):
        try:
            files = process.open_files() if process.info["name"] == "git" else []
        except psutil.NoSuchProcess:
            continue
        except psutil.AccessDenied:
            return True
        if os.path.realpath(path) in (file.path for file in files):
            return True
    return False


def _end_all(find: "Callable[[], list[psutil.Process]]") -> None:
    import psutil

    # Again until none is found, since they may fork while we look.
    deadline = time.monotonic() + _SWEEP_SECONDS
    while (processes := find()) and time.monotonic() < deadline:
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)
        time.sleep(0.002)
        for process in processes:
            with suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)
