"""Only a worktree of ours is deleted."""

import pytest

from sandbox.git.registry import Worktree
from sandbox.git.repository import find_repository
from sandbox.worktree.delete import RemovalRefused, delete_worktree


@pytest.mark.parametrize("case", ["a link", "a file", "the repository's parent"])
def test_what_is_no_worktree_is_not_deleted(world, case):
    root = world.root / "root"
    inner = world.make_repo(root / "parent/repository")
    world.write({"file": "mine\n", "folder/file": "mine\n"}, root)
    (root / "link").symlink_to(root / "folder")
    path = root / {"a link": "link", "a file": "file"}.get(case, "parent")
    with pytest.raises(RemovalRefused):
        delete_worktree(Worktree(find_repository(inner), path), root)
    assert path.exists()
