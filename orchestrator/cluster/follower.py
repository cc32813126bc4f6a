"""The process that keeps the records of this home's cluster jobs up to date.

No job depends on it. It ends when none is left or the cluster is out of reach, and the next
command starts another.
"""

import asyncio
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from orchestrator.checkouts.session import Stop, killed
from orchestrator.cluster.protocol import STOP_SIGNAL, Progress, WorkflowResult, parcel_key
from orchestrator.cluster.sending import (
    connect,
    has_worker,
    note_workers,
    reaching,
    send,
    workflow_id,
)
from orchestrator.cluster.transport import Parcel, Remote, turn_prefix
from orchestrator.errors import NextStep, SidebranchError, with_error_codes
from orchestrator.jobs import states
from orchestrator.jobs.check_runs import own_key
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import count_changes, note_elsewhere
from orchestrator.jobs.home import Home, append_activity, private
from orchestrator.jobs.records import Dispatch, JobRecord, problem
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.workspace import pin, tip_of
from orchestrator.reports import announce
from orchestrator.runs.execute import recording_failure
from orchestrator.runs.run_context import RunContext
from orchestrator.runs.settle import move_branch
from orchestrator.tasks.dependencies import briefing, build_on_dependencies
from orchestrator.tasks.finish import Recorder, finish
from sandbox.git.registry import list_worktrees

_TICK_SECONDS = 0.1
_LOOKS_PER_SECOND = 40  # at Temporal, over all jobs
_RETRY_SECONDS = 2
_GIVE_UP_SECONDS = 60
_UNREACHABLE = ("CLUSTER_UNAVAILABLE", "REMOTE_UNAVAILABLE")
# A worker has no say in the rest, such as where the job's folders are.
_FROM_WORKER = (
    *("runs", "review_runs", "lineage", "fallback", "conflicted"),
    *("checks", "evidence", "warnings", "confined_on_worker"),
)


def take_progress(run_context: RunContext, progress: Progress) -> None:
    job, dispatch, path = run_context.job, run_context.job.dispatch, run_context.files.activity
    assert dispatch
    if progress.try_id != dispatch.try_id:
        if dispatch.try_id:
            append_activity(path, "\n[The worker was lost. The job starts again on another.]\n")
        dispatch.try_id, dispatch.log_seen = progress.try_id, 0
        dispatch.log_start = path.stat().st_size if path.exists() else 0
    if (unseen := progress.log_bytes - dispatch.log_seen) > 0:
        with open(path, "ab", opener=private) as log:
            log.write(progress.log[-unseen:].encode("latin-1"))
        dispatch.log_seen = progress.log_bytes
    job.run.cost_usd = progress.cost_usd


def latest_result(job: JobRecord) -> str | None:
    """Return the ref of the last try's result, for a turn that Temporal has forgotten."""
    assert job.dispatch
    remote = Remote(job.repository, job.dispatch.remote)
    return max(remote.refs(turn_prefix(job.id, job.dispatch.turn) + "result-"), default=None)


def take_outcome(run_context: RunContext, outcome: WorkflowResult) -> None:
    job = run_context.job
    if outcome.result:
        _take_result(run_context, outcome.result)
        if outcome.lost_tries:
            message = (
                f"The job lost its worker and started again ({outcome.lost_tries} lost)."
                " What the lost tries cost is not counted."
            )
            job.warn(problem("WORKER_LOST", message))
        return
    cause = f"No worker finished the job: {outcome.fault}."
    step = NextStep("Look at the workers' output, then start it again with {follow_up}.")
    lost = Stop("interrupted", problem("WORKER_LOST", cause, step))
    stop = killed(job.stop_signal) if job.stop_signal else lost
    states.end_run(job.run, stop.status, stop.error)


def _take_result(run_context: RunContext, ref: str) -> None:
    job = run_context.job
    repository, dispatch = job.repository, job.dispatch
    assert dispatch
    fetched = turn_prefix(job.id, dispatch.turn) + "result"
    commit = Remote(repository, dispatch.remote).receive(ref, into=fetched)
    parcel = Parcel.unpack(repository, commit, parcel_key(dispatch.log_key))
    pin(job, *parcel.pinned)
    repository.set_refs({fetched: None})
    for field in _FROM_WORKER:
        setattr(job, field, getattr(parcel.job, field))
    for name, data in parcel.texts.items():
        if name.startswith(("prompt-", "summary-")):
            with open(run_context.files.root / name, "wb", opener=private) as file:
                file.write(data)
    with open(run_context.files.activity, "ab", opener=private) as log:
        # Heartbeats carry only the log's end, so this try's part is written anew.
        if dispatch.try_id in (None, ref.rpartition("result-")[2]):
            log.truncate(dispatch.log_start)
        log.write(parcel.texts.get("activity.log", b""))

    pin(job)
    _leave_users_branch_alone(run_context)
    move_branch(run_context)
    count_changes(job)
    if job.checks and parcel.job.checks_key:  # the worker's key has none of our included files
        job.checks_key = own_key(job)
        run_context.events.save_checks(job, job.checks_key, job.checks)
    if parcel.job.evidence_key == parcel.job.key_for_evidence:
        job.evidence_key = job.key_for_evidence


def _leave_users_branch_alone(run_context: RunContext) -> None:
    job = run_context.job
    assert job.dispatch
    if not job.has_branch:
        return
    has_moved = job.repository.resolve(job.ref) not in (job.dispatch.branch_tip, tip_of(job))
    if has_moved or any(each.branch == job.branch for each in list_worktrees(job.repository)):
        message = f"{job.branch} was in use here while the job ran, so the job has a new branch."
        note_elsewhere(job, message)
        job.branch, job.has_worktree = f"{job.branch}-{len(job.runs)}", False


class Follower:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.stopping: dict[str, bool] = {}  # by the id of each unsettled cluster job
        self.last_success = time.monotonic()
        self._clients: dict[tuple[str, str], Client] = {}
        self._served: dict[str, tuple[float, bool]] = {}

    async def run(self, lock: int) -> None:
        tasks: dict[str, asyncio.Task[None]] = {}
        while self._read_queue() or not self._retire(lock):
            tasks = {job_id: task for job_id, task in tasks.items() if not task.done()}
            if time.monotonic() - self.last_success > _GIVE_UP_SECONDS:
                return  # the next caller may have the key or the network that we lack
            for job_id in self.stopping.keys() - tasks.keys():
                tasks[job_id] = asyncio.create_task(self._follow(job_id))
            await asyncio.sleep(_TICK_SECONDS)
        await asyncio.gather(*tasks.values(), return_exceptions=True)

    def _read_queue(self) -> bool:
        query = "SELECT id, stopping != '' FROM tasks WHERE kind = 'job' AND NOT needs_slot"
        self.stopping = dict(self.context.store.database.execute(query).fetchall())
        return bool(self.stopping)

    def _retire(self, lock: int) -> bool:
        # In the write lock: a job stored after this finds our lock free.
        with self.context.store.transaction():
            if self._read_queue():
                return False
            os.close(lock)
        return True

    async def _follow(self, job_id: str) -> None:
        job = self.context.store.get(job_id)
        if job.settled:
            return
        run_context = RunContext(job, self.context.home, Settings(), Recorder(self.context))
        try:
            with with_error_codes():
                await _Turn(self, run_context).follow()
        except SidebranchError as error:
            job.warn(problem(error.code, error.message))
            run_context.checkpoint()
            if not job.stop_signal:
                await asyncio.sleep(_RETRY_SECONDS)
                return
            states.end_run(job.run, "killed")
            message = "The kill did not reach the cluster, where the job may still be running."
            job.warn(problem("KILL_NOT_DELIVERED", message))
        except Exception:
            await asyncio.sleep(_RETRY_SECONDS)
            raise
        await asyncio.to_thread(finish, self.context, run_context)

    async def client(self, dispatch: Dispatch) -> Client:
        key = (dispatch.address, dispatch.namespace)
        if key not in self._clients:
            self._clients[key] = await connect(*key)
        return self._clients[key]

    async def is_served(self, client: Client, queue: str) -> bool:
        asked_at, answer = self._served.get(queue, (None, True))
        if asked_at is None or time.monotonic() - asked_at > _RETRY_SECONDS:
            self._served[queue] = (time.monotonic(), answer)
            self._served[queue] = (time.monotonic(), await has_worker(client, queue))
        return self._served[queue][1]


class _Turn:
    def __init__(self, follower: Follower, run_context: RunContext) -> None:
        assert run_context.job.dispatch
        self._follower, self._context = follower, follower.context
        self._run_context, self._job = run_context, run_context.job
        self._dispatch = run_context.job.dispatch

    @property
    def _is_stopping(self) -> bool:
        return self._follower.stopping.get(self._job.id, False)

    async def follow(self) -> None:
        """Return once the job's last run has its outcome."""
        if not self._dispatch.is_sent and not await self._send_after_dependencies():
            return
        client = await self._follower.client(self._dispatch)
        handle = client.get_workflow_handle(workflow_id(self._job), result_type=WorkflowResult)
        outcome = await self._watch(client, handle)
        self._job.stop_signal = self._context.store.get(self._job.id).stop_signal
        await asyncio.to_thread(take_outcome, self._run_context, outcome)
        self._job.forget("NO_WORKER", *_UNREACHABLE)

    async def _send_after_dependencies(self) -> bool:
        context, job = self._context, self._job
        while not self._is_stopping and set(job.after) & set(context.store.unsettled_ids()):
            self._follower.last_success = time.monotonic()
            await asyncio.sleep(_TICK_SECONDS * 5)
        if self._is_stopping:
            states.end_run(job.run, "killed")
            return False
        with recording_failure(self._run_context):
            await asyncio.to_thread(build_on_dependencies, context, job)
        if job.run.error:
            return False
        client = await self._follower.client(self._dispatch)
        await send(context, client, job, briefing(context, job))
        self._run_context.checkpoint()
        return True

    async def _watch(
        self, client: Client, handle: WorkflowHandle[object, WorkflowResult]
    ) -> WorkflowResult:
        ending = asyncio.create_task(self._outcome(handle))
        next_look, was_stopping = 0.0, False
        try:
            while not ending.done():
                if time.monotonic() >= next_look or self._is_stopping != was_stopping:
                    was_stopping = self._is_stopping
                    await self._look(client, handle)
                    pause = max(0.5, len(self._follower.stopping) / _LOOKS_PER_SECOND)
                    next_look = time.monotonic() + pause
                await asyncio.wait([ending], timeout=0.5)
            return ending.result()
        finally:
            ending.cancel()

    async def _outcome(self, handle: WorkflowHandle[object, WorkflowResult]) -> WorkflowResult:
        while True:
            try:
                return await handle.result()
            except WorkflowFailureError as error:
                return WorkflowResult(
                    None, fault=f"its workflow was ended in Temporal ({error.cause})"
                )
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    result = await asyncio.to_thread(latest_result, self._job)
                    return WorkflowResult(result, fault="Temporal no longer knows it")
                await asyncio.sleep(_RETRY_SECONDS)  # `_look` reports an outage

    async def _look(self, client: Client, handle: WorkflowHandle[object, WorkflowResult]) -> None:
        job, before = self._job, self._job.model_copy(deep=True)
        is_served = await self._follower.is_served(client, self._dispatch.queue)
        async with reaching(self._dispatch.address):
            try:
                activities = (await handle.describe()).raw_description.pending_activities
                started = [each for each in activities if each.HasField("last_started_time")]
                if self._is_stopping:
                    # With no worker at it, there may be none to pass a signal on.
                    await (handle.signal(STOP_SIGNAL) if started else self._end(handle))
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                return
        self._follower.last_success = time.monotonic()
        self._job.forget("CLUSTER_UNAVAILABLE")
        note_workers(job, is_served or bool(started))
        for activity in started:
            states.start_running(job)
            states.begin_run(job.run)
            for token in await client.data_converter.decode(activity.heartbeat_details.payloads):
                take_progress(self._run_context, Progress.opened(token, self._dispatch.log_key))
        if job != before:
            self._run_context.checkpoint()
        if job.status != before.status:
            announce(self._context, job)

    async def _end(self, handle: WorkflowHandle[object, WorkflowResult]) -> None:
        if self._job.status == "queued":
            await handle.terminate()
        else:  # it may have finished just now, and then its work counts
            await handle.signal(STOP_SIGNAL)
            with suppress(TimeoutError, WorkflowFailureError):
                await asyncio.wait_for(handle.result(), 2)
            await handle.terminate()


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[2]), False)
    asyncio.run(Follower(Context.at(Home(Path(sys.argv[1])))).run(int(sys.argv[2])))
