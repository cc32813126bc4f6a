"""A job's app, from the command line: where it runs, and when it ends."""

import json
from urllib.request import urlopen

import pytest

from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.previews.control import read_preview, start_preview
from tests.support.world import wait_until

SERVE = "exec python3 -u -m http.server --bind 127.0.0.1 $SIDEBRANCH_PORT"


def set_preview(world, command, more=""):
    world.write({".sidebranch.toml": f"preview = {json.dumps(command)}\n{more}"})
    assert "Preview" in world.cli("trust", "--yes").stdout


def fetch(url):
    with urlopen(url) as reply:
        return reply.read().decode()


def ending(job):
    context = Context.at(Home.find())
    return wait_until(lambda: read_preview(context, job.id).ending, "the preview to end")


def test_it_is_confined_reached_through_a_private_network_and_ends_with_the_job(confined_world):
    world = confined_world
    world.configure('[network]\nmode = "private"\n')
    world.commit({".gitignore": "built\n"})
    command = f"touch '{world.repo}/outside'; touch litter; {SERVE}"
    set_preview(world, command, 'setup = "echo made > built"')
    job = world.run("echo one > page.txt")
    started = world.cli("preview", job.id)
    url = started.stdout.strip()
    assert (fetch(f"{url}page.txt"), fetch(f"{url}built")) == ("one\n", "made\n")
    assert "Serving HTTP" in started.stderr and not (world.repo / "outside").exists()
    assert json.loads(world.cli("preview", job.id, "--json").stdout)["url"] == url

    world.api.follow_up_job(job.id, "echo two > page.txt")
    assert world.wait(job.id).files_changed == 1
    assert fetch(world.cli("preview", job.id).stdout.strip() + "page.txt") == "two\n"

    assert world.api.merge_job(job.id).job.warnings == []
    assert ending(job) == "The job is merged."
    assert not world.processes("http.server")
    world.api.prune_jobs()
    world.assert_nothing_left()
    assert "is merged" in world.cli("preview", job.id).stderr


def test_it_ends_when_unused_and_says_why_it_can_not_start(world):
    job = world.run("echo one > page.txt")
    assert "preview = " in world.cli("preview", job.id).stderr
    world.write({".sidebranch.toml": 'preview = "touch ran"'})
    assert "sidebranch trust" in world.cli("preview", job.id).stderr

    set_preview(world, "printf 'no such \\033[2Jthing'; exit 3")
    failed = world.cli("preview", job.id)
    assert failed.returncode == 1 and "exit status 3" in failed.stderr
    assert "no such ^[[2Jthing" in failed.stderr

    set_preview(world, SERVE)
    start_preview(Context.at(Home.find()), job.id, idle_seconds=0.1)
    assert "Nobody had used it" in ending(job)
    assert "No preview" in world.cli("preview", job.id, "--stop").stdout
    url = world.cli("preview", job.id).stdout.strip()
    assert "Stopped" in world.cli("preview", job.id, "--stop").stdout
    with pytest.raises(OSError, match="refused"):
        fetch(url)
