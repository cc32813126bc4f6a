"""Brings a fault upon a process just before its Nth step. The product has no part in this.

A step is whatever may change the world on disk: a command, a change to a file or folder, or a
write to the database. Python loads this file by itself when its folder is on PYTHONPATH, which is
how it reaches a job's runner.
"""

import json
import os
import re
import signal
import sqlite3
import sys
from contextlib import suppress

PLAN = "TEST_FAULT_PLAN"

# These change no ref, index or file: a fault before one is the same as a fault after it.
_QUERIES = {
    *("rev-parse", "rev-list", "merge-base", "for-each-ref", "config", "var", "version", "status"),
    *("ls-files", "ls-tree", "diff-tree", "diff-index", "check-attr", "cat-file", "list"),
}
_NEW_OBJECTS = {"commit-tree", "merge-tree", "write-tree", "mktree", "hash-object"}
_FILE_EVENTS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink", "os.link"}
_BOOKKEEPING = re.compile(r"/state/(signals|locks)/|/sidebranch-\w{8}(/|$)")


def _command(argv, env, fault):
    words = [os.fsdecode(word) for word in argv]
    if "git" not in words:
        return "start " + " ".join(os.path.basename(word) for word in words[:4])
    words = words[words.index("git") + 1 :]
    while words[0].startswith("-"):
        words = words[2 if words[0] in ("-c", "-C") else 1 :]
    is_query = words[0] in _QUERIES or words[:2] in (
        ["worktree", "list"],
        ["symbolic-ref", "--quiet"],
    )
    is_aside = words[0] in _NEW_OBJECTS or _BOOKKEEPING.search(
        (env or {}).get("GIT_INDEX_FILE", "")
    )
    # Work that is done aside can't be hurt by a kill, but it does need room.
    return None if is_query or (is_aside and fault != "fill") else f"git {words[0]}"


def _change(event, arguments, world):
    if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        return None
    path = arguments[1 if event in ("os.rename", "os.symlink", "os.link") else 0]
    path = "" if isinstance(path, int) else os.fsdecode(path)
    if not path.startswith(world) or _BOOKKEEPING.search(path):
        return None
    is_there = os.path.lexists(path)
    if (event == "os.mkdir" and is_there) or (event in ("os.remove", "os.rmdir") and not is_there):
        return None
    return f"{event} {path.removeprefix(world)}"


def _children():
    with open(f"/proc/self/task/{os.getpid()}/children", encoding="ascii") as listing:
        return [int(pid) for pid in listing.read().split()]


def fill(ballast):
    """Take up all the room that is left on the file system of this file."""
    with open(ballast, "ab", buffering=0) as file:
        for size in (1 << 20, 1 << 12):
            with suppress(OSError):
                while file.write(bytes(size)):
                    pass


def arm(fault, at, log, gate, ballast=None):
    """`fault` is "kill", "kill all" (with its commands), "fill" or "pause".

    Steps are noted in `log`. A pause lasts until the named pipe `gate` is opened and closed.
    """
    world, count, armed = os.environ["TEST_WORLD"], 0, os.getpid()
    notes = os.open(log, os.O_WRONLY | os.O_APPEND)

    def step(name):
        nonlocal count
        if name is None or os.getpid() != armed:  # a fork is one step of its parent
            return
        count += 1
        if at is None or count <= at:
            os.write(notes, f"{json.dumps([name, bool(_children())])}\n".encode())
        if at is None or count < at:
            return
        if fault == "pause":
            if count == at:
                with open(gate, "rb") as pipe:
                    pipe.read()
            return
        if fault == "fill":
            fill(ballast)  # before each later step too, since a clean-up makes room
            return
        for pid in (*(_children() if fault == "kill all" else ()), os.getpid()):
            os.kill(pid, signal.SIGKILL)

    def audit(event, arguments):
        if event == "subprocess.Popen":
            step(_command(arguments[1], arguments[3], fault))
        elif event in _FILE_EVENTS or event in ("open", "shutil.rmtree"):
            step(_change(event, arguments, world))
        elif event == "socket.sendmsg":
            step("hand the job over")

    def connect(*args, real=sqlite3.connect, **kwargs):
        def trace(statement):
            is_alone = not connection.in_transaction and statement.startswith(("DELETE", "UPDATE"))
            step("database" if statement == "COMMIT" or is_alone else None)

        connection = real(*args, **kwargs)
        connection.set_trace_callback(trace)
        return connection

    sqlite3.connect = connect
    sys.addaudithook(audit)


if PLAN in os.environ and "orchestrator.tasks.runner" in sys.orig_argv:
    arm(**json.loads(os.environ.pop(PLAN)))  # not for the runner of a refill that it starts
