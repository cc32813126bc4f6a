import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from sandbox.git.registry import list_worktrees
from sandbox.git.repository import find_repository
from sandbox.worktree import spare
from sandbox.worktree.create import create_worktree
from sandbox.worktree.spare import refill_spare, remove_spares, reserve_spare
from tests.support.jobless import add_submodule, files_under


class Spares:
    def __init__(self, world):
        self.world = world
        self.folder = world.root / "worktrees/_spares"
        self.repository = find_repository(world.repo)

    @property
    def wanted(self):
        lock = reserve_spare(self.repository, self.folder, self.world.repo)
        if lock is not None:
            os.close(lock)
        return lock is not None

    @property
    def paths(self):
        return [path for path in self.folder.glob("*") if path.is_dir()]

    def refill(self, repo=None):
        repo = repo or self.world.repo
        head = self.world.git("rev-parse", "HEAD", cwd=repo)
        lock = reserve_spare(find_repository(repo), self.folder, repo)
        with nullcontext() if lock is None else open(lock, "rb"):
            refill_spare(find_repository(repo), self.folder, head, repo)

    def create(self, name, use=True):
        path, head = self.folder.parent / name, self.repository.resolve("main")
        folder = self.folder if use else None
        create_worktree(self.repository, path, name, head, source=self.world.repo, spares=folder)
        return path

    def assert_as_new(self):
        claimed, new = self.create("claimed"), self.create("new", use=False)
        assert files_under(claimed) | {".git": ""} == files_under(new) | {".git": ""}
        assert self.world.git("branch", "--show-current", cwd=claimed) == "claimed"
        assert {each.path for each in list_worktrees(self.repository)[1:]} == {claimed, new}
        return claimed


@pytest.fixture
def spares(world, monkeypatch):
    monkeypatch.setattr(spare, "LEAST_FILES", 3)
    monkeypatch.setattr(spare, "LEAST_FREE_BYTES", 0)
    world.commit({"in/a": "a\n", "out/b": "b\n"})
    return Spares(world)


def test_a_spare_is_used_once_and_brought_up_to_date(world, spares):
    assert spares.wanted
    spares.refill()
    assert not spares.wanted
    marker = spares.paths[0].stat().st_ino
    world.git("rm", "-q", "out/b")
    world.git("commit", "-qm", "Remove")
    world.commit({"in/a": "changed", "new": "1"})
    claimed = spares.assert_as_new()
    assert claimed.stat().st_ino == marker
    assert world.git("status", "-s", cwd=claimed) == ""
    assert spares.wanted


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


def test_small_repositories_and_those_with_submodules_get_none(world, spares, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(spare, "LEAST_FILES", 5)
        assert not spares.wanted
    add_submodule(world)
    assert not spares.wanted
    (world.repo / ".gitmodules").unlink()  # the commit still has it
    spares.refill()
    assert spares.paths == []


def test_one_that_is_too_large_is_not_tried_again_until_pruned(spares, monkeypatch):
    monkeypatch.setattr(spare, "MOST_BYTES", 1)
    spares.refill()
    assert (spares.paths, spares.wanted) == ([], False)
    remove_spares(spares.repository, spares.folder)
    assert spares.wanted


def test_the_oldest_makes_room(world, spares, monkeypatch):
    monkeypatch.setattr(spare, "MOST_SPARES", 1)
    spares.refill()
    spares.refill(world.make_repo(world.root / "other"))
    assert len(spares.paths) == len(list_worktrees(spares.repository)) == 1


def test_removal(spares):
    assert remove_spares(spares.repository, spares.folder) == 0
    spares.refill()
    size = remove_spares(spares.repository, spares.folder, dry_run=True)
    assert size and spares.paths
    assert remove_spares(spares.repository, spares.folder) == size
    assert (spares.paths, len(list_worktrees(spares.repository))) == ([], 1)
