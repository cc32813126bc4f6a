"""Spares with no setup, which a job moves into place."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from orchestrator.checkouts import pool, reuse
from orchestrator.checkouts import spares as module
from orchestrator.checkouts.session import Events, Session
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import CheckoutSpec
from orchestrator.jobs.settings import Settings
from sandbox.git.registry import HiddenHead, list_worktrees
from sandbox.git.repository import find_repository
from sandbox.worktree.create import create_worktree
from tests.support.jobless import add_submodule, files_under


class Spares:
    def __init__(self, world):
        self.world, self.home = world, Home(world.state)
        self.root, self.repository = world.root / "worktrees", find_repository(world.repo)

    def spec(self, repo):
        return CheckoutSpec(
            common_dir=repo / ".git", source=repo, worktree_root=self.root, confined=False
        )

    @property
    def paths(self):
        return list(self.root.glob("*/work-*"))

    def refill(self, repo=None):
        repo = repo or self.world.repo
        wanted = reuse.WantedCheckout(
            self.spec(repo), self.world.git("rev-parse", "HEAD", cwd=repo)
        )
        return module.make_spare(Session(self.home, Settings(), Events()), wanted, with_setup=False)

    def create(self, name, use=True):
        path, head, repo = self.root / name, self.repository.resolve("main"), self.world.repo
        wanted = HiddenHead(head, head)
        move = partial(module.move_plain_spare, self.home, self.spec(repo), wanted) if use else None
        create_worktree(self.repository, path, name, head, source=repo, move_spare=move)
        return path

    def assert_as_new(self):
        claimed, new = self.create("claimed"), self.create("new", use=False)
        assert files_under(claimed) | {".git": ""} == files_under(new) | {".git": ""}
        assert self.world.git("branch", "--show-current", cwd=claimed) == "claimed"
        return claimed


@pytest.fixture
def spares(world, monkeypatch):
    monkeypatch.setattr(module, "has_room", lambda _: True)
    world.commit({"in/a": "a\n", "out/b": "b\n"})
    return Spares(world)


def test_a_spare_is_used_once_and_brought_up_to_date(world, spares):
    assert spares.refill()
    marker = spares.paths[0].stat().st_ino
    world.git("rm", "-q", "out/b")
    world.git("commit", "-qm", "Remove")
    world.commit({"in/a": "changed", "new": "1"})
    claimed = spares.assert_as_new()
    assert claimed.stat().st_ino == marker
    assert world.git("status", "-s", cwd=claimed) == ""
    assert spares.paths == []


CHANGES = {
    "attributes": lambda world: world.commit({"in/.gitattributes": "* text eol=crlf\n"}),
    "info": lambda world: world.write({".git/info/attributes": "* text eol=crlf\n"}),
    "global": lambda world: world.write({".config/git/attributes": "* eol=crlf\n"}, world.home),
    "autocrlf": lambda world: world.git("config", "--global", "core.autocrlf", "true"),
    "sparse": lambda world: world.git("sparse-checkout", "set", "in"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_equals_a_new_checkout_after_settings_changed(world, spares, change):
    spares.refill()
    CHANGES[change](world)
    spares.assert_as_new()


def test_it_equals_a_new_checkout_after_a_filters_program_changed(world, spares):
    world.write({"smudge": "cat"}, cwd=world.home)
    world.git("config", "filter.mine.smudge", "sh ~/smudge")
    world.commit({".gitattributes": "in/* filter=mine\n"})
    spares.refill()
    world.write({"smudge": "tr a-z A-Z"}, cwd=world.home)
    assert world.read("in/a", spares.assert_as_new()) == "A\n"


@pytest.mark.parametrize("meddling", ["in/a", "stray", "in/stray", None])
def test_it_equals_a_new_checkout_after_someone_was_in_it(world, spares, meddling):
    spares.refill()
    if meddling:
        world.write({meddling: "meddled"}, cwd=spares.paths[0])
    else:
        shutil.rmtree(spares.paths[0])
    spares.assert_as_new()


def test_of_many_jobs_at_once_each_gets_its_own(world, spares):
    spares.refill()
    with ThreadPoolExecutor(6) as pool:
        paths = list(pool.map(spares.create, "abcdef"))
    assert [world.git("status", "-sb", cwd=path) for path in paths] == [f"## {n}" for n in "abcdef"]
    assert spares.paths == []


def test_a_repository_with_submodules_gets_none(world, spares):
    add_submodule(world)
    assert (spares.refill(), spares.paths) == (False, [])


def test_one_that_is_too_large_is_not_kept(spares, monkeypatch):
    monkeypatch.setattr(module, "MOST_BYTES", 1)
    assert (spares.refill(), spares.paths) == (False, [])


def test_the_oldest_repository_and_a_deleted_one_make_room(world, spares, monkeypatch):
    monkeypatch.setattr(pool, "_MOST_REPOSITORIES", 1)
    spares.refill()
    spares.refill(other := world.make_repo(world.root / "other"))
    assert len(spares.paths) == len(list_worktrees(spares.repository)) == 1
    shutil.rmtree(other)
    world.api.prune_jobs()
    assert spares.paths == []


def test_removal(spares):
    spares.refill()
    assert spares.paths
    pool.empty_pool(spares.home, spares.repository)
    assert (spares.paths, len(list_worktrees(spares.repository))) == ([], 1)
