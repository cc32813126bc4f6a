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


BESIDE_ANOTHER = """
"$@" run --agent shell --name small --detach "$WAIT; touch a"
until "$@" log small | grep -q waiting; do sleep 0.1; done
"$@" run --agent shell --name big "$FILL"
"$@" discard big; "$@" prune --undo-data --json > "$NOTES/freed"
touch "$("$@" path small)/go"; "$@" wait small --json > "$NOTES/small"
"""


@pytest.mark.cold
def test_the_other_jobs_go_on_and_a_prune_frees_the_disk(world, monkeypatch):
    (disk := world.root / "disk").mkdir()
    wait = "echo waiting; until rm go 2> /dev/null; do sleep 0.1; done"
    variables = {"WAIT": wait, "FILL": f"{WRITE}; sleep 600", "NOTES": world.root}
    for name, value in (variables | {"SIDEBRANCH_HOME": disk / "state"}).items():
        monkeypatch.setenv(name, str(value))
    mounts = ["--dev-bind", "/", "/", "--size", str(24 << 20), "--tmpfs", disk]
    command = [require("bwrap"), *mounts, "sh", "-c", BESIDE_ANOTHER, disk, *sidebranch_command()]
    result = subprocess.run(command, cwd=world.repo, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    assert json.loads(world.read("freed", world.root))["bytes_freed"] > 10e6
    [job] = json.loads(world.read("small", world.root))["jobs"]
    assert (job["status"], job["files_changed"]) == ("completed", 1)
    assert [each["code"] for each in job["warnings"]] == ["DISK_FULL"]


@pytest.mark.cold
def test_a_job_that_makes_more_files_than_the_disk_holds(world, monkeypatch):
    (disk := world.root / "disk").mkdir()
    fill = "mkdir n; for i in $(seq 3000); do true > n/$i; done 2> /dev/null; sleep 600"
    variables = {"REPO": world.repo, "START": world.repo, "FILL": fill, "NOTES": world.root}
    for name, value in (variables | {"SIDEBRANCH_HOME": disk / "state"}).items():
        monkeypatch.setenv(name, str(value))
    require("bwrap")  # which shows that we may make namespaces
    script = f'mount -t tmpfs -o nr_inodes=1200 small "$0" || exit 1{SCRIPT}'
    command = ["unshare", "-rm", "sh", "-c", script, disk, *sidebranch_command()]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    assert json.loads(world.read("run", world.root))["job"]["error"]["code"] == "STORAGE_FAILED"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has such a score")
def test_the_kernel_would_end_a_job_before_its_supervisor(unconfined_world):
    job = unconfined_world.run(
        "cat /proc/self/oom_score_adj /proc/$(ps -o ppid= $PPID | xargs)/oom_score_adj"
    )
    ours = Path("/proc/self/oom_score_adj").read_text(encoding="utf-8").strip()
    assert job.summary.split() == ["1000", ours]
