"""Keeping installers from hard-linking a cache into a worktree.

An edit in one job's `.venv` or `node_modules` would change every other's, and the user's.
"""

from pathlib import Path

_COPIES = {
    "UV_LINK_MODE": "copy",  # which still shares blocks where the file system can
    "pnpm_config_package_import_method": "clone-or-copy",
    "CONDA_ALWAYS_COPY": "true",
    "MAMBA_ALWAYS_COPY": "true",
}
_PNPM_FILES = ("pnpm-lock.yaml", "pnpm-workspace.yaml")


def without_hard_links(env: dict[str, str], own: Path) -> dict[str, str]:
    """Return `env` with installers told to copy. bun can't be, so it gets a cache in `own`."""
    names = {name.upper() for name in _COPIES}  # pnpm reads both cases
    kept = {name: value for name, value in env.items() if name.upper() not in names}
    return kept | _COPIES | {"BUN_INSTALL_CACHE_DIR": str(own / "bun")}


def for_older_pnpm(env: dict[str, str], worktree: Path) -> dict[str, str]:
    """Add npm's names for pnpm's variables in a pnpm project, as pnpm 10 reads only those."""
    if not any(any(worktree.glob(f"{top}{name}")) for name in _PNPM_FILES for top in ("", "*/")):
        return env
    return env | {name[1:]: value for name, value in env.items() if name.startswith("pnpm_config_")}
