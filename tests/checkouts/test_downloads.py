"""What setup downloads is shared, and cleared at the user's wish and past a size."""

import os

from orchestrator.checkouts import downloads
from orchestrator.jobs.home import Home
from tests.support.commands import follow_up, trust
from tests.support.world import refused, wait_until

CACHE = "${UV_CACHE_DIR:-~/.cache/uv}"
DOWNLOAD = f"mkdir -p {CACHE}; test -e {CACHE}/a || head -c 2000000 /dev/zero > {CACHE}/a"


def test_only_a_setup_on_the_users_own_commit_adds_to_them(confined_world, back_end):
    world = confined_world
    world.commit({"wanted": "users\n"})
    fetch = f"mkdir -p {CACHE}; ls {CACHE} > $TMPDIR/had; cp -n wanted {CACHE}/$(cat wanted); :"
    trust(world, f"setup = '{fetch}'\nchecks.t = 'true'")
    first = world.run(f"echo jobs > wanted; echo spoilt > {CACHE}/users")
    world.run("touch a", after=[first.id])
    assert world.run(f"cat $TMPDIR/had {CACHE}/*").summary == "users\nusers"


def test_prune_clears_them_once_nobody_uses_them_and_setup_runs_again(confined_world):
    world, home = confined_world, Home(confined_world.state)
    caches = home.caches(world.repo / ".git")
    trust(world, f'setup = "{DOWNLOAD}"\n')
    job = world.start_held("touch new")
    with refused("JOB_RUNNING") as caught:
        world.api.prune_jobs(caches=True)
    assert job.id in caught.value.message
    world.release(job)
    with downloads.using_downloads(home, world.repo / ".git"), refused("JOB_RUNNING"):
        world.api.prune_jobs(caches=True)

    assert "2.0 MB of downloads" in world.cli("doctor").stdout
    assert world.api.prune_jobs().bytes_freed == 0
    size = world.api.prune_jobs(caches=True, dry_run=True).bytes_freed
    assert size > 2_000_000 and caches.exists()
    assert world.api.prune_jobs(caches=True).bytes_freed == size
    assert [each.name for each in caches.parent.rglob("*")] == ["_trash"]
    assert follow_up(world, job, f"wc -c < {CACHE}/a; ls new").summary == "2000000\nnew"


def test_past_the_limit_the_least_recently_used_without_open_jobs_go(confined_world, monkeypatch):
    world, home = confined_world, Home(confined_world.state)
    repos = [world.make_repo(world.root / name) for name in ("open", "old", "new")]
    for repo in repos:
        world.repo = repo
        trust(world, f'setup = "{DOWNLOAD}"\n')
        world.run("touch a" if repo.name == "open" else "true")

    def left():
        return [repo.name for repo in repos if home.caches(repo / ".git").exists()]

    monkeypatch.setattr(downloads, "MOST_BYTES", 5_000_000)
    assert world.api.prune_jobs(dry_run=True).bytes_freed > 2_000_000
    assert left() == ["open", "old", "new"]
    world.api.prune_jobs()
    assert left() == ["open", "new"]


def test_a_job_has_them_measured_once_a_day(confined_world):
    world = confined_world
    (unused := world.state / "caches" / ("0" * 16)).mkdir(parents=True)
    with open(unused / "large", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 1 << 20)
    for number in range(downloads.MOST_BYTES >> 20):  # each link counts, and takes no room
        os.link(unused / "large", unused / str(number))
    world.run("true")
    wait_until(lambda: not world.processes())
    assert unused.exists()
    os.utime(world.state / "locks/caches-evicted", (0, 0))
    world.run("true")
    wait_until(lambda: not unused.exists(), "the eviction")
    assert Home(world.state).caches(world.repo / ".git").exists()
