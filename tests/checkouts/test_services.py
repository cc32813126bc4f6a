"""A repository's `services` and `teardown`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import follow_up, trust
from tests.support.tools import require
from tests.support.world import SIDEBRANCH, codes, messages, wait_until

DAEMON = "setsid sh -c 'sleep 4321 & echo $! > $TMPDIR/pid'"


@pytest.fixture(params=["unconfined", "confined", "landlock"])
def any_world(request):
    return request.getfixturevalue(f"{request.param}_world")


def test_services_last_for_a_turn_a_run_of_checks_or_a_command(any_world):
    world = any_world
    server = "mkfifo $TMPDIR/p; while :; do echo up > $TMPDIR/p; sleep 0.05; done"
    world.commit({"serve": f"rm -f $TMPDIR/p; trap 'exit' TERM; {server}"})
    start = "rm -f $TMPDIR/p; (setsid sh serve 4321 &); until [ -p $TMPDIR/p ]; do sleep 0.01; done"
    ask = "timeout 20 head -1 $TMPDIR/p"
    trust(world, f"services = '{start}'\n[checks]\na = '{ask}'\nb = '{ask} '")
    job = world.run(f"touch a; {ask}")
    assert [job.summary, *(each.output for each in job.checks)] == ["up", "up\n", "up\n"]
    assert world.api.run_in_job(job.id, ask).output == "up\n"
    assert (job.warnings, world.processes("4321")) == ([], [])


def test_services_that_fail_stop_the_checks_and_not_a_repair(world):
    trust(world, "services = 'cat needed'\n[checks]\nt = 'true'")
    job = world.run("touch a")
    assert [(each.name, each.passed) for each in job.checks] == [("services", False)]
    assert "needed" in messages(job.warnings)["SERVICES_FAILED"]
    job = follow_up(world, job, "touch needed")
    assert (job.checks_passed, codes(job.warnings)) == (True, [])


def test_doctor_tries_the_services_and_setups_links(confined_world):
    world = confined_world
    world.commit({".gitignore": "media\n", "link.sh": 'ln -s "$SIDEBRANCH_CHECKOUT/media" .\n'})
    world.write({"media/a": ""})
    commands = "setup = 'sh link.sh'\nservices = '{}'\n[checks]\nt = 'cat /tmp/up media/a'"
    trust(world, commands.format("touch /tmp/up"))
    tried = world.cli("doctor", "--try")
    assert tried.returncode == 0 and "own loopback" in tried.stdout, tried.stdout
    trust(world, commands.format("false"))
    assert "The services `false` failed" in world.cli("doctor", "--try").stdout


def test_what_setup_leaves_running_is_named(any_world):
    trust(any_world, f'setup = "{DAEMON}"')
    log = any_world.api.get_job_log(any_world.run("true").id).text
    assert "running, which was ended" in log and "`services`" in log
    assert any_world.processes("4321") == []


def test_teardown_runs_once_in_each_checkout_that_setup_ran_in(either_world):
    world, folder = either_world, either_world.share_folder()
    commands = f"setup = 'pwd >> {folder}/up'\nteardown = 'ls app.txt && pwd >> {folder}/down'\n"
    trust(world, f"{commands}setup_inputs = ['lock']\n[checks]\nt = 'true'")
    merged, discarded = world.run("touch a"), world.run("touch b")
    wait_until(lambda: not world.processes(), "the spares")
    world.run("true")
    assert merged.worktree not in world.read("down", folder)
    world.api.merge_job(merged.id)
    world.api.discard_job(discarded.id)
    wait_until(lambda: not world.processes(), "the spares")
    world.api.prune_jobs()
    assert sorted(world.read("down", folder).split()) == sorted(world.read("up", folder).split())


def test_a_teardown_that_fails_is_named_and_stops_nothing(world):
    trust(world, "setup = 'true'\nteardown = 'echo stuck; false'")
    job = world.run("touch a")
    world.api.discard_job(job.id)
    assert "stuck" in messages(world.job(job.id).warnings)["TEARDOWN_FAILED"]
    assert not os.path.exists(job.worktree)


def test_setup_runs_again_after_a_teardown_that_is_undone(world):
    log = world.share_folder() / "log"
    trust(world, f"setup = 'echo up >> {log}'\nteardown = 'echo down >> {log}'")
    job = world.run("touch a")
    world.api.undo_operation(world.api.discard_job(job.id).operation_id)
    world.api.merge_job(follow_up(world, job).id)
    assert log.read_text().split() == ["up", "down"] * 2


def test_jobs_each_have_a_real_postgresql_on_one_port(confined_world, monkeypatch):
    world = confined_world
    debians = [str(each) for each in sorted(Path("/usr/lib/postgresql").glob("*/bin"))]
    monkeypatch.setenv("PATH", os.pathsep.join([*debians[-1:], os.environ["PATH"]]))
    require("pg_ctl")
    folder, sql = world.share_folder(), "psql -d postgres -qAtc"
    trust(
        world,
        "setup = 'initdb --no-sync -A trust ~/.pg'\n"
        "services = 'mkdir -p /run/postgresql && pg_ctl -D ~/.pg -o -F start -w'\n"
        f"[checks]\na = \"{sql} 'create table t ()'\"\nb = \"{sql} 'table t' -h localhost\"",
    )
    script = (
        f"set -e; {sql} \"create table t as select '$SIDEBRANCH_JOB_ID'\";"
        f"touch a {folder}/$SIDEBRANCH_JOB_ID;"
        f"until [ $(ls {folder} | wc -l) = 3 ]; do sleep 0.05; done; {sql} 'table t' -h localhost"
    )
    as_user = ["unshare", "--map-user=65534", "--map-group=65534"] * (os.geteuid() == 0)
    argv = [
        *as_user,
        SIDEBRANCH,
        "run",
        "--agent",
        "shell",
        "--json",
        "--timeout-seconds",
        "60",
        script,
    ]
    runs = [subprocess.Popen(argv, cwd=world.repo, stdout=subprocess.PIPE) for _ in range(3)]
    for result in [json.loads(each.communicate()[0]) for each in runs]:
        assert (job := result.get("job")), result
        assert (job["summary"], job["checks_passed"], job["warnings"]) == (job["id"], True, []), job
