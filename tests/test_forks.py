"""The suite's own short cut: a fork acts and is found as a new process is."""

import sys

import pytest

from tests.support.forks import identity
from tests.support.tools import IS_LONG

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("start", ["forked", pytest.param("anew", marks=pytest.mark.cold)])
def test_a_jobs_processes_have_its_environment_and_are_found(world, monkeypatch, start):
    monkeypatch.setenv("MARK", "café=1")
    job = world.start_held("echo $MARK")
    [runner] = world.processes("orchestrator.tasks.runner")
    assert world.processes("orchestrator.tasks.supervisor") == [runner.parent()]
    is_fork = identity(runner)[1] != runner.cmdline()
    assert is_fork == (start == "forked" and sys.platform == "linux" and not IS_LONG)
    assert world.release(job).summary == "café=1\nholding"

    refused = world.cli("no-such-command")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "no-such-command" in refused.stderr
