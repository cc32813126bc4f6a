"""A single try at a job, in a process of its own on a worker.

Its standard input is its lifeline: a byte asks for a kill, and its end means that the try no longer
counts. It reports on standard output, a JSON object to a line.
"""

import json
import os
import select
import shutil
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from orchestrator.agents.catalog import choose_agent, known_agent, require_read_guard
from orchestrator.checkouts.admission import admit_confinement, is_confined
from orchestrator.checkouts.ports import claim_ports
from orchestrator.checkouts.session import INTERRUPTED, Stop, killed
from orchestrator.cluster import clones
from orchestrator.cluster.protocol import Progress, Ticket
from orchestrator.cluster.transport import Parcel, Remote, turn_prefix
from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.jobs import limits
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home, append_activity
from orchestrator.jobs.records import JobRecord, now
from orchestrator.jobs.workspace import pins_of
from orchestrator.runs.execute import execute, recording_failure
from orchestrator.runs.run_context import JobEvents, RunContext
from sandbox.git.repository import Repository
from sandbox.system.locks import locked
from sandbox.system.process import adopt_orphans

_LATEST = "refs/sidebranch/latest"  # tells the next fetch what we already have
_LOG_BYTES = 16_000
_REPORT_SECONDS = 0.25


def _tell(**news: str) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps(news).encode() + b"\n")


class _Events(JobEvents):
    descriptors = (0,)

    def __init__(self, job: JobRecord, activity: Path, try_id: str) -> None:
        assert job.dispatch
        self.task_id, self._job, self._dispatch = job.id, job, job.dispatch
        self._activity, self._try_id = activity, try_id
        self._stop: Stop | None = None
        self._report_due: float | None = 0

    def stop(self) -> Stop | None:
        if select.select([0], [], [], 0)[0]:
            self._stop = killed("SIGTERM") if os.read(0, 1) else INTERRUPTED
        if self._report_due is not None and time.monotonic() >= self._report_due:
            self._report()
        return self._stop

    def log(self, text: str) -> None:
        append_activity(self._activity, text)
        self.checkpoint(self._job)

    def checkpoint(self, job: JobRecord) -> None:
        self._report_due = self._report_due or time.monotonic() + _REPORT_SECONDS

    def _report(self) -> None:
        self._report_due = None
        with open(self._activity, "a+b") as log:
            size = log.tell()
            log.seek(max(0, size - _LOG_BYTES))
            tail = log.read().decode("latin-1")
        runs = self._job.runs[self._dispatch.turn :]
        costs = [run.cost_usd for run in runs if run.cost_usd is not None]
        progress = Progress(self._try_id, tail, size, sum(costs) if costs else None)
        _tell(progress=progress.sealed(self._dispatch.log_key))


def _fetch(context: Context, remote: Remote, ticket: Ticket) -> Parcel:
    repository, ref = remote.repository, turn_prefix(ticket.job_id, ticket.turn) + "request"
    is_first = not repository.refs(_LATEST)  # then the others wait, and the history comes once
    with locked(context.home.job_lock(repository.common_dir.name)) if is_first else nullcontext():
        remote.receive(ref, into=ref)
        repository.set_refs({_LATEST: ticket.request, "HEAD": ticket.request})  # pins build on HEAD
    return Parcel.unpack(repository, ticket.request, ticket.key)


def _make_ours(context: Context, repository: Repository, job: JobRecord, job_id: str) -> None:
    """Point the job at this worker's folders and branch, whatever the caller has sent."""
    job.id, job.common_dir, job.source = job_id, repository.common_dir, None
    job.worktree, job.worktree_root = clones.worktree_of(context, job_id), context.worktree_root
    job.branch, job.has_branch, job.has_worktree = clones.branch_of(job_id), False, False
    job.seen_tip = None
    job.subfolder = os.path.normpath(f"/{job.subfolder}").strip("/")


def _admit(context: Context, job: JobRecord) -> None:
    settings = context.settings
    job.confined = job.confined_on_worker = is_confined(settings)
    admit_confinement(settings, job)
    job.fallback = [each for each in job.fallback if _can_run(context, each)]
    agents = [known_agent(settings, job.run.agent)]
    agents += [choose_agent(settings, each)[0] for each in job.fallback]
    has_shell = any(agent.name == "shell" for agent in agents)
    has_commands = bool(job.setup or job.format or job.check_commands or has_shell)
    limits.check_access(context, job.access, runs_callers_commands=has_commands)
    for agent in agents:
        require_read_guard(agent, job.access, job.confined)
    job.port = claim_ports(context.home, job.id)


def _can_run(context: Context, choice: str) -> bool:
    with suppress(SidebranchError):
        return shutil.which(choose_agent(context.settings, choice)[0].executable) is not None
    return False


def _run(context: Context, remote: Remote, ticket: Ticket, try_id: str) -> None:
    parcel = _fetch(context, remote, ticket)
    job, folder = parcel.job, context.home.folder("data", ticket.job_id)
    _make_ours(context, remote.repository, job, ticket.job_id)
    for name, data in parcel.texts.items():
        (folder / name).write_bytes(data)
    events = _Events(job, context.home.job_files(job.id).activity, try_id)
    run_context = RunContext(job, context.home, context.settings, events)
    run_context.briefing = parcel.texts.get("briefing.txt", b"").decode()
    with recording_failure(run_context):
        _admit(context, job)
        execute(run_context)
    job.run.finished_at = now()
    if events.stop() == INTERRUPTED:
        _tell(fault="its worker shut down or lost touch")
        return
    clones.keep_uncommitted(context, job, try_id)
    new = [path for path in folder.glob("*.*") if path.name not in parcel.texts]
    texts = {path.name: path.read_bytes() for path in new}
    shared = remote.repository.git.text("rev-parse", f"{ticket.request}^@").split()
    result = Parcel(job, texts, pins_of(job).commits).pack(remote.repository, shared, ticket.key)
    # A name of its own: a late result from a lost worker replaces nothing.
    ref = f"{turn_prefix(job.id, ticket.turn)}result-{try_id}"
    remote.send(result, ref)
    _tell(result=ref, status=job.run.status)


def main(home: Home, try_id: str) -> None:
    adopt_orphans()
    with open(0, "rb", buffering=0, closefd=False) as lifeline:
        url, fields = json.loads(lifeline.readline())
    ticket = Ticket(**fields)
    context = Context.at(home)
    context.front_end = "mcp"  # `max_access` holds a remote caller as it holds a model
    repository = clones.clone_of(home, url, "sha256" if len(ticket.request) > 40 else "sha1")
    with locked(home.job_lock(f"{ticket.job_id}-worker")):
        try:
            with with_error_codes():
                _run(context, Remote(repository, clones.REMOTE), ticket, try_id)
        except SidebranchError as error:
            _tell(fault=error.message)
        finally:
            clones.remove_traces(context, repository, ticket.job_id)
    tidy = repository.git.with_options("-c", "gc.auto=6700", "-c", "gc.autoDetach=true")
    tidy.run("gc", "--auto", "--quiet", ok=range(256))


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])), sys.argv[2])
    os._exit(0)
