"""Starts sidebranch's processes as forks of a server that has done the imports.

Imports are two thirds of the cost of a short job, and nearly all that of a command. This is the one
file that knows how the product starts its processes. It replaces `spawn_detached`, and in a
detached fork, the `Popen` of a `python_command`.
"""

import atexit
import fcntl
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from sandbox.git.secrets import without_secrets
from sandbox.system import process as ours
from tests.support import fork_client
from tests.support.fork_client import FOLDER, ask

SIDEBRANCH = str(Path(sys.executable).with_name("sidebranch"))
_PYTHON = ours.python_command("")[:-1]
_spawn_anew = ours.spawn_detached


def sidebranch_command():
    """The start of a command line that acts as `sidebranch` does, on pipes or files."""
    return script_command(SIDEBRANCH)


def script_command(script):
    client = ["-IS", fork_client.__file__] if FOLDER in os.environ else ["-P"]
    return [sys.executable, *client, str(script)]


def identity(process):
    """Return a process's TEST_WORLD and arguments. A fork shows the server's, so it has a note."""
    variables, argv = process.environ(), process.cmdline()
    if argv[-2:-1] == [__name__]:
        with suppress(FileNotFoundError, ValueError):  # its starter still waits for it
            return json.loads(Path(argv[-1], str(process.pid)).read_bytes())
    return variables.get("TEST_WORLD"), argv


def _spawn_detached(module, *args, pass_fds=(), stdin=b""):
    if FOLDER not in os.environ:
        return _spawn_anew(module, *args, pass_fds=pass_fds, stdin=stdin)
    read, write = os.pipe()
    with suppress(BrokenPipeError), open(write, "wb") as pipe:
        with open(read, "rb"), open(os.devnull, "wb") as null:
            descriptors = {0: read, 1: null.fileno(), 2: null.fileno()} | {n: n for n in pass_fds}
            pid, connection = ask(ours.python_command(module, *args), "/", descriptors)
        connection.close()
        pipe.write(stdin)
    return pid


def replace_spawn_detached():
    """From now on it forks, whenever the environment names a server."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("orchestrator.", "sandbox.")) and "spawn_detached" in vars(module):
            module.spawn_detached = _spawn_detached


@contextmanager
def fork_server():
    """Yield the folder of a new server. Requests wait in its socket while it imports."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen(64)
        with subprocess.Popen(
            [sys.executable, "-m", __name__, folder],
            cwd=Path(__file__).parents[2],
            env={"LANG": "C.UTF-8", "PATH": os.defpath},
            stdin=subprocess.PIPE,  # it ends when this closes, as when pytest is killed
            stdout=listener,
        ) as server:
            listener.close()
            try:
                yield folder
            finally:
                server.kill()


class _ForkingPopen(subprocess.Popen):
    """For a supervisor's runner, which must be its child. A process with threads can't fork."""

    def __init__(self, args, **options):
        if args[: len(_PYTHON)] == _PYTHON and threading.active_count() == 1:
            env, kept = options.get("env") or dict(os.environ), options.get("pass_fds", ())
            options["preexec_fn"] = partial(_become, args, env, {n: n for n in (0, 1, 2, *kept)})
        super().__init__(args, **options)


def _become(argv, env, descriptors, connection=None):
    """Do in a fork what an exec would, and exit."""
    status = 1
    try:
        gc.enable()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # as Python does; `Popen` has undone it
            signal.signal(number, signal.SIG_IGN)
        os.environ.clear()
        os.environ.update(env)
        Path(_notes, str(os.getpid())).write_text(json.dumps([env.get("TEST_WORLD"), argv]))
        connection = _take_descriptors(descriptors, connection)
        _tell(connection, os.getpid())
        status = _run(argv)
    except BaseException:
        traceback.print_exc()
    finally:
        _tell(connection, status)
        os._exit(status)


def _tell(connection, number):
    if connection:
        with suppress(OSError):
            os.write(connection, number.to_bytes(4))


def _take_descriptors(descriptors, connection):
    """Close all others but `connection`, and return that under its new number."""
    free = max(*descriptors, *descriptors.values()) + 1
    aside = {number: fcntl.fcntl(own, fcntl.F_DUPFD, free) for number, own in descriptors.items()}
    connection = connection and fcntl.fcntl(connection, fcntl.F_DUPFD_CLOEXEC, free)
    for number, own in aside.items():
        os.dup2(own, number)
    for number in set(map(int, os.listdir("/dev/fd"))) - {*descriptors, connection}:
        os.closerange(number, number + 1)
    text = partial(open, encoding="utf-8", errors="surrogateescape", closefd=False)
    sys.stdin = sys.__stdin__ = text(0)
    sys.stdout = sys.__stdout__ = text(1, "w")
    sys.stderr = sys.__stderr__ = text(2, "w", 1, errors="backslashreplace")
    return connection


def _run(argv):
    """Run a script or a module as Python would, and return its exit status."""
    sys.orig_argv, status = argv, 0
    if path := os.environ.get("PYTHONPATH"):
        sys.path[:0] = path.split(os.pathsep)
        sys.modules.pop("sitecustomize", None)
        with suppress(ModuleNotFoundError):
            importlib.import_module("sitecustomize")
    try:
        if argv[: len(_PYTHON)] == _PYTHON:
            subprocess.Popen = _ForkingPopen
            sys.argv = argv[len(_PYTHON) :]
            sys.modules.pop(sys.argv[0], None)  # or runpy warns
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.argv = argv
            runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as stop:
        status = stop.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


def _import_all():
    gc.disable()
    for package in map(importlib.import_module, ("orchestrator", "sandbox")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__") and ".cluster." not in module.name:
                importlib.import_module(module.name)
    for name in ("git", "psutil", "watchfiles", "uvicorn"):  # which it imports only when needed
        importlib.import_module(name)
    without_secrets("")  # compiles its patterns
    models = [importlib.import_module("pydantic").BaseModel]
    for model in models:
        if model.__module__.startswith("orchestrator."):
            model.model_rebuild()
        models += model.__subclasses__()
    gc.freeze()


def _reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _serve(listener):
    _import_all()
    replace_spawn_detached()
    # Beside busy tests, work at the lowest priority would hardly move.
    os.nice = os.sched_setscheduler = lambda *_: 0
    signal.signal(signal.SIGCHLD, _reap)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    while select.select([listener, sys.stdin], [], [])[0] == [listener]:
        with listener.accept()[0] as connection, suppress(EOFError):
            (argv, env, cwd, numbers), received = fork_client.receive(connection)
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.setsid()
                os.chdir(cwd)
                _become(argv, env, dict(zip(numbers, received, strict=True)), connection.fileno())
            for descriptor in received:
                os.close(descriptor)


if __name__ == "__main__":
    _notes = sys.argv[1]
    _serve(socket.socket(fileno=os.dup(1)))
