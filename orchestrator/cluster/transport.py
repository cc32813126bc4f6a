"""How a job travels: as one commit on a git remote, under refs of our own.

That commit, a parcel, holds the job's record and texts as files, and its commits as parents.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from sandbox.git.client import GitError
from sandbox.git.repository import Repository

PREFIX = "refs/sidebranch/cluster/"
_RECORD = "job.json"
_ANSWER_SECONDS = 10
_TRANSFER_SECONDS = 1800


def turn_prefix(job_id: str, turn: int) -> str:
    return f"{PREFIX}{job_id}/{turn}/"


@dataclass(frozen=True)
class Parcel:
    job: JobRecord
    texts: Mapping[str, bytes]

    def pack(self, repository: Repository) -> str:
        job, git = self.job, repository.git
        record = json.dumps(job.model_dump(exclude_defaults=True), default=str).encode()
        entries = [
            f"100644 blob {git.text('hash-object', '-w', '--stdin', stdin=data)}\t{name}\n"
            for name, data in {_RECORD: record, **self.texts}.items()
        ]
        lineage = job.lineage
        commits = [lineage.head, lineage.base, lineage.overlay, job.run.update_to]
        commits += [run.head_commit for run in job.runs]
        commits += [job.capture.snapshot] if job.capture else []
        tree = git.text("mktree", stdin="".join(entries).encode())
        return repository.commit(tree, [each for each in commits if each], f"Job {job.id}")

    @classmethod
    def unpack(cls, repository: Repository, commit: str) -> "Parcel":
        git = repository.git
        names = git.fields("ls-tree", "-z", "--name-only", commit)
        texts = {
            name: git.run("cat-file", "blob", f"{commit}:{name}").stdout
            for name in names
            if re.fullmatch(r"[a-z]+(-\d+)?\.[a-z]+", name)
        }
        return cls(JobRecord.model_validate(json.loads(texts.pop(_RECORD))), texts)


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

    def _push(self, *refspecs: str) -> None:
        options = ("--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        self._run("push", *options, "--", self.name, *refspecs)

    def send(self, commit: str, ref: str) -> None:
        # git-lfs uploads from a hook, and our git runs none.
        if any((self.repository.common_dir / "lfs" / "objects").glob("*/*/*")):
            self._run("lfs", "push", self.name, commit)
        self._push(f"+{commit}:{ref}")

    def receive(self, ref: str, into: str) -> str:
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self._run("fetch", *options, "--refmap=", "--no-prune", "--", self.name, f"+{ref}:{into}")
        return self.repository.refs(into)[into]

    def receive_large_files(self, commit: str) -> None:
        if (self.repository.common_dir / "lfs").is_dir():
            self._run("lfs", "fetch", self.name, commit)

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
