"""One process that keeps the records of all this home's cluster jobs up to date.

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

from orchestrator.cluster.connection import connect, has_worker, reaching
from orchestrator.cluster.protocol import STOP_SIGNAL, Outcome, Progress
from orchestrator.cluster.receiving import latest_result, take_outcome, take_progress
from orchestrator.cluster.sending import note_workers, send, workflow_id
from orchestrator.errors import SidebranchError, named_failures
from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import Dispatch, problem
from orchestrator.jobs.settings import Settings
from orchestrator.reports import announce
from orchestrator.runs.execute import recording_failure
from orchestrator.runs.run_context import RunContext
from orchestrator.tasks.dependencies import briefing, build_on_dependencies
from orchestrator.tasks.finish import Recorder, finish

_TICK_SECONDS = 0.1
_LOOKS_PER_SECOND = 40  # at Temporal, over all jobs
_RETRY_SECONDS = 2
_GIVE_UP_SECONDS = 60
_UNREACHABLE = ("CLUSTER_UNAVAILABLE", "REMOTE_UNAVAILABLE")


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
            with named_failures():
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
        self._run_context, self._job, self._dispatch = (
            run_context,
            run_context.job,
            run_context.job.dispatch,
        )

    @property
    def _is_stopping(self) -> bool:
        return self._follower.stopping.get(self._job.id, False)

    async def follow(self) -> None:
        """Return once the job's last run has its outcome."""
        if not self._dispatch.is_sent and not await self._send_after_dependencies():
            return
        client = await self._follower.client(self._dispatch)
        handle = client.get_workflow_handle(workflow_id(self._job), result_type=Outcome)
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
        await send(
            context, await self._follower.client(self._dispatch), job, briefing(context, job)
        )
        self._run_context.checkpoint()
        return True

    async def _watch(self, client: Client, handle: WorkflowHandle[object, Outcome]) -> Outcome:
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

    async def _outcome(self, handle: WorkflowHandle[object, Outcome]) -> Outcome:
        while True:
            try:
                return await handle.result()
            except WorkflowFailureError as error:
                return Outcome(None, fault=f"its workflow was ended in Temporal ({error.cause})")
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    result = await asyncio.to_thread(latest_result, self._job)
                    return Outcome(result, fault="Temporal no longer knows it")
                await asyncio.sleep(_RETRY_SECONDS)  # `_look` reports an outage

    async def _look(self, client: Client, handle: WorkflowHandle[object, Outcome]) -> None:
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

    async def _end(self, handle: WorkflowHandle[object, Outcome]) -> None:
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
