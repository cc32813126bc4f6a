"""What a repository's confined jobs download and share, and who may use or clear it when."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord
from sandbox.confinement.home_settings import tidy
from sandbox.confinement.policy import Policy, kind_of
from sandbox.system.locks import acquire_shared, try_acquire

# These link their files into a project, so they never use the user's stores. Outside the overlay
# they can also share blocks with a worktree, on a file system that has that.
_STORES = ("UV_CACHE_DIR", "pnpm_config_store_dir")
# Moved wherever their usual place can't be written, as without a layered home.
_MOVED = {
    "XDG_CACHE_HOME": ".cache",
    "PIP_CACHE_DIR": ".cache/pip",
    "PRE_COMMIT_HOME": ".cache/pre-commit",
    "GOCACHE": ".cache/go-build",
    "GOMODCACHE": "go/pkg/mod",
    "npm_config_cache": ".npm",
    "PNPM_HOME": ".local/share/pnpm",
    "YARN_CACHE_FOLDER": ".cache/yarn",
    "CARGO_HOME": ".cargo",
}
_CARGO_DOWNLOADS = ("registry", "git")
_CARGO_SETTINGS = ("config", "config.toml", "credentials", "credentials.toml")
_BROWSERS = ("ms-playwright", "Cypress")


class Use(NamedTuple):
    time: float
    common_dir: Path | None


def _lock(home: Home, caches: Path) -> Path:
    """It also says which repository used them, and when."""
    return home.folder("locks") / f"caches-{caches.name}"


def last_use(home: Home, caches: Path) -> Use:
    with suppress(FileNotFoundError):
        if name := _lock(home, caches).read_bytes():
            return Use(_lock(home, caches).stat().st_mtime, Path(os.fsdecode(name)))
    return Use(0, None)


def caches_of(home: Home, jobs: Iterable[JobRecord]) -> set[Path]:
    return {home.caches(job.common_dir) for job in jobs}


def shared_home(home: Home, common_dir: Path) -> Path:
    """One for each HOME: a client may start its server with another."""
    return home.caches(common_dir) / f"home-{zlib.crc32(os.fsencode(Path.home().resolve())):08x}"


@contextmanager
def unused_caches(home: Home, caches: Path) -> Iterator[bool]:
    """Whether nobody uses that folder. If so, nobody can until the block ends."""
    with ExitStack() as held:
        if (lock := try_acquire(_lock(home, caches))) is not None:
            held.callback(os.close, lock)
        yield lock is not None


@contextmanager
def using_caches(home: Home, job: JobRecord) -> Iterator[None]:
    """It may be nested. The first to come tidies the shared home."""
    caches = home.caches(job.common_dir)
    with unused_caches(home, caches) as is_first:
        if is_first:
            tidy(shared_home(home, job.common_dir), job.setup)
    with open(acquire_shared(lock := _lock(home, caches)), "rb"):
        with lock.open("r+b") as note:  # not emptied first, as others read it
            note.write(os.fsencode(job.common_dir))
        yield


def move_caches(
    home: Home, common_dir: Path, policy: Policy, env: Mapping[str, str]
) -> tuple[list[Path], dict[str, str]]:
    """The folders that a command must be able to write, and `env` with their names."""
    rules, env, folders = policy.rules(), dict(env), {}
    if value := env.pop("NPM_CONFIG_CACHE", None):
        env["npm_config_cache"] = value

    def folder(name: str) -> Path:
        folders[name] = home.folder("caches", home.caches(common_dir).name, name)
        return folders[name]

    def place_of(variable: str) -> Path:
        return Path.home() / (env.get(variable) or _MOVED[variable])

    closed = {
        variable: place_of(variable)
        for variable in _MOVED
        if kind_of(place_of(variable), rules) != "write"
    }
    env |= {variable: str(folder(variable.lower())) for variable in (*_STORES, *closed)}
    if policy.home:  # no hard link can lead from there to a worktree, so jobs may share it
        env["BUN_INSTALL_CACHE_DIR"] = str(folder("bun_install_cache_dir"))
    if users := closed.get("CARGO_HOME"):
        links = {name: users / name for name in _CARGO_SETTINGS}
        _link(folders["cargo_home"], links | {n: folder(f"cargo-{n}") for n in _CARGO_DOWNLOADS})
    if users := closed.get("XDG_CACHE_HOME"):
        opened = [each for each in (*policy.writable, *policy.readable) if users in each.parents]
        names = (*_BROWSERS, *(each.relative_to(users).parts[0] for each in opened))
        _link(folders["xdg_cache_home"], {name: users / name for name in names})
    return list(folders.values()), env


def _link(folder: Path, targets: Mapping[str, Path]) -> None:
    for name, target in targets.items():
        if target.exists():
            with suppress(FileExistsError):
                (folder / name).symlink_to(target)
