"""The download caches that a repository's confined checkouts share.

No command can write to them. They gain only copies of what setup downloaded on a commit of the
user's own, so no job can spoil them for another.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.checkouts.pool import empty_pool
from orchestrator.jobs.home import Home
from orchestrator.jobs.workspace import ManagedCheckout
from sandbox.confinement.policy import Policy, kind_of
from sandbox.git.repository import Repository
from sandbox.system.deletion import delete_below, disk_usage, empty_trash, trash_folder
from sandbox.system.locks import acquire_shared, try_acquire
from sandbox.system.paths import is_folder, stamp

MOST_BYTES = 10 * 10**9
_EVICTION_SECONDS = 24 * 3600  # measuring them reads every folder
# Each variable, and where in the home its tool keeps a cache by default.
_CACHES = {
    "XDG_CACHE_HOME": ".cache",
    "UV_CACHE_DIR": ".cache/uv",
    "PIP_CACHE_DIR": ".cache/pip",
    "PRE_COMMIT_HOME": ".cache/pre-commit",
    "GOCACHE": ".cache/go-build",
    "GOMODCACHE": "go/pkg/mod",
    "npm_config_cache": ".npm",
    "PNPM_HOME": ".local/share/pnpm",
    "pnpm_config_store_dir": ".local/share/pnpm/store",
    "YARN_CACHE_FOLDER": ".cache/yarn",
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache",
    "CARGO_HOME": ".cargo",
}
_SHARED = (
    *(".cache", ".npm/_cacache", ".local/share/pnpm/store", ".local/share/uv/python", "go/pkg/mod"),
    *(".bun/install/cache", ".yarn/berry/cache", ".cargo/registry", ".cargo/git"),
    *(".m2/repository", ".gradle/caches", ".gradle/wrapper"),
)
_CARGO_SETTINGS = ("config", "config.toml", "credentials", "credentials.toml")
_COPY = ("cp", "-RPp", *["--reflink=auto"] * (sys.platform == "linux"))
_BROWSERS = ("ms-playwright", "Cypress")


def _lock(home: Home, caches: Path) -> Path:
    """Return the lock that their users share. It names their repository, and dates their use."""
    return home.folder("locks") / f"caches-{caches.name}"


@contextmanager
def using_downloads(home: Home, common_dir: Path) -> Iterator[Path]:
    """Keep the downloads from being cleared for the block, and yield their folder."""
    caches = home.caches(common_dir)
    with open(acquire_shared(lock := _lock(home, caches)), "rb"):
        with lock.open("r+b") as note:  # not emptied first, as others read it
            note.write(os.fsencode(common_dir))
        yield home.folder("caches", caches.name)


def moved_home(checkout: ManagedCheckout) -> Path:
    """Return the folder that holds a checkout's caches where its home has no layer."""
    return checkout.files.environment / "home"


def redirect_caches(
    checkout: ManagedCheckout, policy: Policy, env: Mapping[str, str]
) -> dict[str, str]:
    """Return `env` with each cache that the command could not write moved to where it can."""
    rules, env, root = policy.rules(), dict(env), Path.home()
    if value := env.pop("NPM_CONFIG_CACHE", None):
        env["npm_config_cache"] = value
    env.pop("BUN_INSTALL_CACHE_DIR", None)  # no hard link leads from these to another checkout
    users = {name: root / (env.get(name) or default) for name, default in _CACHES.items()}
    closed = [name for name, path in users.items() if kind_of(path, rules) != "write"]
    if not policy.home and not os.path.lexists(root := moved_home(checkout)):
        root.mkdir()
        _copy_missing(checkout.home.caches(checkout.spec.common_dir), root)
        cache, opened = users["XDG_CACHE_HOME"], (*policy.writable, *policy.readable)
        named = (each.relative_to(cache).parts[0] for each in opened if cache in each.parents)
        _link(root / ".cache", cache, (*_BROWSERS, *named))
        _link(root / ".cargo", users["CARGO_HOME"], _CARGO_SETTINGS)
    # Left to itself, pnpm puts its store on the project's mount.
    env.setdefault("pnpm_config_store_dir", str(users["pnpm_config_store_dir"]))
    return env | {name: str(root / _CACHES[name]) for name in closed}


def _link(folder: Path, users: Path, names: Iterable[str]) -> None:
    folder.mkdir(exist_ok=True)
    for name in names:
        if (users / name).exists():
            with suppress(FileExistsError):
                (folder / name).symlink_to(users / name)


def share_downloads(home: Home, common_dir: Path, written: Path) -> None:
    """Add what is new in the caches below `written`, in which no job's code may have run."""
    with using_downloads(home, common_dir) as downloads:
        for name in _SHARED:
            if is_folder(written / name):
                (downloads / name).mkdir(parents=True, exist_ok=True)
                _copy_missing(written / name, downloads / name)


def _copy_missing(source: Path, destination: Path) -> None:
    """Copy each entry that `destination` lacks. Others read there, so each appears whole."""
    for entry in source.iterdir():
        copy, draft = destination / entry.name, destination / f".draft-{os.urandom(6).hex()}"
        if is_folder(entry) and is_folder(copy):
            _copy_missing(entry, copy)
        elif not (os.path.lexists(copy) or entry.name.startswith(".draft-")):
            try:
                if is_folder(entry):
                    subprocess.run([*_COPY, entry, draft], check=True, capture_output=True)
                elif entry.is_file() or entry.is_symlink():
                    shutil.copy2(entry, draft, follow_symlinks=False)
                draft.rename(copy)
            except (OSError, subprocess.CalledProcessError):  # it is only a cache
                delete_below(destination, draft.name)


def clear_downloads(home: Home, caches: Path) -> bool:
    """Delete one repository's downloads, and return False if a command uses them."""
    if (lock := try_acquire(_lock(home, caches))) is None:
        return False
    with open(lock, "rb") as note:
        common_dir = os.fsdecode(note.read())
        if caches.exists():  # moved first, so that no job waits for the deletion
            trash = home.folder("caches", trash_folder(caches.parent).name)
            caches.rename(trash / os.urandom(4).hex())
    if common_dir:
        empty_pool(home, Repository(Path(common_dir)))  # its checkouts may link to them
    empty_trash(caches.parent)
    return True


def evict_downloads(home: Home, in_use: Iterable[Path], *, dry_run: bool = False) -> int:
    """Clear the least recently used, until all fit in `MOST_BYTES`. Return the bytes freed."""

    def last_use(caches: Path) -> int:
        return (stamp(_lock(home, caches)) or [0])[-1]

    uses = {each: last_use(each) for each in home.root.glob("caches/" + "[0-9a-f]" * 16)}
    sizes = {each: disk_usage(each) for each in uses}
    spared, freed = set(map(home.caches, in_use)), 0
    for caches in sorted(uses.keys() - spared, key=uses.__getitem__):
        if sum(sizes.values()) - freed <= MOST_BYTES:
            break
        # One that was used while we measured has an open job by now.
        if last_use(caches) == uses[caches] and (dry_run or clear_downloads(home, caches)):
            freed += sizes[caches]
    return freed


def is_eviction_due(home: Home) -> bool:
    """Return True once a day."""
    done = home.folder("locks") / "caches-evicted"
    is_due = done.exists() and time.time() - done.stat().st_mtime > _EVICTION_SECONDS
    if is_due or not done.exists():
        done.touch()
    return is_due
