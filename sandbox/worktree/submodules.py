"""A worktree's submodules: each is a small repository that borrows the objects of the user's."""

import os
from collections.abc import Iterator
from pathlib import Path

from sandbox.git.client import Git
from sandbox.git.index import INDEX_OPTIONS, list_gitlinks
from sandbox.git.registry import point_at, read_line, write_line
from sandbox.git.repository import Checkout, Repository, find_repository
from sandbox.worktree.scratch_index import borrow_objects

# Commits that the user has too: the one that the submodule began on, and their branches.
_KNOWN = "refs/sidebranch/known/"
START_REF = f"{_KNOWN}start"


def module_at(git_dir: Path, root: Path) -> Checkout:
    return Checkout(Repository(git_dir), git_dir, root, "", None, None)


def is_plain_folder(root: Path, path: str) -> bool:
    """Return whether `path` is a folder inside `root`, with no link on the way to it."""
    folder = root / path
    return folder.is_dir() and os.path.realpath(folder) == os.path.join(root.resolve(), path)


def declared_submodules(root: Path) -> dict[str, str]:
    """Return the name of each submodule in `.gitmodules`, by path. Unsafe ones are left out."""
    listing = root / ".gitmodules"
    if listing.is_symlink() or not listing.is_file():
        return {}
    query = ("--file", str(listing), "-z", "--get-regexp", r"^submodule\..*\.path$")
    pairs = [
        each.partition("\n") for each in Git(Path("/")).fields("config", *query, ok=range(129))
    ]
    names = {path: key[len("submodule.") : -len(".path")] for key, _, path in pairs}
    return {
        path: name
        for path, name in names.items()
        if not {"", ".", ".."} & {*name.split("/"), *path.split("/")}
    }


def module_dirs(git_dir: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(git_dir / "modules"):
        if "HEAD" in files and "config" in files:
            folders.clear()
            yield Path(parent)


def _recorded_folder(git_dir: Path) -> Path:
    query = ("--file", str(git_dir / "config"), "core.worktree")
    return Path(os.path.normpath(git_dir / Git(Path("/")).text("config", *query, ok=(0, 1))))


def submodules_of(checkout: Checkout) -> dict[str, Checkout]:
    """Return the submodules that have a git directory, by path, whatever their `.git` says."""
    assert checkout.root
    root, found = checkout.root.resolve(), {}
    for git_dir in module_dirs(checkout.git_dir):
        folder = _recorded_folder(git_dir)
        if root in folder.parents:
            found[str(folder.relative_to(root))] = module_at(git_dir, folder)
    return found


def all_submodules(checkout: Checkout) -> Iterator[Checkout]:
    """Yield the submodules whose folders exist, at any depth, outermost first."""
    assert checkout.root
    for path, module in submodules_of(checkout).items():
        if is_plain_folder(checkout.root, path):
            yield module
            yield from all_submodules(module)


def init_module(git_dir: Path, root: Path, any_id: str) -> Checkout:
    object_format = "sha256" if len(any_id) == 64 else "sha1"
    git_dir.mkdir(parents=True)
    module = module_at(git_dir, root.resolve())
    # Rescue copies it file by file, over another, which only plain ref files allow.
    module.git.with_env(GIT_DEFAULT_REF_FORMAT="files").run(
        "init", "--quiet", "--template=", f"--object-format={object_format}"
    )
    module.git.run("config", "core.worktree", str(module.root))
    point_at(root, git_dir)
    return module


def repair_pointers(checkout: Checkout) -> None:
    """Make a checkout, its submodules and their git directories name each other."""
    assert checkout.root
    point_at(checkout.root, checkout.git_dir)
    for path, name in declared_submodules(checkout.root).items():
        git_dir = checkout.git_dir / "modules" / name
        if (git_dir / "config").exists() and is_plain_folder(checkout.root, path):
            module = module_at(git_dir, (checkout.root / path).resolve())
            module.git.run("config", "core.worktree", str(module.root))
            repair_pointers(module)


def populate(checkout: Checkout, source: Path | None) -> None:
    """Check out the empty submodules from the user's copies, never from the network."""
    assert checkout.root
    names = declared_submodules(checkout.root)
    if not names:
        return
    gitlinks = list_gitlinks(checkout.git, checkout.git_dir, checkout.git_dir / "index")
    for path, commit in gitlinks.items():
        if path not in names or not is_plain_folder(checkout.root, path):
            continue
        git_dir = checkout.git_dir / "modules" / names[path]
        if git_dir.exists() or os.listdir(checkout.root / path):
            continue
        lender = _lender(checkout.repository, names[path], source and source / path, commit)
        if lender is None:
            continue
        module = init_module(git_dir, checkout.root / path, commit)
        _borrow(module, lender, commit)
        module.git.with_options(*INDEX_OPTIONS).run("checkout", "--quiet", "--detach", commit)
        populate(module, source and source / path)


def _lender(parent: Repository, name: str, folder: Path | None, commit: str) -> Repository | None:
    # The repository's own copy first: the folder may be another job's, and go with it.
    candidates = [Repository(parent.common_dir / "modules" / name)]
    if folder and (folder / ".git").exists() and (found := find_repository(folder)):
        candidates.append(found)
    usable = (each for each in candidates if (each.common_dir / "HEAD").exists())
    return next((each for each in usable if each.resolve(commit)), None)


def _borrow(module: Checkout, lender: Repository, commit: str) -> None:
    # By a relative path, which still holds when the repository is moved.
    place = os.path.relpath(lender.common_dir, module.git_dir / "objects")
    borrow_objects(module.git_dir, Path(place))
    if shallow := read_line(lender.common_dir / "shallow"):
        write_line(module.git_dir / "shallow", shallow)
    refs = lender.refs("refs/heads/", "refs/remotes/", "refs/tags/")
    known = {ref.replace("refs/heads/", f"{_KNOWN}heads/", 1): value for ref, value in refs.items()}
    module.repository.set_refs({**known, START_REF: commit})
    settings = lender.git.fields(
        "config", "--local", "-z", "--get-regexp", r"^(remote|filter|user)\.", ok=(0, 1)
    )
    for key, _, value in (setting.partition("\n") for setting in settings):
        module.git.run("config", "--add", "--", key, value)


def is_own_work(module: Checkout, *revisions: str) -> bool:
    """Return whether `revisions` reach a commit that exists only in this worktree."""
    elsewhere = ("--remotes", f"--glob={_KNOWN}*")
    return bool(module.repository.git.text("rev-list", "-1", *revisions, "--not", *elsewhere))
