"""Starts sidebranch's processes as forks of one that has done the imports. Linux only.

Imports are most of the cost of a job or a server, and so of the suite. A fork is still a process of
its own, with the arguments, environment, folder, session and descriptors that `Popen` was given.
The product has no part in this. Tests marked `cold`, and a long run, start every process anew, and
only there does a process lower its priority.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import os
import pickle
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SIDEBRANCH = str(Path(sys.executable).with_name("sidebranch"))
MODULE_COMMAND = [sys.executable, "-P", "-m"]
LOCALE = {"LANG": "C.UTF-8"}
ROOM = {"argv": 2_000, "env": 16_000}  # bytes that a fork can show as its own in /proc
PR_SET_CHILD_SUBREAPER = 36

_start_anew = subprocess._fork_exec


class Launch(NamedTuple):
    argv: list
    env: dict
    cwd: str
    descriptors: dict  # its number in the new process: its number here
    started: int  # `Popen` returns when this descriptor closes
    is_detached: bool

    @classmethod
    def of(cls, argv, _programs, _close, kept, cwd, env, *rest):
        """From the arguments of `subprocess._fork_exec`. None if a fork would not be the same."""
        stdin, _, _, stdout, _, stderr, _, started, _, is_detached = rest[:10]
        before_exec = rest[15]
        argv = [os.fsdecode(word) for word in argv]
        if before_exec or not (argv[0] == SIDEBRANCH or argv[:3] == MODULE_COMMAND):
            return None
        env = dict(os.environ if env is None else (os.fsdecode(each).split("=", 1) for each in env))
        read_at_start = {name for name in env if name.startswith(("PYTHON", "LANG", "LC_"))}
        if {name: env[name] for name in read_at_start} != LOCALE:
            return None
        streams = {n: n if own < 0 else own for n, own in enumerate((stdin, stdout, stderr))}
        descriptors = streams | {each: each for each in kept}
        launch = cls(argv, env, os.path.abspath(cwd or "."), descriptors, started, is_detached)
        fits = all(len(text) < ROOM[part] for part, text in launch.as_in_proc().items())
        return launch if fits else None

    def as_in_proc(self):
        parts = {"argv": self.argv, "env": map("=".join, self.env.items())}
        return {part: os.fsencode("\0".join(words) + "\0") for part, words in parts.items()}


def _forking_with(fork):
    def fork_exec(*arguments):
        launch = Launch.of(*arguments)
        return (launch and fork(launch)) or _start_anew(*arguments)

    return fork_exec


class Template:
    """The process that is forked. It starts when first needed, and ends once nobody can ask it."""

    def __init__(self):
        self._lock = threading.Lock()
        self._channel = None

    @contextmanager
    def in_use(self):
        subprocess._fork_exec = _forking_with(self._fork_as_our_child)
        try:
            yield
        finally:
            subprocess._fork_exec = _start_anew

    def _start(self):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, " " * ROOM["argv"]],
                cwd="/",
                env={**LOCALE, "PATH": os.defpath, "ROOM": " " * ROOM["env"]},
                stdin=theirs,
                stdout=subprocess.DEVNULL,
            )

    def _fork_as_our_child(self, launch):
        """The template orphans the fork and we adopt it, so `Popen` can wait for it as usual."""
        prctl = ctypes.CDLL(None).prctl
        with self._lock:
            if self._channel is None:
                self._start()
            prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            try:
                return _ask(self._channel, launch)
            finally:
                prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _ask(channel, launch):
    """Has the template fork, and returns the process id."""
    answer, theirs = os.pipe()
    with open(answer, "rb") as reply:
        with open(theirs, "wb"):
            descriptors = [theirs, channel.fileno(), *launch.descriptors.values()]
            socket.send_fds(channel, [pickle.dumps(tuple(launch))], descriptors)
        pid = reply.read()
    assert pid, "the template has died; the first test that needed it has its stderr"
    return int(pid)


def _serve():
    _import_all()
    requests = socket.socket(fileno=os.dup(0))
    while True:
        message, received, *_ = socket.recv_fds(requests, 1 << 16, 64)
        if not message:
            os._exit(0)
        answer, channel, *descriptors = received
        launch = Launch(*pickle.loads(message))
        numbers = dict(zip(launch.descriptors, descriptors, strict=True))
        if (between := os.fork()) == 0:
            if (pid := os.fork()) == 0:
                _become(launch._replace(descriptors=numbers), channel)
            os.write(answer, b"%d" % pid)
            os._exit(0)
        os.waitpid(between, 0)
        for descriptor in received:
            os.close(descriptor)


def _import_all():
    gc.disable()
    for package in map(importlib.import_module, ("orchestrator", "sandbox")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    importlib.import_module("git")
    models = [importlib.import_module("pydantic").BaseModel]
    for model in models:
        if model.__module__.startswith("orchestrator."):
            model.model_rebuild()
        models += model.__subclasses__()
    # Beside busy tests, work at the lowest priority would hardly move.
    os.nice = os.sched_setscheduler = lambda *_: 0
    gc.freeze()
    gc.enable()


def _fork_this_process(launch):
    """For a supervisor's runner, which must be its child. A process with threads can't fork."""
    if launch.is_detached or threading.active_count() > 1:
        return None
    return os.fork() or _become(launch)


def _become(launch, channel=None):
    """Does in a fork what an exec would, and never returns. `channel` leads to the template."""
    status = 1
    try:
        if launch.is_detached:
            os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.chdir(launch.cwd)
        _take_environment(launch)
        channel = _take_descriptors(launch.descriptors, channel)
        os.close(launch.started)
        status = _run(launch.argv, channel)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _take_environment(launch):
    """Also in /proc, which is where both the product and the tests look for processes."""
    os.environ.clear()
    os.environ.update(launch.env)
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    argv_start, argv_end, env_start, env_end = map(int, fields[45:49])
    shown = launch.as_in_proc()
    argv = shown["argv"].rjust(argv_end - argv_start, b"/")  # still the program's path
    env = shown["env"].ljust(env_end - env_start, b"\0")
    ctypes.memmove(argv_start, argv, len(argv))
    ctypes.memmove(env_start, env, len(env))


def _take_descriptors(descriptors, channel):
    """Closes all others but `channel`, and returns that under its new number."""
    free = max(*descriptors, *descriptors.values()) + 1
    aside = {number: fcntl.fcntl(own, fcntl.F_DUPFD, free) for number, own in descriptors.items()}
    channel = channel and fcntl.fcntl(channel, fcntl.F_DUPFD_CLOEXEC, free)
    for number, own in aside.items():
        os.dup2(own, number)
    for number in set(map(int, os.listdir("/proc/self/fd"))) - {*descriptors, channel}:
        os.closerange(number, number + 1)
    sys.stdin = sys.__stdin__ = _stream(0, "r", "surrogateescape")
    sys.stdout = sys.__stdout__ = _stream(1, "w", "surrogateescape")
    sys.stderr = sys.__stderr__ = _stream(2, "w", "backslashreplace", buffering=1)
    return channel and socket.socket(fileno=channel)


def _stream(number, mode, errors, buffering=-1):
    return open(number, mode, buffering, encoding="utf-8", errors=errors, closefd=False)


def _run(argv, channel):
    """Returns the exit status."""
    status = 0
    try:
        if argv[0] == SIDEBRANCH:
            subprocess._fork_exec = _forking_with(lambda it: it.is_detached and _ask(channel, it))
            sys.argv = argv
            runpy.run_path(SIDEBRANCH, run_name="__main__")
        else:
            subprocess._fork_exec = _forking_with(_fork_this_process)
            sys.argv = argv[3:]
            if not hasattr(sys.modules.get(argv[3]), "__path__"):
                sys.modules.pop(argv[3], None)  # or runpy warns
            runpy.run_module(argv[3], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        status = stop.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


if __name__ == "__main__":
    _serve()
