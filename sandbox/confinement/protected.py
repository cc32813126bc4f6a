"""Putting back the protected paths that a back end could not hold.

No mount holds a symbolic link, and without mounts no entry of a writable folder is held at all.

    folder/links    the protected links, and where each leads
    folder/stamps   for each protected path, the stamps of the files at and below it
    folder/open     the folders that are left alone inside a protected one
    folder/copies   those files, under their own paths
"""

import filecmp
import json
import os
import shutil
import stat
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from sandbox.confinement.back_ends import in_use
from sandbox.confinement.policy import Policy
from sandbox.system.locks import locked

_LARGEST_COPY = 1 << 20  # a CLI may keep its own program there


def save_protected(policy: Policy, folder: Path) -> None:
    """Record the protected paths in `folder`, which must lie beside those of overlapping runs."""
    links = {str(path): os.readlink(path) for path in policy.protected if path.is_symlink()}
    _write(folder / "links", links)
    if not policy.protected or in_use().HAS_NAMESPACES:
        return
    named = {path.resolve() for path in policy.protected}
    loose = [path for path, rule in policy.rules().items() if rule.kind == "protected"]
    opened = {str(path.parent.resolve() / path.name): True for path in policy.unwatched}
    _write(folder / "open", opened)
    with locked(folder.parent):
        # What is there now may be the change of a run that is still going.
        earlier = {
            top: (note.parent, files)
            for note in folder.parent.glob("*/stamps")
            for top, files in _read(note).items()
        }
        stamps = {}
        for top in map(str, named.intersection(loose)):
            other, stamps[top] = earlier.get(top) or (None, _stamps(Path(top), opened))
            for file in map(Path, stamps[top]):
                source = _saved(other, file) if other else file
                with suppress(FileNotFoundError, PermissionError):
                    if source.lstat().st_size <= _LARGEST_COPY:
                        _copy(source, _saved(folder, file))
        _write(folder / "stamps", stamps)


def restore_protected(folder: Path) -> dict[Path, Path]:
    """Restore each protected path that has changed, and return where its replacement went."""
    kept = {}
    for name, target in _read(folder / "links").items():
        if not (os.path.islink(name) and os.readlink(name) == target):
            kept[Path(name)] = aside = _aside(Path(name))
            with suppress(FileNotFoundError):
                os.rename(name, aside)
            with suppress(FileNotFoundError, FileExistsError):
                os.symlink(target, name)
    if stamps := _read(folder / "stamps"):
        with locked(folder.parent):
            for name, before in stamps.items():
                kept |= _restore(Path(name), before, folder)
            (folder / "stamps").unlink()
    return kept


def _restore(top: Path, before: dict[str, list[int]], folder: Path) -> dict[Path, Path]:
    now, aside, kept = _stamps(top, _read(folder / "open")), _aside(top), {}
    # What is new goes first: it may be a link where a folder was.
    for name in (*now.keys() - before.keys(), *before):
        file, saved = Path(name), _saved(folder, Path(name))
        if now.get(name) == before.get(name) or _is_same(saved, file):
            continue
        kept[top] = aside
        with suppress(OSError):  # as in a folder that the run has closed; the warning names it
            if os.path.lexists(file):
                place = aside / file.relative_to(top)
                place.parent.mkdir(parents=True, exist_ok=True)
                os.rename(file, _aside(place) if os.path.lexists(place) else place)
            if os.path.lexists(saved):
                _copy(saved, file)
    return kept


def _stamps(top: Path, opened: Container[str]) -> dict[str, list[int]]:
    files = [str(top)]
    if not top.is_symlink():
        for parent, folders, names in os.walk(top):
            files += (os.path.join(parent, name) for name in (*folders, *names))
            folders[:] = [each for each in folders if os.path.join(parent, each) not in opened]
    stamps = {}
    for file in files:
        with suppress(OSError):
            found = os.lstat(file)
            if stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                stamps[file] = [found.st_ino, found.st_size, found.st_ctime_ns]
    return stamps


def _is_same(one: Path, other: Path) -> bool:
    with suppress(OSError):
        if one.is_symlink() or other.is_symlink():
            return one.readlink() == other.readlink()
        return one.stat().st_mode == other.stat().st_mode and filecmp.cmp(one, other, shallow=False)
    return False


def _saved(folder: Path, file: Path) -> Path:
    return folder / "copies" / file.relative_to("/")


def _aside(path: Path) -> Path:
    return path.with_name(f"{path.name}.rejected-{os.urandom(3).hex()}")


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, destination, follow_symlinks=False)


def _write(note: Path, value: object) -> None:
    note.write_text(json.dumps(value), encoding="ascii")


def _read(note: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(note.read_bytes()))
    except (FileNotFoundError, ValueError):  # it was cut short, and so no command had started
        return {}
