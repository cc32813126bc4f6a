"""The suite's own short cut: a forked process looks and ends as a new one does."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.tools import IS_LONG
from tests.support.world import SIDEBRANCH

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("start", ["forked", pytest.param("anew", marks=pytest.mark.cold)])
def test_a_process_is_what_popen_asked_for(world, start):
    env = {**os.environ, "MARK": "café=1"}
    options = {"cwd": world.repo, "env": env, "start_new_session": True}
    with subprocess.Popen([SIDEBRANCH, "serve"], stdin=subprocess.PIPE, **options) as server:
        process = psutil.Process(server.pid)
        assert process in world.processes("serve")
        assert (process.environ(), Path(process.cwd())) == (env, world.repo)
        assert (process.ppid(), os.getsid(server.pid)) == (os.getpid(), server.pid)
        is_fork = process.cmdline()[0].startswith("//")
        assert is_fork == (start == "forked" and sys.platform == "linux" and not IS_LONG)
        server.kill()
    assert server.returncode == -signal.SIGKILL

    refused = world.cli("no-such-command")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "no-such-command" in refused.stderr
