import os
from pathlib import Path

import pytest


@pytest.fixture
def state_of():
    """All of a checkout that a refusal must leave alone."""

    def read(world, root=None):
        root = Path(root or world.repo)
        files = {}
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name != ".git"]
            for path in (Path(folder, name) for name in (*folders, *names)):
                if path.is_symlink():
                    files[path] = os.readlink(path)
                else:
                    files[path] = path.stat().st_mode, path.is_file() and path.read_bytes()
        git_dir = Path(world.git("rev-parse", "--absolute-git-dir", cwd=root))
        litter = [*git_dir.glob("*.lock"), *git_dir.glob("sidebranch-*")]
        refs = world.git("for-each-ref", "refs/heads", "refs/stash")
        index = (git_dir / "index").read_bytes() if (git_dir / "index").exists() else None
        return files, index, refs, litter

    return read
