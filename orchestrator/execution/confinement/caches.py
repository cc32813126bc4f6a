"""What a repository's confined jobs download and share, and who may use or clear it when."""

import fcntl
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.jobs.home import Home
from sandbox.confinement.home_layers import tidy
from sandbox.confinement.policy import Policy, kind_of

# These link their files into a project, so they never use the user's stores. Outside the overlay
# they can also share blocks with a worktree, on a file system that has that.
_STORES = ("UV_CACHE_DIR", "pnpm_config_store_dir")
_NO_HARD_LINKS = {"UV_LINK_MODE": "copy", "pnpm_config_package_import_method": "clone-or-copy"}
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
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache",
    "CARGO_HOME": ".cargo",
}
_CARGO_DOWNLOADS = ("registry", "git")
_CARGO_SETTINGS = ("config", "config.toml", "credentials", "credentials.toml")
_BROWSERS = ("ms-playwright", "Cypress")


def _lock(home: Home, common_dir: Path) -> Path:
    return home.folder("locks") / f"caches-{home.caches(common_dir).name}"


def shared_home(home: Home, common_dir: Path) -> Path:
    """One for each HOME: a client may start its server with another."""
    return home.caches(common_dir) / f"home-{zlib.crc32(os.fsencode(Path.home().resolve())):08x}"


@contextmanager
def unused_caches(home: Home, common_dir: Path) -> Iterator[bool]:
    """Whether nobody uses `home.caches(common_dir)`. If so, nobody can until the block ends."""
    with _lock(home, common_dir).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


@contextmanager
def using_caches(home: Home, common_dir: Path) -> Iterator[None]:
    """It may be nested. The first to come tidies the shared home."""
    with unused_caches(home, common_dir) as is_first:
        if is_first:
            tidy(shared_home(home, common_dir))
    with _lock(home, common_dir).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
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
    if users := closed.get("CARGO_HOME"):
        links = {name: users / name for name in _CARGO_SETTINGS}
        _link(folders["cargo_home"], links | {n: folder(f"cargo-{n}") for n in _CARGO_DOWNLOADS})
    if users := closed.get("XDG_CACHE_HOME"):
        opened = [each for each in (*policy.writable, *policy.readable) if users in each.parents]
        names = (*_BROWSERS, *(each.relative_to(users).parts[0] for each in opened))
        _link(folders["xdg_cache_home"], {name: users / name for name in names})
    return list(folders.values()), env | _NO_HARD_LINKS


def _link(folder: Path, targets: Mapping[str, Path]) -> None:
    for name, target in targets.items():
        if target.exists():
            with suppress(FileExistsError):
                (folder / name).symlink_to(target)
