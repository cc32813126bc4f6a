import subprocess

import pytest

from sandbox.git.repository import find_repository
from sandbox.worktree.fingerprint import fingerprint

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git status; git gc -q; git branch other; git worktree add -q ../linked", []),
        ("echo 1 > merged; git add merged; git commit -qm Merged merged", []),
        ("echo 1 >> app.txt", ["the main checkout"]),
        ("echo again >> README.md", ["the main checkout"]),
        ("touch new", ["the main checkout"]),
        ("git switch -qc other", ["the main checkout"]),
        ("git config core.hooksPath elsewhere", ["git's config"]),
        ("touch .git/hooks/pre-commit", ["git's hooks"]),
        ("git stash store $(git stash create)", ["the stash"]),
    ],
)
def test_what_trips_it(world, command, expected):
    world.write({"README.md": "edited before the job\n"})
    repository = find_repository(world.repo)
    before = fingerprint(repository, world.repo)
    subprocess.run(["sh", "-ec", command], cwd=world.repo, check=True)
    after = fingerprint(repository, world.repo)
    assert [name for name in after if after[name] != before[name]] == expected
