"""A git directory of its own for a confined run, so that git works and the repository is safe.

It borrows the repository's objects, and starts with copies of its refs and config and of the
worktree's HEAD and index. It lives for one run. Only confined git reads a confined run's. An
unconfined run gets one if its HEAD is hidden, so that its commits move no ref of the repository.

    folder/N/git       what the run may write: 0 is the worktree's, the rest its submodules'
    folder/N/config    its config as it began, which our own git uses there
    folder/N/objects   where it borrows from, likewise
    folder/N/pointer   shown in place of the `.git` file; without mounts, that is rewritten
    folder/N/start     the refs as they began

`folder` also has the protected paths as they began. A run gets a copy of the user's hooks. Those
that it installs are kept for the next in the worktree's own git directory, where no git looks.
"""

import filecmp
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sandbox.confinement.back_ends import in_use
from sandbox.confinement.policy import Policy
from sandbox.confinement.protected import restore_protected, save_protected
from sandbox.git.client import Git
from sandbox.git.hooks import find_hooks
from sandbox.git.index import copy_index, index_checksum, open_plain, reset_index
from sandbox.git.registry import (
    OWN_LOCK_REASON,
    HiddenHead,
    Worktree,
    point_at,
    read_line,
    share_filter_keys,
    write_line,
)
from sandbox.git.repository import Checkout, Repository
from sandbox.system.deletion import delete_folder
from sandbox.system.locks import locked
from sandbox.system.paths import file_stamp, is_folder, parents_of
from sandbox.worktree.import_commits import PrivateGitStart, import_commits, stamp
from sandbox.worktree.scratch_index import borrow_objects, object_folders
from sandbox.worktree.submodules import (
    all_submodules,
    declared_submodules,
    init_module,
    is_plain_folder,
    module_dirs,
)

_MARKER = "sidebranch-private"
_HOOKS, _HOOKS_PATH = "sidebranch-hooks", "sidebranch-hooks-path"
_LARGEST_HOOK = 1 << 20
# The login in a web address, or the whole line of a header, token or password.
_LOGIN = re.compile(
    r"(?:(?<=http://)|(?<=https://))[^/\s]+@|^\s*[\w-]*(?:extraheader|token|pass(?:word)?|secret)\s*=.*"
    r"|^\s*helper\s*=.*password=[^$].*",
    re.IGNORECASE | re.MULTILINE,
)
_OURS = ("config", "objects/info/alternates")
_NOT_COPIED = (
    *("include.", "includeif.", "extensions."),
    *("core.bare", "core.worktree", "core.repositoryformatversion"),
)
_OWN_SETTINGS = {
    "core.bare": "false",
    "core.fsmonitor": "false",
    "core.splitindex": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "commit.gpgsign": "false",  # the keys are hidden
    "tag.gpgsign": "false",
    "lfs.storage": "lfs",
}


@dataclass(frozen=True)
class PrivateGitDir:
    folder: Path

    @property
    def git_dir(self) -> Path:
        return self.folder / "git"

    @property
    def start(self) -> PrivateGitStart:
        return PrivateGitStart(**json.loads((self.folder / "start").read_bytes()))

    def view(self, real: Checkout, confinement: Policy | None) -> tuple[Checkout, Policy | None]:
        """Return the checkout and policy by which our git reads it, with its original config."""
        borrow_objects(self.folder, real.repository.common_dir)  # which may have been moved
        ours = [
            (self.folder / name, self.git_dir / name, False)
            for name in _OURS
            if file_stamp(self.git_dir, name) and not (self.git_dir / name).is_symlink()
        ]
        readable = [self.git_dir, real.repository.common_dir, *object_folders(real.repository)]
        inside = confinement and confinement.plus(readable=readable, binds=ours)
        return replace(real, git_dir=self.git_dir), inside


def find_private(checkout: Checkout) -> PrivateGitDir | None:
    """Return the private git directory that stands in for the checkout's during a run."""
    folder = read_line(checkout.git_dir / _MARKER)
    return PrivateGitDir(Path(folder)) if folder and Path(folder, "git/HEAD").exists() else None


def open_private_git(worktree: Worktree, folder: Path, confinement: Policy | None = None) -> Policy:
    """Make git in the worktree use the private directory, and return the confinement for that."""
    close_private_git(worktree, folder, confinement)
    # A login in the repository's config is a credential, unless the user has opened that file.
    config = worktree.repository.common_dir / "config"
    hides_logins = bool(confinement and config not in confinement.readable)
    has_mounts, confinement = bool(confinement and in_use().HAS_NAMESPACES), confinement or Policy()
    if hides_logins:
        holders = (config.parent, *config.parent.glob("worktrees/*"))
        configs = (config, *(each / "config" for top in holders for each in module_dirs(top)))
        confinement = confinement.plus(hidden=list(filter(_has_login, configs)))
    checkout = worktree.checkout
    folder.mkdir(0o700, parents=True)
    save_protected(confinement, folder)
    # Not by the worktree, where a link could make any folder pass for that of the hooks.
    shared = replace(checkout, git_dir=checkout.repository.common_dir, root=None)
    confinement = confinement.plus(readable=find_hooks(shared).outside)
    with locked(checkout.git_dir):
        if not (checkout.git_dir / "locked").exists():
            write_line(checkout.git_dir / "locked", OWN_LOCK_REASON)
        for number, each in enumerate((checkout, *all_submodules(checkout))):
            assert each.root
            private = PrivateGitDir(folder / str(number))
            _build(each, private, hides_logins=hides_logins)
            # A mount needs a file to lie on.
            point_at(each.root, each.git_dir if has_mounts else private.git_dir)
            confinement = confinement.plus(
                writable=[private.git_dir],
                readable=[each.repository.common_dir, *object_folders(each.repository)],
                binds=[(private.folder / "pointer", each.root / ".git", False)],
            )
    return confinement


def close_private_git(
    worktree: Worktree, folder: Path, confinement: Policy | None
) -> dict[str, str]:
    """Give the worktree the run's HEAD and index, and return its other commits by name.

    Only the branch that the worktree was on can move. After a failure, call it again.
    """
    if not folder.exists():
        return {}
    restore_protected(folder)
    elsewhere: dict[str, str] = {}
    if git_dir := worktree.find_git_dir():
        with locked(git_dir):
            checkout = worktree.checkout
            for each in list(all_submodules(checkout)):
                _keep_in_module(each, _close(each, confinement))
            elsewhere = _close(checkout, confinement)
            if read_line(git_dir / "locked") == OWN_LOCK_REASON:
                (git_dir / "locked").unlink()
    elif (folder / "0/start").exists():
        elsewhere = _close_unregistered(
            worktree.repository, PrivateGitDir(folder / "0"), confinement
        )
    delete_folder(folder)
    return elsewhere


@contextmanager
def throw_away_git(
    worktree: Worktree, folder: Path, branch: str, head: str | None
) -> Iterator[Path]:
    """Yield a private directory in which `branch` is checked out at `head`. Nothing is taken in."""
    checkout, private = worktree.checkout, PrivateGitDir(folder / "0")
    if is_unconfined := not find_private(checkout):
        _build(checkout, private)
        point_at(worktree.path, private.git_dir)
    write_line(private.git_dir / "HEAD", f"ref: refs/heads/{branch}")
    if head:
        (ref := private.git_dir / "refs/heads" / branch).parent.mkdir(parents=True, exist_ok=True)
        write_line(ref, head)
    try:
        yield private.git_dir
    finally:
        _point_back(checkout)
        if is_unconfined:
            delete_folder(folder)


def abandon_private_git(worktree: Worktree, folder: Path, to: Path) -> None:
    """Move away a private directory that can't be closed. The worktree's own counts again."""
    if git_dir := worktree.find_git_dir():
        for each in (worktree.checkout, *all_submodules(worktree.checkout)):
            _point_back(each)
        if read_line(git_dir / "locked") == OWN_LOCK_REASON:
            (git_dir / "locked").unlink()
    to.parent.mkdir(0o700, parents=True, exist_ok=True)
    shutil.move(folder, to)


def _close(checkout: Checkout, confinement: Policy | None) -> dict[str, str]:
    elsewhere = {}
    if private := find_private(checkout):
        start = private.start
        _keep_hooks(private, checkout)
        if stamp(private.git_dir) != start.stamp:
            view, inside = private.view(checkout, confinement)
            _restore_config(private)
            elsewhere = import_commits(view.git_dir, inside, checkout, start)
            _adopt_submodules(private.git_dir, checkout, inside)
    _point_back(checkout)
    return elsewhere


def _point_back(checkout: Checkout) -> None:
    if (marker := checkout.git_dir / _MARKER).exists():
        if checkout.root and checkout.root.is_dir():
            point_at(checkout.root, checkout.git_dir)
        marker.unlink()


def _restore_config(private: PrivateGitDir) -> None:
    """Restore the config and alternates that the directory began with. The run must be over."""
    for name in _OURS:
        place = private.git_dir / name
        is_inside = all(is_folder(private.git_dir / each) for each in parents_of(name))
        if is_inside and not is_folder(place):
            place.unlink(missing_ok=True)
            shutil.copyfile(private.folder / name, place)


def _keep_hooks(private: PrivateGitDir, checkout: Checkout) -> None:
    """Save the hooks that the run installed, as husky and pre-commit do, for later runs."""
    kept = checkout.git_dir / _HOOKS
    delete_folder(kept)
    if is_folder(private.git_dir / "hooks"):
        kept.mkdir()
        for hook in (private.git_dir / "hooks").iterdir():
            users = checkout.repository.common_dir / "hooks" / hook.name
            if hook.is_symlink() or (hook.is_file() and hook.stat().st_size < _LARGEST_HOOK):
                with suppress(PermissionError):
                    if hook.is_symlink() or not (users.exists() and filecmp.cmp(users, hook)):
                        shutil.copy2(hook, kept, follow_symlinks=False)
    if file := open_plain(private.git_dir / "config"):
        with file:
            config = file.read(_LARGEST_HOOK)
        if config != (private.folder / "config").read_bytes():
            query = ("config", "--no-includes", "--file", "-", "core.hooksPath")
            if path := Git(Path("/")).text(*query, stdin=config, ok=range(129)):
                write_line(checkout.git_dir / _HOOKS_PATH, path)


def _close_unregistered(
    repository: Repository, private: PrivateGitDir, confinement: Policy | None
) -> dict[str, str]:
    """Import the commits of a run whose worktree a person has removed by force."""
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as name:
        record = Path(name)  # stands in for the one that git deleted
        (record / "reftable").mkdir()
        write_line(record / "commondir", str(repository.common_dir))
        write_line(record / "HEAD", "ref: refs/heads/.invalid")
        write_line(record / _MARKER, str(private.folder))
        return _close(Checkout(repository, record, None, "", None, None), confinement)


def _keep_in_module(module: Checkout, commits: dict[str, str]) -> None:
    module.repository.set_refs({f"refs/heads/saved/{each}": each for each in commits.values()})


def _adopt_submodules(private_dir: Path, checkout: Checkout, confinement: Policy | None) -> None:
    """Give a git directory that is safe to use to each submodule that the run cloned."""
    cloned = set(module_dirs(private_dir))
    if not (cloned and checkout.root):
        return
    for path, name in declared_submodules(checkout.root).items():
        theirs, ours = (each / "modules" / name for each in (private_dir, checkout.git_dir))
        if theirs not in cloned or ours.exists() or not is_plain_folder(checkout.root, path):
            continue
        any_id = checkout.repository.empty_tree()
        module = init_module(ours, checkout.root / path, any_id)
        try:
            start = PrivateGitStart(None, None, {}, "")
            _keep_in_module(
                module, import_commits(theirs, confinement, module, start, is_clone=True)
            )
        except BaseException:
            delete_folder(ours)
            raise
        _adopt_submodules(theirs, module, confinement)


def _has_login(config: Path) -> bool:
    return bool(_LOGIN.search(read_line(config) or ""))


def _build(checkout: Checkout, private: PrivateGitDir, *, hides_logins: bool = False) -> None:
    assert checkout.root
    git_dir, common_dir = private.git_dir, checkout.repository.common_dir
    (git_dir / "refs").mkdir(parents=True)
    borrow_objects(git_dir, common_dir)
    share_filter_keys(checkout.repository, git_dir)
    (git_dir / "info").mkdir()
    for name in ("info/exclude", "info/attributes", "shallow"):
        with suppress(FileNotFoundError):
            shutil.copyfile(common_dir / name, git_dir / name)
    for name in ("info/sparse-checkout", "MERGE_HEAD", "MERGE_MSG"):
        with suppress(FileNotFoundError):
            shutil.copyfile(checkout.git_dir / name, git_dir / name)
    for index in (checkout.git_dir / "index", *checkout.git_dir.glob("sharedindex.*")):
        copy_index(index, git_dir / index.name)

    with suppress(FileNotFoundError):
        shutil.copytree(checkout.git_dir / _HOOKS, git_dir / "hooks", symlinks=True)
    for hook in common_dir.glob("hooks/*"):
        if hook.suffix != ".sample" and not os.path.lexists(copy := git_dir / "hooks" / hook.name):
            copy.parent.mkdir(exist_ok=True)
            with suppress(OSError):  # as git passes over a broken link
                (shutil.copytree if hook.is_dir() else shutil.copy2)(hook, copy)

    head, branch, refs = _read_refs(checkout)
    if hidden := HiddenHead.read(checkout.git_dir):
        head, branch = hidden.commit, hidden.branch or branch
        refs |= {branch: head} if branch else {}
    write_line(git_dir / "HEAD", f"ref: {branch}" if branch else str(head))
    listing = "".join(f"{value} {ref}\n" for ref, value in refs.items())
    (git_dir / "packed-refs").write_bytes(os.fsencode(listing))
    config = _config(checkout, is_sha256=len(head or checkout.repository.empty_tree()) == 64)
    config = _LOGIN.sub("", config) if hides_logins else config
    write_line(git_dir / "config", config)
    write_line(private.folder / "config", config)
    write_line(private.folder / "pointer", f"gitdir: {git_dir}")
    start = PrivateGitStart(head, branch, refs, stamp(git_dir), index_checksum(git_dir / "index"))
    if hidden:  # with no stamp, as its index must come back even if the run leaves it alone
        reset_index(replace(checkout, git_dir=git_dir), hidden.commit)
        start = replace(start, stamp="", shown=hidden.shown)
    write_line(private.folder / "start", json.dumps(asdict(start)))
    write_line(checkout.git_dir / _MARKER, str(private.folder))


def _read_refs(checkout: Checkout) -> tuple[str | None, str | None, dict[str, str]]:
    """Return HEAD's commit and ref, and the refs that a run may want to see."""
    prefixes = ("refs/heads/", "refs/remotes/", "refs/tags/", "refs/notes/", "refs/replace/")
    listing = checkout.git.text(
        "for-each-ref", "--format=%(HEAD)%(refname) %(objectname)", *prefixes
    )
    lines = [line for line in listing.split("\n") if line]
    refs = dict(line[1:].split(" ") for line in lines)
    if branch := next((line[1:].split(" ")[0] for line in lines if line[0] == "*"), None):
        return refs[branch], branch, refs
    if head := checkout.git.text("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1)):
        return head, None, refs
    return None, checkout.git.text("symbolic-ref", "HEAD"), refs


def _config(checkout: Checkout, *, is_sha256: bool) -> str:
    """Return a config file with the settings as they resolve in the worktree, includes too."""
    fields = checkout.git.fields("config", "--list", "-z", "--show-scope")
    scoped = list(zip(fields[::2], fields[1::2], strict=True))
    scopes = {"local", "worktree"}
    scopes |= {scope for scope, line in scoped if line.startswith("includeif.")} - {"command"}
    settings = [
        (key, value if newline else "true")
        for scope, line in scoped
        for key, newline, value in [line.partition("\n")]
        if scope in scopes and not key.startswith(_NOT_COPIED)
    ]
    settings += [*_OWN_SETTINGS.items(), ("core.repositoryformatversion", str(int(is_sha256)))]
    if hooks := read_line(checkout.git_dir / _HOOKS_PATH):
        settings = [each for each in settings if each[0] != "core.hookspath"]
        settings.append(("core.hookspath", hooks))
    if is_sha256:
        settings.append(("extensions.objectformat", "sha256"))
    return "\n".join(_config_lines(key, value) for key, value in settings)


def _config_lines(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, dot, name = rest.rpartition(".")
    header = f"{section} {_quoted(subsection)}" if dot else section
    return f"[{header}]\n\t{name} = {_quoted(value)}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
