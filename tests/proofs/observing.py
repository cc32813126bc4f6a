"""What a repository holds, read with plain git and no help from the product."""

import os
import re
import subprocess
from pathlib import Path


def files_in(root):
    found = {}
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in names if name != ".git"):
            found[str(path.relative_to(root))] = path.read_text(encoding="utf-8")
    return found


def lines_in(text):
    return set(re.findall(r"\b(?:user|job|person)-\d+\b", text))


def lines_on_disk(*roots):
    return lines_in("\n".join(text for root in roots for text in files_in(root).values()))


def checkout_state(world, root):
    """Its files, its branch, and what is staged and unstaged. None if it is not there."""
    if not os.path.exists(root):
        return None
    options = ("--porcelain=v2", "--branch", "--untracked-files=all")
    status = world.git("--no-optional-locks", "status", *options, cwd=root).splitlines()
    return files_in(root), [line for line in status if not line.startswith("# branch.oid")]


def litter(world):
    """Lock files and staging folders."""
    git_dir = world.repo / ".git"
    found = []
    for folder, folders, names in os.walk(git_dir):
        folders[:] = [name for name in folders if name != "objects"]
        found += [Path(folder, name) for name in names if name.endswith(".lock")]
    return [*found, *git_dir.glob("sidebranch-*"), *world.repo.glob(".sidebranch-*")]


def reachable_text(world):
    """All that a ref or a worktree's HEAD leads to, and that a mirror or bundle would carry."""
    listing = world.git("rev-list", "--all", "--objects", "--no-object-names")
    command = ["git", "-C", world.repo, "cat-file", "--batch"]
    result = subprocess.run(command, input=listing.encode(), capture_output=True, check=True)
    return result.stdout.decode(errors="replace")


def pinned_text(world):
    """All that `git gc` keeps: what refs lead to, and the packs that have a `.keep` file."""
    text = reachable_text(world)
    for keep in (world.repo / ".git/objects/pack").glob("*.keep"):
        listing = world.git("verify-pack", "-v", keep.with_suffix(".idx"))
        blobs = "".join(f"{each}\n" for each in re.findall(r"^(\w+) blob", listing, re.M))
        command = ["git", "-C", world.repo, "cat-file", "--batch"]
        result = subprocess.run(command, input=blobs.encode(), capture_output=True, check=True)
        text += result.stdout.decode(errors="replace")
    return text


def assert_sound(world):
    world.git("fsck", "--strict", "--no-dangling")
    assert litter(world) == []


def collect_garbage(world):
    world.git("reflog", "expire", "--expire=now", "--expire-unreachable=now", "--all")
    world.git("gc", "--quiet", "--prune=now")
