"""Clearing a repository's caches, and keeping all of them together within a size."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.checkouts.caches import last_use, unused_caches
from orchestrator.checkouts.places import remove_places
from orchestrator.jobs.home import Home
from sandbox.git.client import GitError
from sandbox.git.repository import Repository
from sandbox.system.deletion import disk_usage, empty_trash, trash_folder
from sandbox.system.process import spawn_detached, take_lowest_priority

MOST_BYTES = 10 * 10**9
_PERIOD_SECONDS = 24 * 3600  # measuring them reads every folder


def clear_caches(home: Home, caches: Path) -> bool:
    """False if a process uses them."""
    if common_dir := last_use(home, caches).common_dir:
        with suppress(GitError, OSError):  # as when the repository is gone
            remove_places(home, Repository(common_dir))  # their setup has installed into the home
    with unused_caches(home, caches) as is_unused:
        if is_unused and caches.exists():  # moved first, so that no job waits for the deletion
            trash = home.folder("caches", trash_folder(caches.parent).name)
            caches.rename(trash / os.urandom(4).hex())
    empty_trash(caches.parent, measure=False)
    return is_unused


def evict(home: Home, spared: Iterable[Path], *, dry_run: bool = False) -> int:
    """Clear the least recently used, but for the folders in `spared`. Returns the bytes freed."""
    root, spared = home.root / "caches", set(spared)
    uses = {each: last_use(home, each) for each in root.glob("[0-9a-f]" * 16)}
    sizes = {each: disk_usage(each) for each in uses}
    freed = 0
    for caches in sorted(uses.keys() - spared, key=lambda each: uses[each].time):
        if sum(sizes.values()) - freed <= MOST_BYTES:
            break
        # One that was used while we measured has an open job by now.
        if last_use(home, caches) == uses[caches] and (dry_run or clear_caches(home, caches)):
            freed += sizes[caches]
    return freed


def evict_when_due(home: Home, spared: Callable[[], Iterable[Path]]) -> None:
    """In the background."""
    done = home.folder("locks") / "caches-evicted"
    if not done.exists():
        done.touch()
    elif time.time() - done.stat().st_mtime > _PERIOD_SECONDS:
        done.touch()
        spawn_detached(__name__, str(home.root), *map(str, spared()))


if __name__ == "__main__":
    take_lowest_priority()
    evict(Home(Path(sys.argv[1])), map(Path, sys.argv[2:]))
