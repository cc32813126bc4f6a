import os

import pytest

from sandbox.worktree.include import copy_included
from tests.support.jobless import ODD_NAMES

pytestmark = pytest.mark.quick


def test_only_files_that_are_listed_and_ignored_are_copied(world, plain_jobless):
    world.commit({".gitignore": ".env*\nlocal/\n*.log\n", "tracked.cfg": "committed"})
    world.write({".worktreeinclude": ".env*\n!.env.prod\nlocal/\n*.cfg\n", "tracked.cfg": "edit"})
    odd = [f"local/{name}" for name in ODD_NAMES]
    world.write(dict.fromkeys([".env", ".env.prod", "a/.env", "x.log", "new.cfg", *odd], "1"))
    (world.repo / ".env").chmod(0o600)
    assert set(copy_included(world.repo, plain_jobless.create())) == {".env", "a/.env", *odd}
    assert (plain_jobless.path / ".env").stat().st_mode & 0o777 == 0o600
    world.write({".env": "changed in the job"}, cwd=plain_jobless.path)
    assert (world.read(".env"), plain_jobless.git("status", "-s")) == ("1", "")


def test_without_the_file_nothing_is_copied(world, plain_jobless):
    world.commit({".gitignore": ".env\n"})
    world.write({".env": "1"})
    assert copy_included(world.repo, plain_jobless.create()) == []


def test_nothing_is_overwritten_or_written_through_a_link(world, plain_jobless):
    world.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    world.write({".env": "1", "config/.env": "1"})
    worktree = plain_jobless.create()
    world.write({".env": "its own"}, cwd=plain_jobless.path)
    (plain_jobless.path / "config").symlink_to(world.home)
    assert copy_included(world.repo, worktree) == []
    assert world.read(".env", plain_jobless.path) == "its own"
    assert not (world.home / ".env").exists()


def test_links_still_reach_their_files(world, plain_jobless):
    world.commit({".gitignore": ".env*\n", ".worktreeinclude": ".env*\n"})
    world.write({"shared": "outside"}, cwd=world.home)
    (world.repo / ".env").symlink_to("../home/shared")
    (world.repo / ".env.local").symlink_to("app.txt")
    copy_included(world.repo, plain_jobless.create())
    assert world.read(".env", plain_jobless.path) == "outside"
    assert os.readlink(plain_jobless.path / ".env.local") == "app.txt"


def test_each_of_many_files_is_named(world, plain_jobless):
    world.commit({".gitignore": "deps/\n.env\n", ".worktreeinclude": "deps/\n.env\n"})
    world.write({".env": "", **{f"deps/{number % 9}/{number}": "" for number in range(1001)}})
    assert len(copy_included(world.repo, plain_jobless.create())) == 1002
    assert len(list(plain_jobless.path.glob("deps/*/*"))) == 1001
