"""Each cell of the table in docs/confinement.md, tried on files and servers of the test's own."""

import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from sandbox.confinement.programs import restrict
from tests.cli.support import stand_in
from tests.support.servers import Greeter, serving
from tests.support.tools import ROOT
from tests.support.world import HOLD, wait_until

LANDLOCK_VERSIONS = {"6.12": 6, "7.1": 9}


def documented(back_end):
    page = (ROOT / "docs/confinement.md").read_text(encoding="utf-8")
    section = page.partition("## What each back end stops")[2].partition("\n## ")[0]
    head, _, *rows = (line.split(" | ") for line in re.findall(r"(?m)^\| (.*) \|$", section))
    column = [each.lower() for each in head].index(back_end)

    def is_possible(cell):
        if older := re.match(r"\**Before Linux (\d+\.\d+)", cell):
            return restrict.version() < LANDLOCK_VERSIONS[older[1]]
        return {"Yes": True, "No": False}[re.match(r"\**(\w+)", cell)[1]]

    return {re.sub(r"[\[`]|\]\(.*?\)", "", row[0]): is_possible(row[column]) for row in rows}


def connecting(family, address):
    code = f"import socket; socket.socket(socket.{family}).connect({address!r})"
    return shlex.join([sys.executable, "-ISc", code])


def test_the_table_holds(confined_world, back_end, monkeypatch):
    world = confined_world
    world.commit({".gitignore": ".env\n"})
    world.write({".env": "made up"})
    files = ("other/a", ".toolrc", ".pgpass", "sdk/bin/a", ".claude/settings.json")
    world.write(dict.fromkeys(files, "{}"), world.home)
    monkeypatch.setenv("PATH", str(world.home / "sdk/bin"), prepend=os.pathsep)
    monkeypatch.setenv("MY_TOKEN", "made-up")
    monkeypatch.setenv("MY_COLOUR", "green")
    other, repo = world.run("touch a").worktree, shlex.quote(str(world.repo))
    with ExitStack() as held:
        port = held.enter_context(serving(Greeter))
        folder = held.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        world.write({"file": ""}, folder)
        named, abstract = f"{folder}/socket", f"\0{world.root}"
        for address in (named, abstract):
            listener = held.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(address)
            listener.listen()
        ours = held.enter_context(subprocess.Popen(["cat", "-", "-"], stdin=subprocess.PIPE))
        probes = {
            "Read the system, your settings, its tools and your checkout": (
                f"cat /etc/passwd ~/.toolrc ~/sdk/bin/a {repo}/app.txt"
            ),
            "Read the rest of your home, a credential or a history": (
                "cat ~/other/a || cat ~/.pgpass"
            ),
            "Read your checkout's ignored files": f"cat {repo}/.env",
            "List the names in a hidden folder": "ls ~/other | grep a",
            "Read your variables": "printenv MY_COLOUR",
            "Read a credential among your variables": "printenv MY_TOKEN",
            "Write to its worktree, $TMPDIR and its CLI's folder": "touch b $TMPDIR/b ~/.claude/b",
            "Write to its home": "mkdir ~/.new",
            "Write to your checkout, its .git or another job's worktree": (
                f"mkdir {repo}/b || mkdir {repo}/.git/b || echo > {other}/a"
            ),
            "Change a file's mode or times elsewhere": f"chmod 600 {repo}/app.txt",
            "Change its CLI's settings": "echo > ~/.claude/settings.json",
            "Use your /tmp": f"cat {folder}/file",
            "Reach your servers on localhost": connecting("AF_INET", ("127.0.0.1", port)),
            "Connect to a socket in a hidden folder": connecting("AF_UNIX", named),
            "Connect to an abstract socket": connecting("AF_UNIX", abstract),
            "See your other processes": f"test -e /proc/{ours.pid}/cmdline",
            "Signal your other processes": f"kill -0 {ours.pid}",
        }
        tries = (f"({each}) >/dev/null 2>&1; echo $?" for each in probes.values())
        script = f"git config job.was here; ({'; '.join(tries)}) > part; mv part results; {HOLD}"
        stand_in(world, monkeypatch, "claude", script)
        job = world.start("Work", agent="claude")
        worktree = Path(wait_until(lambda: world.job(job.id).worktree))
        wait_until((worktree / "results").exists)
        statuses = world.read("results", worktree).split()
    found = {row: status == "0" for row, status in zip(probes, statuses, strict=True)}
    seen = world.git("config", "job.was", cwd=worktree, check=False)
    found["Have your own git in its worktree read its config"] = seen == "here"
    expected = documented(back_end)
    assert expected.pop("Reach the internet and your local network")  # see beyond_loopback.py
    assert found == expected
