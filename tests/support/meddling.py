"""Ways to get in between: a script in front of git, and a caller whom permissions bind."""

import json
import os
import re
import shutil
import subprocess

from tests.support.tools import require
from tests.support.world import SIDEBRANCH

REAL_GIT = shutil.which("git")


def before_git(world, monkeypatch, pattern, script):
    """Run `script` once, just before the first git whose arguments match the shell `pattern`."""
    shim, done = world.root / "bin/git", world.root / "bin/done"
    world.write(
        {
            shim: f'#!/bin/sh\ncase " $* " in {pattern})\n'
            f'  mkdir "{done}" 2>/dev/null && (unset GIT_INDEX_FILE; {script}) </dev/null >&2;;\n'
            f'esac\nexec {REAL_GIT} "$@"\n'
        }
    )
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", f"{shim.parent}:{os.environ['PATH']}")
    return done


def as_plain_user(world, *args):
    """The command's JSON. Root gives up its power to ignore permissions."""
    drop = [require("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
    command = [*(drop if os.geteuid() == 0 else []), SIDEBRANCH, "--json", *args]
    return json.loads(subprocess.run(command, cwd=world.repo, capture_output=True).stdout)


def named_commits(job):
    messages = [each.message for each in job.warnings if each.code == "WORK_ELSEWHERE"]
    return re.findall(r"\(([0-9a-f]{12})\)", " ".join(messages))


def saved_versions(world, job, path):
    """What the commits that its warnings name hold at `path`, after git has tidied up."""
    world.git("reflog", "expire", "--expire=now", "--all")
    world.git("gc", "-q", "--prune=now")
    return [world.git("show", f"{commit}:{path}", check=False) for commit in named_commits(job)]


def before(monkeypatch, owner, name, act, when=lambda *arguments: True):
    """Run `act` once, just before the first call of `owner.name` whose arguments pass `when`."""
    real, calls = getattr(owner, name), []

    def wrapped(*arguments, **options):
        if not calls and when(*arguments):
            calls.append(arguments)
            act()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, wrapped)
    return calls
