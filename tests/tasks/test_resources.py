"""A job that uses up the disk or the memory."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.forks import sidebranch_command
from tests.support.tools import require

SCRIPT = """
cp -r "$REPO" "$0/repo"; cd "$START"
"$@" run --agent shell --name big --json "$FILL" > "$NOTES/run"
"$@" show big > /dev/null; "$@" show big > /dev/null
"$@" list > "$NOTES/list" && "$@" prune && "$@" discard big && "$@" discard big --purge &&
"$@" run --agent shell "touch a"
"""
WRITE = "head -c 50000000 /dev/urandom >> big"


@pytest.mark.cold  # a fork would not be in the namespace that has the small disk
@pytest.mark.parametrize(
    ("fill", "holds_repository"), [(f"{WRITE}; true", False), (f"while :; do {WRITE}; done", True)]
)
def test_a_job_that_fills_the_disk_is_stopped_and_named(world, monkeypatch, fill, holds_repository):
    (disk := world.root / "disk").mkdir()
    start = disk / "repo" if holds_repository else world.repo
    variables = {"REPO": world.repo, "START": start, "FILL": fill, "NOTES": world.root}
    for name, value in (variables | {"SIDEBRANCH_HOME": disk / "state"}).items():
        monkeypatch.setenv(name, str(value))
    mounts = ["--dev-bind", "/", "/", "--size", str(24 << 20), "--tmpfs", disk]
    command = [require("bwrap"), *mounts, "sh", "-c", SCRIPT, disk, *sidebranch_command()]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    job = json.loads(world.read("run", world.root))["job"]
    assert (job["status"], job["error"]["code"]) == ("failed", "STORAGE_FAILED")
    assert job["id"] in job["error"]["message"] and job["id"] in world.read("list", world.root)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has such a score")
def test_the_kernel_would_end_a_job_before_its_supervisor(unconfined_world):
    job = unconfined_world.run(
        "cat /proc/self/oom_score_adj /proc/$(ps -o ppid= $PPID | xargs)/oom_score_adj"
    )
    ours = Path("/proc/self/oom_score_adj").read_text(encoding="utf-8").strip()
    assert job.summary.split() == ["1000", ours]
