"""Somebody at work in the user's checkout and in the jobs' worktrees, and what they may expect.

Each write is a line that occurs nowhere else, so it can be looked for wherever it went.
"""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.proofs.observing import assert_sound, collect_garbage, files_in, lines_in, lines_on_disk

# Files that the scenes change, delete and add, and one that nothing else touches.
PATHS = ("app.txt", "README.md", "docs/new.txt", "later/more.txt", "own.txt")


class Person:
    def __init__(self, world):
        self.world = world
        # What an editor that has a file open would save, if the file went from under it.
        self._buffers = {
            root / name: text for root in self._roots() for name, text in files_in(root).items()
        }
        self._written, self._on_target = {}, []

    def _roots(self):
        """Not the pool's checkouts, in which nobody may work."""
        found = self.world.state.glob("worktrees/my-repo/*")
        return [self.world.repo, *(each for each in found if not each.name.startswith("work-"))]

    def _write(self, root, name):
        path, line = root / name, f"person-{len(self._written)}"
        with suppress(FileNotFoundError):  # its folder has gone, or is not there yet
            text = path.read_text("utf-8") if path.exists() else self._buffers.get(path, "")
            path.write_text(f"{text}{line}\n", "utf-8")
            self._written[line] = root, name

    def _git(self, root, *arguments):
        """None if it fails, as on a lock."""
        result = subprocess.run(["git", "-C", root, *arguments], capture_output=True, text=True)
        return result.stdout.strip() if result.returncode == 0 else None

    def save(self):
        """Edit the files that are there, and create the others."""
        for root in self._roots():
            for name in PATHS:
                self._write(root, name)

    def commit(self):
        """Commit a file in each place. Move the target also where the index is locked."""
        repo = self.world.repo
        for number, root in enumerate(self._roots()):
            self._write(root, name := f"committed-{number}.txt")
            self._git(root, "add", name)
            if self._git(root, "commit", "-m", "By a person", "--", name) and root == repo:
                self._on_target.append(self.world.git("rev-parse", "main"))
        old = self.world.git("rev-parse", "main")
        new = self.world.git("commit-tree", "-p", old, "-m", "Moved", f"{old}^{{tree}}")
        if self._git(repo, "update-ref", "refs/heads/main", new, old) is not None:
            self._on_target.append(new)

    def assert_nothing_lost(self, jobs):
        """Of what was done since this was last asked."""
        world, written, on_target = self.world, self._written, self._on_target
        self._written, self._on_target = {}, []
        assert_sound(world)
        assert set(on_target) <= set(world.git("rev-list", "main").split())
        in_checkout = lines_on_disk(world.repo)
        missing = {line: place for line, place in written.items() if line not in in_checkout}
        assert not [name for root, name in missing.values() if root == world.repo]

        def lost():
            found = lines_on_disk(*self._roots()) | named
            return {line: place for line, place in missing.items() if line not in found}

        named = set()
        if lost():
            collect_garbage(world)
            named = named.union(*map(self._named_in_warnings, jobs))
        if lost():
            for operation in {job.last_operation_id for job in jobs} - {None}:
                world.api.undo_operation(operation)
        assert not lost(), [(job.review, job.error, job.warnings) for job in jobs]

    def _named_in_warnings(self, job):
        text = "\n".join(each.message for each in job.warnings if each.code == "WORK_ELSEWHERE")
        commits = re.findall(r"\(([0-9a-f]{12})\)", text)
        folders = re.findall(r"are now in (/.*?): ", text)
        in_commits = (
            self.world.git("grep", "-h", "person-", *commits, check=False) if commits else ""
        )
        return lines_in(in_commits) | lines_on_disk(*map(Path, folders))
