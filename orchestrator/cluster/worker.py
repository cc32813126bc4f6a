"""The `worker` command, which offers this machine's agents to the cluster."""

import asyncio
import json
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    PollerBehaviorSimpleMaximum,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    Worker,
    WorkerTuner,
)

from orchestrator.agents import BUILT_IN
from orchestrator.agents.catalog import known_agent
from orchestrator.checkouts.admission import is_confined
from orchestrator.cluster.clones import clear_abandoned_jobs, clear_job, worker_context
from orchestrator.cluster.protocol import ACTIVITY, BUSY, Ticket, queue_for
from orchestrator.cluster.sending import address_of, connect, has_worker
from orchestrator.cluster.workflow import JobWorkflow
from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.jobs.context import Context
from orchestrator.jobs.settings import settings_path
from sandbox.system.locks import try_acquire
from sandbox.system.process import python_command

_BEAT_SECONDS = 0.5
_LINE_BYTES = 1 << 20


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class _Slots(CustomSlotSupplier):
    """The worker's slots over all queues. An open poll takes none, lest an idle queue hoard it."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._has_room = asyncio.Event()
        self._has_room.set()

    def change(self, by: int) -> None:
        self._free += by
        (self._has_room.set if self._free else self._has_room.clear)()

    @property
    def is_full(self) -> bool:
        return not self._free

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        await self._has_room.wait()
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        return None

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        pass


class _Activities:
    def __init__(self, context: Context, url: str, slots: _Slots) -> None:
        self._context, self._url, self._slots = context, url, slots

    @activity.defn(name=ACTIVITY)
    async def run(self, ticket: Ticket) -> str:
        if not re.fullmatch("[0-9a-f]{8} [0-9a-f]{40,64}", f"{ticket.job_id} {ticket.request}"):
            raise ApplicationError("its ticket is not one of sidebranch's")
        if self._slots.is_full:  # a poll that was open when the last slot went
            raise ApplicationError("no free slot", type=BUSY)
        self._slots.change(-1)
        _say(f"job {ticket.job_id}: started")
        try:
            answer = await self._run_process(ticket)
        finally:
            self._slots.change(+1)
        _say(f"job {ticket.job_id}: {answer.get('status') or answer['fault']}")
        if "result" not in answer:
            raise ApplicationError(answer["fault"][:500])
        return answer["result"]

    async def _run_process(self, ticket: Ticket) -> dict[str, str]:
        try_id = f"{activity.info().started_time:%Y%m%d%H%M%S%f}"
        process = await asyncio.create_subprocess_exec(
            *python_command(
                "orchestrator.cluster.remote_run", str(self._context.home.root), try_id
            ),
            cwd="/",
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
            limit=_LINE_BYTES,
        )
        assert process.stdin
        # Not as arguments, where `ps` would show the key and any password.
        process.stdin.write(json.dumps([self._url, asdict(ticket)]).encode() + b"\n")
        news: dict[str, str] = {}
        reading = asyncio.create_task(_read_news(process, news))
        stopping = asyncio.create_task(_until_stop_signal())
        sent, due = None, 0.0
        while not reading.done():
            try:
                # Temporal Cloud bills each heartbeat. A kill arrives in the answer to one.
                progress = news.get("progress")
                if progress != sent or stopping.done() or time.monotonic() >= due:
                    activity.heartbeat(*filter(None, [progress]))
                    sent, due = progress, time.monotonic() + ticket.heartbeat_seconds / 3
                await asyncio.wait([reading], timeout=_BEAT_SECONDS)
            except asyncio.CancelledError:
                details = activity.cancellation_details()
                if details and details.cancel_requested:
                    process.stdin.write(b"k")  # a kill: its work so far is the result
                else:
                    process.stdin.close()  # we are shutting down, or were given up for lost
        stopping.cancel()
        process.stdin.close()
        if await process.wait() != 0:
            await asyncio.to_thread(clear_job, self._context, self._url, ticket.job_id)
        return {"fault": "its process on the worker died", **news}


async def _until_stop_signal() -> None:
    """Wait for the workflow's stop signal, or until its history can't be followed."""
    info = activity.info()
    with suppress(RPCError):
        handle = activity.client().get_workflow_handle(
            info.workflow_id or "", run_id=info.workflow_run_id
        )
        async for event in handle.fetch_history_events(wait_new_event=True):
            if event.HasField("workflow_execution_signaled_event_attributes"):
                return


async def _read_news(process: asyncio.subprocess.Process, news: dict[str, str]) -> None:
    assert process.stdout
    async for line in process.stdout:
        with suppress(ValueError):  # cut short by its death
            news.update(json.loads(line))


def _offered_agents(context: Context) -> list[str]:
    settings = context.settings
    agents = [known_agent(settings, name) for name in dict.fromkeys([*BUILT_IN, *settings.agents])]
    return [agent.name for agent in agents if shutil.which(agent.executable)]


def _worker(client: Client, queue: str, run: Callable[..., object], slots: _Slots) -> Worker:
    return Worker(
        client,
        task_queue=queue,
        workflows=[JobWorkflow],
        activities=[run],
        tuner=WorkerTuner.create_composite(
            workflow_supplier=FixedSizeSlotSupplier(8),
            activity_supplier=slots,
            local_activity_supplier=FixedSizeSlotSupplier(1),
            nexus_supplier=FixedSizeSlotSupplier(1),
        ),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        max_cached_workflows=0,  # no workflow then waits for a worker that has died
        max_heartbeat_throttle_interval=timedelta(seconds=1),  # kills and logs ride on heartbeats
        disable_eager_activity_execution=True,
    )


async def _serve(context: Context, task_queue: str) -> None:
    settings, agents = context.settings, _offered_agents(context)
    client = await connect()
    await has_worker(client, task_queue)  # an unknown namespace fails here, by name
    stop, slots = asyncio.Event(), _Slots(settings.max_running)
    for name in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(name, stop.set)
    queues = {
        queue_for(task_queue, url, agent): _Activities(context, url, slots)
        for url in settings.cluster.repositories
        for agent in agents
    }
    workers = [_worker(client, queue, each.run, slots) for queue, each in queues.items()]
    async with AsyncExitStack() as running:
        for worker in workers:
            await running.enter_async_context(worker)
        _say(
            f"Ready on {task_queue} at {address_of(client)}: up to {settings.max_running} jobs"
            f" with {', '.join(agents)}. Ctrl-C hands its jobs to other workers."
        )
        await stop.wait()
        await asyncio.gather(*(worker.shutdown() for worker in workers))


def run_worker(context: Context, *, task_queue: str | None = None) -> None:
    """Serve until SIGINT or SIGTERM."""
    context = worker_context(context)
    cluster = context.settings.cluster
    if not cluster.repositories:
        raise SidebranchError(
            "INVALID_CONFIG",
            f"{settings_path()}: a worker takes only the repositories that it lists."
            ' Add `repositories = ["URL"]` under [cluster].',
        )
    is_confined(context.settings)
    with with_error_codes():
        if try_acquire(context.home.job_lock("worker")) is None:
            message = "A worker already uses this state. Give each its own SIDEBRANCH_HOME."
            raise SidebranchError("INVALID_CONFIG", message)
        for url in cluster.repositories:
            clear_abandoned_jobs(context, url)
    asyncio.run(_serve(context, task_queue or cluster.task_queue))
