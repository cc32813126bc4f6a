"""A worktree with no job around it, and a shell that runs there as an agent would."""

import os
import subprocess

from sandbox.confinement.back_ends import confine
from sandbox.confinement.policy import Policy
from sandbox.git.repository import find_repository
from sandbox.worktree.create import create_worktree
from sandbox.worktree.gather import gather
from sandbox.worktree.private_git import close_private_git, open_private_git
from tests.support.tools import require

ODD_NAMES = ["café.txt", "報告.md", "-rf", "a b", "[x]*", ":(top)x", "new\nline", "not-\udcffutf8"]


class JoblessWorktree:
    def __init__(self, world, confined):
        self.world = world
        self.confined = confined and require("bwrap")
        self.root = world.state / "worktrees"
        self.path = self.root / "job"
        self.private = world.state / "data/git"
        self.rescued = world.state / "data/rescued"

    def create(self, source=None):
        self.source = source or self.world.repo
        self.repository = find_repository(self.source)
        self.base = self.world.git("rev-parse", "HEAD", cwd=self.source)
        self.worktree = create_worktree(
            self.repository, self.path, "job", self.base, source=self.source
        )
        return self.worktree

    @property
    def confinement(self):
        readable = (self.repository.root, self.source)
        hidden = (self.world.state,)
        return Policy((self.path,), readable, hidden) if self.confined else None

    def shell(self, script):
        """Run a script that must succeed. If confined, its private git directory stays open."""
        argv, env = ["sh", "-ec", script], dict(os.environ)
        if self.confined:
            inside = open_private_git(self.worktree, self.private, self.confinement)
            argv, env = confine(inside, argv, self.path), inside.environment(env)
        result = subprocess.run(argv, cwd=self.path, env=env, capture_output=True)
        assert result.returncode == 0, result.stderr.decode(errors="replace")
        return os.fsdecode(result.stdout).strip()

    def close(self):
        if not self.confined:
            return {}
        return close_private_git(self.worktree, self.private, self.confinement)

    def gather(self, **options):
        return gather(self.worktree, self.confinement, **options)

    def settle(self, script, **options):
        self.shell(script)
        self.elsewhere = self.close()
        return self.gather(rescue_to=self.rescued, **options)

    def git(self, *args):
        """Plain git, as a person runs it in the worktree."""
        return self.world.git(*args, cwd=self.path)

    def changes(self, tree):
        options = ("-r", "-z", "--name-status", "--ignore-submodules=none")
        fields = self.repository.git.fields("diff-tree", *options, self.base, tree)
        return dict(zip(fields[1::2], fields[::2], strict=True))

    def content(self, tree, path):
        return self.repository.git.text("cat-file", "blob", f"{tree}:{path}")


def files_under(folder):
    """Every file's content, for a comparison of before and after."""
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def add_submodule(world, name="lib", parent=None):
    """Commit a submodule, and return the repository that it was cloned from."""
    origin = world.root / f"{name}-origin"
    if not origin.exists():
        world.make_repo(origin)
    allowed = ("-c", "protocol.file.allow=always")
    world.git(*allowed, "submodule", "add", "-q", origin, name, cwd=parent)
    world.git(*allowed, "submodule", "update", "-q", "--init", "--recursive", cwd=parent)
    world.git("commit", "-q", "-m", "Add a submodule", cwd=parent)
    return origin
