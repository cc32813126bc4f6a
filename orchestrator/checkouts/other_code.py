"""The ways in which a check could reach other code than the job's, and which we can't close."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from orchestrator.checkouts.checkout_paths import CheckoutPaths, read_text
from orchestrator.checkouts.session import CommandContext
from orchestrator.jobs.records import Warned, problem
from orchestrator.wording import name_some
from sandbox.git.changes import SYMLINK

MOST_INCLUDED = 1000  # more are data or dependencies, not settings
_CONFIG_SUFFIXES = ("toml", "json", "y*ml", "ini", "cfg", "conf", "config.*", "sh", "mk", "cmake")
_CONFIG_FILES = [
    f":(glob){folder}{name}"
    for folder in ("", "*/")
    for name in (".*", "Makefile", "conftest.py", *(f"*.{each}" for each in _CONFIG_SUFFIXES))
]


def bring_included_files(context: CommandContext) -> None:
    """Copy the included files that are missing, and point their paths at this checkout."""
    checkout = context.checkout
    if (names := checkout.copy_included()) and (paths := CheckoutPaths.of(context)):
        for name in names[:MOST_INCLUDED]:
            paths.in_file(checkout.path / name)
        os.utime(checkout.files.included)


def warn_of_other_code(warned: Warned, causes: Iterable[str]) -> None:
    warned.forget("TESTS_MAIN_CHECKOUT")
    if named := name_some(dict.fromkeys(causes)):
        message = (
            f"The job's tests may have reached other code than its own: {named}. Name paths from"
            " the top of the repository, and give jobs their own dependencies with `setup` in"
            " .sidebranch.toml."
        )
        warned.warn(problem("TESTS_MAIN_CHECKOUT", message))


def ways_to_other_code(context: CommandContext) -> Iterator[str]:
    """Yield each way in which a check could reach the user's code in place of the commit's."""
    yield from context.other_code
    if not (paths := CheckoutPaths.of(context)):
        return
    checkout, spec = context.checkout, context.checkout.spec
    crates = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo", ".crates.toml")
    if f"path+{paths.source.as_uri()}" in read_text(crates):
        yield "`cargo install` has put a build of the checkout on PATH"
    if paths.is_named_in((spec.setup or "").replace(" ", "\n")) or paths.is_named_in(
        spec.setup or ""
    ):
        yield "the setup command names the checkout"
    if checkout.path.is_relative_to(paths.source) and (paths.source / "node_modules").is_dir():
        yield "worktrees_dir lies in the checkout, whose node_modules Node then finds"
    if spec.confined:  # which hides the user's code
        return
    git, search = spec.repository.git, ("-z", "-l", "-I", "-F", "-e", str(paths.source))
    found = git.fields("grep", *search, context.commit, "--", *_CONFIG_FILES, ok=(0, 1))
    entries = git.fields("ls-tree", "-r", "-z", context.commit)
    names = [each.partition(":")[2] for each in found]
    names += (each.partition("\t")[2] for each in entries if each.startswith(SYMLINK))
    for name in (*names, *islice(checkout.copied, MOST_INCLUDED)):
        path = checkout.path / name
        if paths.holds(Path(os.path.realpath(path))) or paths.is_named_in(read_text(path)):
            yield f"{name} names the checkout"
