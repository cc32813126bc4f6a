"""Running setup, and telling when a worktree needs it again or is no longer as good as new."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.checkouts.checkout_paths import read_text
from orchestrator.checkouts.surroundings import run_users_command, surroundings
from orchestrator.errors import SidebranchError
from orchestrator.jobs.findings import is_cache, is_cache_name, is_written_after
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord, SetUp, now
from orchestrator.jobs.workspace import pin
from orchestrator.runs.run_context import RunContext
from sandbox.git.client import Git, GitError
from sandbox.git.index import nul_terminated
from sandbox.git.three_way import changed_paths, merge_preferring_ours
from sandbox.overlay.lineage import overlay_commit
from sandbox.system.locks import acquire_shared, try_acquire
from sandbox.system.paths import parents_of, walk
from sandbox.worktree.gather import Gathered

_SHOWN_CHARS = 2000
_MANIFEST = re.compile(
    r".*lock.*|package\.json|pyproject\.toml|setup\.(py|cfg)|(requirements|constraints).*\.(txt|in)"
    r"|Cargo\.toml|go\.(mod|sum)|Gemfile|pom\.xml|composer\.json|mix\.exs|.*\.gradle(\.kts)?"
)


def run_setup(context: RunContext, setup: str) -> None:
    context.events.log(f"[Setup: {setup}]\n")
    with _making_way(context), surroundings(context) as around:
        outcome = run_users_command(context, around, setup)
    if not outcome.passed:
        raise SidebranchError(
            "SETUP_FAILED",
            f"The setup `{setup[:200]}` failed. Fix it, or what it needs, and try again."
            f" Its output ends:\n{outcome.output[-_SHOWN_CHARS:]}",
        )


@contextmanager
def _making_way(context: RunContext) -> Iterator[None]:
    """Tell those who set up spares that somebody waits for this setup."""
    with (
        open(acquire_shared(_setup_lock(context.home)), "rb") if context.job.port else nullcontext()
    ):
        yield


def _setup_lock(home: Home) -> Path:
    return home.folder("locks") / "setups"


def is_setup_awaited(home: Home) -> bool:
    if (lock := try_acquire(_setup_lock(home))) is not None:
        os.close(lock)
    return lock is None


def look_after_setup(context: RunContext) -> Gathered:
    job = context.job
    context.seen = context.workspace.look()
    gathered = context.seen.gathered
    assert gathered, "setup has just run there"
    job.prepared_ignored = [*gathered.ignored, *gathered.left_out, *gathered.nested]
    job.prepared_at = now()
    with suppress(FileNotFoundError):
        os.utime(context.files.included)  # what it did to the copies is not the job's either
    return gathered


def keep_setup_apart(context: RunContext, before: str) -> None:
    """What setup wrote joins the overlay, and so is not the job's change."""
    job, repository, lineage = context.job, context.job.repository, context.job.lineage
    gathered = look_after_setup(context)
    tree = merge_preferring_ours(repository, before, lineage.overlay or lineage.base, gathered.tree)
    job.lineage = replace(lineage, overlay=overlay_commit(repository, lineage.base, tree))
    if job.lineage.overlay:
        pin(job)


def note_set_up(context: RunContext, files: str, *, is_fresh: bool) -> None:
    job, gathered = context.job, context.seen.gathered if context.seen else None
    [tree], has_built = job.repository.trees(files), job.last_set_up.has_built
    job.set_up = SetUp(command=job.setup, tree=tree, at=now(), is_fresh=is_fresh)
    job.set_up.has_built = _has_built(context, gathered) if gathered else has_built
    if gathered and is_fresh:
        job.set_up.entries = sum(1 for _ in _ignored_entries(job, gathered))


def _has_built(context: RunContext, gathered: Gathered) -> bool:
    root, copied = context.job.worktree, context.workspace.copied
    holders = {each for path in copied for each in (path, *parents_of(path))}
    if any(
        not is_cache(root, path) and path.rstrip("/") not in holders for path in gathered.ignored
    ):
        return True
    # As after `pip install .`, which leaves a copy of the source among the dependencies.
    origins = "*venv/lib/*/site-packages/*.dist-info/direct_url.json"
    texts = map(read_text, (*root.glob(origins), *context.files.environment.glob(origins)))
    return any('"file://' in text and not re.search(r'"editable": ?true', text) for text in texts)


def may_have_stale_build(job: JobRecord, tree: str) -> bool:
    """Whether setup may have built from a file that has changed since. `setup_inputs` would say."""
    last = job.last_set_up
    if job.setup_inputs or not (job.setup and last.has_built):
        return False
    options = ("-r", "--quiet", "--no-renames", "--diff-filter=a")
    return not job.repository.git.holds("diff-tree", *options, last.tree, tree)


def _ignored_entries(job: JobRecord, gathered: Gathered) -> Iterator[str]:
    """Without caches; and none with no setup, since a merge's checks then get them too."""

    def is_skipped(path: str) -> bool:
        return is_cache_name(path.rpartition("/")[2])

    for top in (path.rstrip("/") for path in gathered.ignored if job.setup):
        if not is_cache(job.worktree, top, or_dependency=False):
            yield top
            yield from (
                path for path, _ in walk(job.worktree, top, is_skipped) if not is_skipped(path)
            )


def needs_setup(job: JobRecord, tree: str, *, was_updated: bool = False) -> bool:
    """Whether the command, or what it installs from, differs from when it ran."""
    last = job.last_set_up
    if not job.setup or last.command != job.setup:
        return bool(job.setup)
    try:
        changed = changed_paths(job.repository, last.tree, tree)
    except GitError:  # collected since
        return True
    if not words_of(job.setup).isdisjoint(changed):
        return True
    if job.setup_inputs:
        return bool(changed) and _any_matches(job, changed, job.setup_inputs)
    # A file that the command names may include those beside it, as requirements/dev.txt does.
    folders = {os.path.dirname(word) for word in words_of(job.setup)} - {""}
    return any(
        was_updated
        or _MANIFEST.fullmatch(name)
        or folder in folders
        or folder.endswith("requirements")
        for folder, name in map(os.path.split, changed)
    )


def words_of(command: str) -> set[str]:
    """Among them are the files and programs that it names."""
    return {word.removeprefix("./") for word in re.findall(r"[\w./+-]+", command)}


def _any_matches(job: JobRecord, paths: list[str], patterns: list[str]) -> bool:
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as folder:
        Path(folder, ".gitignore").write_text("\n".join(patterns), encoding="utf-8")
        git = Git(Path(folder), (f"--git-dir={job.common_dir}", f"--work-tree={folder}"))
        names = nul_terminated(f"./{path}" for path in paths)
        return bool(
            git.fields("check-ignore", "-z", "--stdin", "--no-index", stdin=names, ok=(0, 1))
        )


def is_as_good_as_new(context: RunContext, gathered: Gathered) -> bool:
    """Whether it holds nothing that a fresh checkout, its included files and setup would lack."""
    job, last = context.job, context.job.last_set_up
    root, since, copied = job.worktree, last.at.timestamp(), context.workspace.copied
    is_partial = (
        gathered.left_out or gathered.nested or gathered.dirty_submodules or gathered.unread
    )
    if is_partial or not last.is_fresh or last.command != job.setup:
        return False
    ignored = {path.rstrip("/") for path in gathered.ignored}
    entries = list(_ignored_entries(job, gathered))
    if len(entries) != last.entries or any(
        is_written_after(root / path, since) for path in (*copied, *entries)
    ):
        return False
    installed = context.files.environment.glob("venv/lib/*/site-packages/*.dist-info")
    empty = (
        root / path
        for path, entry in walk(root, skip=ignored.__contains__)
        if path not in ignored
        and isinstance(entry, os.DirEntry)
        and entry.is_dir(follow_symlinks=False)
        and not os.listdir(entry)
    )
    return not any(each.stat().st_ctime > since for each in (*installed, *empty))
