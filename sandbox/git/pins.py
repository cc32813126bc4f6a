"""Keeping commits and trees through `git gc`, where no push, mirror or bundle can find them.

They may hold the user's uncommitted work, so no ref leads to them. They lie in a pack with a
`.keep` file, which git leaves alone. A ref keeps only the user's own history that they build on.

After a `git gc`, such a pack may have the only copy of an object that a branch needs. So a pack is
deleted only for one that has all of its objects. Otherwise it loses its `.keep`, and git decides.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sandbox.git.repository import USERS_REFS, Repository
from sandbox.system.locks import locked
from sandbox.system.paths import sync, write_atomically

_PREFIX = "refs/sidebranch/jobs/"
_SHARED_ALREADY = ("remotes/", "published/")  # below the prefix: what was fetched or pushed


@dataclass
class _Record:
    pinned: list[str] = field(default_factory=list)
    history: list[str] = field(default_factory=list)  # the commits that have refs
    packed: list[str] = field(default_factory=list)
    pack: str | None = None


def pin_owners(repository: Repository) -> set[str]:
    names = {path.name for path in repository.pins_folder.glob("[!.]*")}
    return names | {ref.split("/")[3] for ref in repository.refs(_PREFIX)}


@dataclass(frozen=True)
class Pins:
    """The objects that one job, or one pooled checkout, keeps."""

    repository: Repository
    owner: str

    @property
    def prefix(self) -> str:
        return f"{_PREFIX}{self.owner}/"

    @property
    def has_record(self) -> bool:
        return self._file.exists()

    @property
    def exist(self) -> bool:
        repository = self.repository
        return self.has_record or bool(repository.exists and repository.refs(self.prefix))

    def add(self, *objects: str) -> None:
        """Keep these commits and trees too, with all that they reach."""
        repository = self.repository
        if set(objects) <= set(self._read().pinned) and self.has_record:
            return
        for folder in (self._file.parent.parent, self._file.parent):
            folder.mkdir(exist_ok=True)
        with locked(self._file.parent):
            record = self._read()
            refs = self._history_refs(record.history) if record.pinned else self._present_refs()
            new = sorted({*objects, *refs.values()}.difference(record.pinned, record.history))
            found, history = self._split(new, record.history)
            wanted, replaced = self._history_refs(history), None
            repository.set_refs({ref: wanted[ref] for ref in wanted.keys() - refs.keys()})
            if not found.issubset(record.packed):
                record.packed = sorted(found.union(record.packed or [self._owner_blob()]))
                replaced, record.pack = record.pack, self._write_pack(record.packed)
            record.pinned, record.history = sorted({*record.pinned, *objects, *new}), history
            write_atomically(self._file, json.dumps(asdict(record)).encode())
            repository.set_refs(dict.fromkeys(refs.keys() - wanted.keys()))
            if replaced:
                self._delete_pack(replaced)

    def sync(self) -> None:
        """Flush the pins to disk. Git has flushed the pack itself."""
        folder, keep = self.repository.common_dir, self._packs / f"{self._read().pack}.keep"
        sync([self._file, keep, *folder.glob(f"{self.prefix}**/*"), *folder.glob("reftable/*")])

    def drop(self) -> None:
        """Let the next `git gc` collect whatever nothing else needs."""
        self.repository.set_refs(dict.fromkeys(self.repository.refs(self.prefix)))
        self._file.unlink(missing_ok=True)
        for keep in self._packs.glob("*.keep"):  # a crash may have left one that is not on record
            with suppress(FileNotFoundError):
                if keep.read_bytes() == self._label:
                    keep.unlink()

    @property
    def commits(self) -> list[str]:
        pinned = self._read().pinned
        trees = self.repository.trees(*pinned) if pinned else []
        return [each for each in pinned if each not in trees]

    @property
    def size(self) -> int:
        """The bytes of the pack."""
        return sum(path.stat().st_size for path in self._packs.glob(f"{self._read().pack}.*"))

    @property
    def _file(self) -> Path:
        return self.repository.pins_folder / self.owner

    @property
    def _packs(self) -> Path:
        return self.repository.common_dir / "objects/pack"

    @property
    def _label(self) -> bytes:
        return f"sidebranch keeps this for {self.owner}\n".encode()

    def _read(self) -> _Record:
        try:
            return _Record(**json.loads(self._file.read_bytes()))
        except (FileNotFoundError, ValueError):  # a power cut may leave it empty
            return _Record()

    def _history_refs(self, commits: list[str]) -> dict[str, str]:
        return {f"{self.prefix}history/{commit}": commit for commit in commits}

    def _present_refs(self) -> dict[str, str]:
        """Return the refs that no record accounts for. What they keep is pinned in their place."""
        shared = tuple(self.prefix + name for name in _SHARED_ALREADY)
        refs = self.repository.refs(self.prefix)
        return {ref: value for ref, value in refs.items() if not ref.startswith(shared)}

    def _split(self, objects: list[str], history: list[str]) -> tuple[set[str], list[str]]:
        """Return what `objects` add to the user's history, and the commits that they build on."""
        git = self.repository.git.with_options("--no-replace-objects")
        trees = self.repository.trees(*objects)
        known = [f"^{commit}{suffix}" for commit in history for suffix in ("", "^{tree}")]
        options = ("--objects", "--no-object-names", "--boundary", "--ignore-missing", "--stdin")
        request = "".join(f"{each}\n" for each in (*objects, *known)).encode()
        committed = ("--not", *USERS_REFS, "HEAD", "--")
        lines = git.text("rev-list", *options, *committed, stdin=request).split()
        found = {line for line in lines if line[0] != "-"}
        edges = {line[1:] for line in lines if line[0] == "-"}.union(history)
        edges |= {each for each, tree in zip(objects, trees, strict=True) if each != tree} - found
        if len(edges) > 1:
            return found, git.text("merge-base", "--independent", *edges).split()
        return found, list(edges)

    def _owner_blob(self) -> str:
        """Return an object of this owner's alone, so that no two owners' packs have one name."""
        return self.repository.git.text("hash-object", "-w", "--stdin", stdin=self._label)

    def _write_pack(self, objects: list[str]) -> str:
        git = self.repository.git.with_options("-c", "pack.packSizeLimit=0")
        request = "".join(f"{each}\n" for each in objects).encode()
        options = ("--quiet", "--window=0", str(self._packs / "pack"))
        name = f"pack-{git.text('pack-objects', *options, stdin=request)}"
        (self._packs / f"{name}.keep").write_bytes(self._label)
        return name

    def _delete_pack(self, name: str) -> None:
        (self._packs / f"{name}.keep").unlink(missing_ok=True)
        if not any(self._packs.glob("multi-pack-index*")):  # which must not name a missing pack
            for suffix in ("idx", "pack", "rev"):
                (self._packs / f"{name}.{suffix}").unlink(missing_ok=True)
