"""Taking a confined run's commits, HEAD and index out of its private git directory.

No file of that directory is trusted. Confined git lists what it holds; objects arrive as a checked
pack, and refs and index entries go through the git commands that validate them.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sandbox.confinement.policy import Policy
from sandbox.git.changes import GITLINK
from sandbox.git.client import Git, GitError
from sandbox.git.index import (
    INDEX_OPTIONS,
    editing_index,
    index_checksum,
    nul_terminated,
    open_plain,
    parse_entry,
    removals,
    set_entries,
)
from sandbox.git.registry import HiddenHead, write_line
from sandbox.git.repository import Checkout, is_object_id
from sandbox.worktree.scratch_index import confined, import_lfs, import_objects

_MOST_READ_BYTES = 1 << 20
_LIST_INDEX = ("ls-files", "-z", "-t", "--stage")


@dataclass(frozen=True)
class PrivateGitStart:
    """The state of a private git directory when its run began. `branch` is a full ref name.

    If `head` is a hidden one, `shown` is the real HEAD.
    """

    head: str | None
    branch: str | None
    refs: dict[str, str]
    stamp: str
    index_checksum: int | None = None
    shown: str | None = None


def stamp(git_dir: Path) -> str:
    """Return a value that changes when git changes a ref or the index, by replacing its file."""
    facts: list[object] = [sorted(os.listdir(git_dir))]
    for name in ("HEAD", "index", "packed-refs", "refs"):
        with suppress(OSError):
            found = os.lstat(git_dir / name)
            facts.append((found.st_ino, found.st_size, found.st_ctime_ns))
    return repr([*facts, any(git_dir.glob("refs/*"))])


def import_commits(
    private_dir: Path,
    confinement: Policy | None,
    real: Checkout,
    start: PrivateGitStart,
    *,
    is_clone: bool = False,
) -> dict[str, str]:
    """Import a run's commits and index. Return, by name, those not on HEAD or its branch.

    Commits of another repository that HEAD builds on are returned too, as `remotes/NAME`.
    """
    # With no files in sight, since the worktree may be gone and none is needed.
    nowhere = Path("/dev/shm" if confinement else "/dev")
    options = (f"--git-dir={private_dir}", f"--work-tree={nowhere}", *INDEX_OPTIONS)
    git = confined(Git(nowhere, options), confinement)
    repository = real.repository
    head, branch, moved = _read_refs(git, start)
    fetched = {ref: each for ref, each in moved.items() if ref.startswith("refs/remotes/")}
    moved |= _autostashes(private_dir)
    if is_clone:
        _copy_origin(git, private_dir, real)

    is_module = real.git_dir == repository.common_dir  # whose repository is the job's own
    if not is_module:  # what was only fetched is not the job's, and may not pass our checks
        moved = {ref: each for ref, each in moved.items() if ref not in fetched}
    real_git = Git.at(real.git_dir)
    with editing_index(real) as index:
        replaced = _save_concurrent_work(real, real_git, index, start)
        before, after = set(index.fields(*_LIST_INDEX)), git.fields(*_LIST_INDEX)
        if not (private_dir / "index").exists():
            after = list(before)
        new = [parse_entry(line[2:]) for line in after if line not in before]
        blobs = [entry.object for entry in new if entry.mode != GITLINK]
        wanted = _validated_ids([*moved.values(), *([head] if head and head != start.head else [])])
        if wanted or blobs:
            known = [start.head] if start.head else []
            import_objects(git, repository, [*wanted, *_validated_ids(blobs)], known, "--local")
            import_lfs(private_dir, repository)
        _copy_entries(index, before, after)
    if os.path.lexists(private_dir / "info/sparse-checkout"):  # so its absent files are not deleted
        (real.git_dir / "info").mkdir(exist_ok=True)
        (real.git_dir / "info/sparse-checkout").touch()

    if is_module:
        repository.set_refs(fetched)
    elif head:
        built_on = (ref for ref, each in fetched.items() if repository.resolve(each))
        replaced |= {
            ref.removeprefix("refs/"): fetched[ref]
            for ref in built_on
            if repository.is_ancestor(fetched[ref], head)
        }
    elsewhere = replaced | {
        ref.removeprefix("refs/").removeprefix("heads/"): commit
        for ref, commit in moved.items()
        if ref not in fetched and ref != start.branch
    }
    if start.shown:  # so no ref may lead to what the run has built
        left = moved.get(start.branch or "")
        if left and not (head and repository.is_ancestor(left, head)):
            elsewhere["its branch before it left it"] = left
        if head and real.root is None and head != start.head:
            elsewhere["what it committed"] = head
        HiddenHead(start.shown, head or str(start.head), start.branch or "").write(real.git_dir)
        return elsewhere
    if start.branch in moved and not repository.swap_ref(
        start.branch, start.head, moved[start.branch]
    ):
        # A person moved it meanwhile. Their commit stays on it, and the run's is on HEAD.
        elsewhere[start.branch.removeprefix("refs/heads/")] = moved[start.branch]
        branch = None
    if head and (branch is None or branch != start.branch):
        real_git.run("update-ref", "--no-deref", "HEAD", head)
    if is_clone:
        return {name: each for name, each in elsewhere.items() if not name.startswith("tags/")}
    return elsewhere


def _save_concurrent_work(
    real: Checkout, git: Git, index: Git, start: PrivateGitStart
) -> dict[str, str]:
    """Return commits of what a person staged, or committed on a detached HEAD, during the run."""
    if real.root is None or start.index_checksum in (None, index_checksum(real.git_dir / "index")):
        return {}
    if not (head := git.text("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1))):
        return {}
    work = {}
    if head != start.head and not start.shown and not git.holds("symbolic-ref", "--quiet", "HEAD"):
        work["what was committed beside the run"] = head
    staged = index.text("write-tree", ok=(0, 128))
    if staged and [staged] != real.repository.trees(head):
        work["what was staged beside the run"] = real.repository.commit(staged, [head], "Staged")
    return work


def _read(path: Path) -> str:
    if not (file := open_plain(path)):
        return ""
    with file:
        return file.read(_MOST_READ_BYTES).decode(errors="replace")


def _autostashes(private_dir: Path) -> dict[str, str]:
    """Return the autostash commits of an unfinished merge or rebase, which no ref holds."""
    names = ("MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")
    return {name: commit for name in names if (commit := _read(private_dir / name).strip())}


def _copy_origin(git: Git, private_dir: Path, real: Checkout) -> None:
    if boundary := _validated_ids(_read(private_dir / "shallow").split()):
        write_line(real.git_dir / "shallow", "\n".join(boundary))
    if url := git.text("config", "remote.origin.url", ok=(0, 1)):
        real.git.run("remote", "add", "--", "origin", url)


def _validated_ids(ids: list[str]) -> list[str]:
    if odd := [each for each in ids if not is_object_id(each)]:
        raise GitError("for-each-ref", f"{odd[0][:80]!r} is not an object id.")
    return list(dict.fromkeys(ids))


def _read_refs(git: Git, start: PrivateGitStart) -> tuple[str | None, str | None, dict[str, str]]:
    """Return HEAD's commit and ref, and the commit of each moved ref and each stash entry."""
    head, branch, refs = None, None, {}
    # No object is read here: since the run began, `git gc` may have taken those of other branches.
    listing = git.text("for-each-ref", "--format=%(HEAD)%(refname) %(objectname)")
    for line in filter(None, listing.split("\n")):
        ref, object_id = line[1:].split(" ")
        if line[0] == "*":
            head, branch = object_id, ref
        if start.refs.get(ref) != object_id:
            refs[ref] = object_id
    if refs:
        ids = "\n".join(refs.values()).encode()
        kinds = git.text("cat-file", "--batch-check=%(objecttype)", stdin=ids).split("\n")
        refs = {ref: refs[ref] for ref, kind in zip(refs, kinds, strict=True) if kind == "commit"}
    if head is None:
        head = git.text("rev-parse", "--verify", "--quiet", "HEAD^{commit}", ok=(0, 1)) or None
    if top := refs.pop("refs/stash", None):
        entries = git.text("rev-list", "--walk-reflogs", "refs/stash", "--").split() or [top]
        refs |= {f"stash@{{{number}}}": commit for number, commit in enumerate(entries)}
    return head, branch, refs


def _copy_entries(index: Git, before: set[str], after: list[str]) -> None:
    """Update only the index entries that differ, so that git need not reread the other files."""
    differing = [parse_entry(line[2:]) for line in before.symmetric_difference(after)]
    if not differing:
        return
    paths = {entry.path for entry in differing}
    lines = [line for line in after if line.partition("\t")[2] in paths]
    entries = [parse_entry(line[2:]) for line in lines]
    set_entries(index, [*removals(sorted(paths), differing[0].object), *entries])
    if absent := [line.partition("\t")[2] for line in lines if line.startswith("S")]:
        index.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=nul_terminated(absent))
