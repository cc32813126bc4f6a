import os

import pytest

from sandbox.confinement.policy import Policy
from sandbox.git.repository import find_checkout
from sandbox.worktree.capture import capture
from tests.support.jobless import ODD_NAMES, files_under

pytestmark = pytest.mark.quick


def as_git_adds_it(world):
    world.git("add", "-A", "--sparse")
    return world.git("write-tree")


def outside_objects(world):
    found = files_under(world.repo)
    return {name: data for name, data in found.items() if not name.startswith(".git/objects")}


@pytest.mark.parametrize("split", ["false", "true"])
def test_capture_equals_add_all_and_touches_nothing(world, split):
    world.git("config", "core.splitIndex", split)
    world.commit({".gitignore": "*.log\n", "gone": "", "untracked later": "1"})
    world.write({"app.txt": "staged", "a.log": "", "forced.log": "", "intended": "1"})
    world.git("add", "-f", "app.txt", "forced.log")
    world.git("add", "-N", "intended")
    world.git("rm", "-q", "--cached", "untracked later")
    world.write({"app.txt": "unstaged", **dict.fromkeys(ODD_NAMES, "1")})
    (world.repo / "gone").unlink()
    before = outside_objects(world)
    snapshot = capture(find_checkout(world.repo), Policy())
    assert outside_objects(world) == before
    assert snapshot == (as_git_adds_it(world), [])


def test_a_clean_checkout_is_its_commit(world):
    assert capture(find_checkout(world.repo), Policy()) == (
        world.git("rev-parse", "HEAD^{tree}"),
        [],
    )


@pytest.mark.parametrize("files", [{}, {"first": "1"}], ids=["empty", "with a file"])
def test_before_the_first_commit(empty_world, files):
    empty_world.git("init", "-q", empty_world.repo, cwd=empty_world.root)
    empty_world.write(files)
    assert capture(find_checkout(empty_world.repo), Policy()).tree == as_git_adds_it(empty_world)


def test_huge_files_and_nested_repositories_are_left_out(world):
    world.make_repo(world.repo / "nested")
    world.write({"huge": "", "plan.md": "1"})
    os.truncate(world.repo / "huge", 2 << 30)
    snapshot = capture(find_checkout(world.repo), Policy())
    assert snapshot.left_out == ["huge", "nested"]
    assert world.git("diff", "--name-only", "HEAD", snapshot.tree) == "plan.md"


def test_absent_files_of_a_sparse_checkout_are_kept(world):
    world.commit({"in/a": "a", "out/b": "b"})
    world.git("sparse-checkout", "set", "in")
    world.write({"in/a": "edited", "elsewhere/new": "1"})
    tree = capture(find_checkout(world.repo), Policy()).tree
    assert world.git("diff", "--name-status", "HEAD", tree) == "A\telsewhere/new\nM\tin/a"


def test_in_the_middle_of_a_conflict(world):
    world.git("switch", "-qc", "other")
    world.commit({"app.txt": "theirs\n"})
    world.git("switch", "-q", "main")
    world.commit({"app.txt": "ours\n"})
    world.git("merge", "other", check=False)
    assert capture(find_checkout(world.repo), Policy()).tree == as_git_adds_it(world)
