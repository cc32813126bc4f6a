"""How a job travels: as one commit on a git remote, under refs of our own.

That commit, a parcel, has the remote's history as its parents. All else is encrypted in its files:
the job's record, texts, commits and LFS contents, which may hold uncommitted work. The key travels
through Temporal, so neither the remote nor Temporal can read a job by itself.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen
from typing import IO

from cryptography.fernet import Fernet, InvalidToken

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from sandbox.git.client import GitError
from sandbox.git.lfs import lfs_file, new_lfs_files
from sandbox.git.repository import Repository, is_object_id
from sandbox.overlay.lineage import committed_part
from sandbox.worktree.scratch_index import import_lfs

PREFIX = "refs/sidebranch/cluster/"
_RECORD = "job.json"
_PIECE_BYTES = 16 << 20  # forges refuse large files
_ANSWER_SECONDS = 10
_TRANSFER_SECONDS = 1800


def turn_prefix(job_id: str, turn: int) -> str:
    return f"{PREFIX}{job_id}/{turn}/"


@dataclass(frozen=True)
class Parcel:
    job: JobRecord
    texts: Mapping[str, bytes]
    pinned: Sequence[str] = ()  # the commits that travel besides those which the record names

    def pack(self, repository: Repository, parents: list[str], key: str) -> str:
        job, lineage, git = self.job, self.job.lineage, repository.git
        commits = [lineage.head, lineage.base, lineage.overlay, job.run.update_to, *self.pinned]
        commits += [run.head_commit for run in job.runs]
        commits += [job.capture.snapshot] if job.capture else []
        record = json.dumps(job.model_dump(exclude_defaults=True), default=str).encode()
        entries = [
            f"100644 blob {git.text('hash-object', '-w', '--stdin', stdin=data)}\t{name}\n"
            for name, data in {_RECORD: record, **self.texts}.items()
        ]
        tree = git.text("mktree", stdin="".join(entries).encode())
        whole = repository.commit(tree, list(filter(None, commits)), f"Job {job.id}")
        return _seal(repository, whole, parents, key)

    @classmethod
    def unpack(cls, repository: Repository, parcel: str, key: str) -> "Parcel":
        git, commit = repository.git, _unseal(repository, parcel, key)
        names = git.fields("ls-tree", "-z", "--name-only", commit)
        texts = {
            name: git.run("cat-file", "blob", f"{commit}:{name}").stdout
            for name in names
            if re.fullmatch(r"[a-z]+(-\d+)?\.[a-z]+", name)
        }
        return cls(JobRecord.model_validate(json.loads(texts.pop(_RECORD))), texts, [commit])


def _seal(repository: Repository, commit: str, parents: list[str], key: str) -> str:
    """Return a commit on `parents` whose files are all that `commit` adds to them, encrypted.

    Each file is a piece of a pack or of an LFS file: its name, a line feed, and its next bytes.
    """
    git, revisions, blobs = repository.git, [commit, *(f"^{each}" for each in parents)], []

    def add(name: str, file: IO[bytes]) -> None:
        while piece := file.read(_PIECE_BYTES):
            token = Fernet(key).encrypt(f"{name}\n".encode() + piece)
            blobs.append(git.text("hash-object", "-w", "--stdin", stdin=token))

    with git.start("pack-objects", "--quiet", "--revs", "--stdout") as sender:
        assert sender.stdin and sender.stdout
        with sender.stdin:
            sender.stdin.write("".join(f"{each}\n" for each in revisions).encode())
        add(f"{commit}.pack", sender.stdout)
        _require_success(sender, "pack-objects")
    for path in new_lfs_files(repository, revisions):
        with path.open("rb") as file:
            add(path.name, file)
    listing = "".join(f"100644 blob {blob}\t{number:08}\n" for number, blob in enumerate(blobs))
    return repository.commit(git.text("mktree", stdin=listing.encode()), parents, "Encrypted job")


def _unseal(repository: Repository, parcel: str, key: str) -> str:
    """Bring what `_seal` encrypted into the repository, and return its commit."""
    git = repository.git
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as temporary:
        folder = Path(temporary)
        for blob in git.text("ls-tree", "--object-only", parcel).split():
            try:
                opened = Fernet(key).decrypt(git.run("cat-file", "blob", blob).stdout)
            except InvalidToken:
                reason = "The job can't be decrypted. Give callers and workers the same release."
                raise GitError("cat-file", reason) from None
            label, _, piece = opened.partition(b"\n")
            if not is_object_id((name := os.fsdecode(label)).removesuffix(".pack")):
                raise GitError("cat-file", "The job holds a file that is not one of ours.")
            path = folder / name if "." in name else lfs_file(folder / "lfs", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(piece)
        [pack] = folder.glob("*.pack")
        with git.start("unpack-objects", "-q") as receiver, pack.open("rb") as file:
            assert receiver.stdin
            with suppress(BrokenPipeError), receiver.stdin:
                shutil.copyfileobj(file, receiver.stdin)
            _require_success(receiver, "unpack-objects")
        import_lfs(folder, repository)
        return pack.stem


def _require_success(process: "Popen[bytes]", command: str) -> None:
    assert process.stderr
    fault = os.fsdecode(process.stderr.read())
    if process.wait():
        raise GitError(command, fault.strip()[-1000:])


@dataclass(frozen=True)
class Remote:
    repository: Repository
    name: str

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except GitError as error:
            reason = re.sub(r"://[^/\s]*@", "://", error.reason)  # a URL may hold a password
            raise SidebranchError(
                "REMOTE_UNAVAILABLE",
                f"The git remote {self.name!r} can't be used: {reason}\nSee that `git push` to it"
                " works with no prompt, or name another as `remote` under [cluster] in the config.",
            ) from error

    def _run(self, *args: str, timeout: float = _TRANSFER_SECONDS) -> str:
        git = self.repository.git.with_options("-c", "push.negotiate=true")
        with self._reaching():
            return os.fsdecode(git.run(*args, timeout=timeout).stdout).strip()

    @property
    def url(self) -> str:
        return self._run("remote", "get-url", "--", self.name)

    def refs(self, prefix: str) -> list[str]:
        listing = self._run("ls-remote", "--", self.name, f"{prefix}*", timeout=_ANSWER_SECONDS)
        return [line.split("\t")[1] for line in listing.splitlines()]

    def shared_history(self, job: JobRecord) -> list[str]:
        """Return the newest commits below the job that the remote has. The rest is encrypted."""
        bases = filter(None, (job.lineage.base, job.run.update_to))
        commits = [committed_part(self.repository, each) for each in bases]
        fetched = f"--remotes={self.name}"
        return self.repository.newest_shared(commits, fetched) or self.repository.newest_shared(
            commits, *self._run("ls-remote", "--heads", "--", self.name).split()[::2]
        )

    def _push(self, *refspecs: str) -> None:
        options = ("--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        self._run("push", *options, "--", self.name, *refspecs)

    def send(self, commit: str, ref: str) -> None:
        self._push(f"+{commit}:{ref}")

    def receive(self, ref: str, into: str) -> str:
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self._run("fetch", *options, "--refmap=", "--no-prune", "--", self.name, f"+{ref}:{into}")
        return self.repository.refs(into)[into]

    def delete(self, refs: list[str]) -> None:
        for start in range(0, len(refs), 500):
            self._push(*(f":{ref}" for ref in refs[start : start + 500]))


def clear_remote_refs(context: Context, repository: Repository) -> None:
    """Delete what our settled jobs left on their remotes. One that is offline keeps it for now."""
    store = context.store
    # Each sent job leaves a local ref, so a repository with none costs no call to a remote.
    sent = {ref: ref.removeprefix(PREFIX).split("/")[0] for ref in repository.refs(PREFIX)}
    jobs = [store.get(job_id) for job_id in set(sent.values()) if store.has(job_id)]
    for name in {job.dispatch.remote for job in jobs if job.dispatch}:
        done = tuple(
            turn_prefix(job.id, turn)
            for job in jobs
            if job.settled and job.dispatch and job.dispatch.remote == name
            for turn in range(len(job.runs))
        )
        remote = Remote(repository, name)
        with suppress(SidebranchError):
            remote.delete([ref for ref in remote.refs(PREFIX) if ref.startswith(done)])
            repository.set_refs({ref: None for ref in sent if ref.startswith(done)})
