"""Reaching Temporal, and handing a job's turn to it."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from orchestrator.cluster.protocol import WORKFLOW, Ticket, new_log_key, parcel_key, queue_for
from orchestrator.cluster.transport import Parcel, Remote, turn_prefix
from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import Dispatch, JobRecord, problem
from orchestrator.jobs.workspace import pin
from orchestrator.tasks.dependencies import briefing
from sandbox.git.repository import is_object_id

T = TypeVar("T")
_PATIENCE_SECONDS = 5


@asynccontextmanager
async def reaching(address: str) -> AsyncIterator[None]:
    """Raise CLUSTER_UNAVAILABLE if Temporal fails in the block, or is slow to answer."""
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            yield
    except (RPCError, RuntimeError, TimeoutError) as error:
        raise SidebranchError(
            "CLUSTER_UNAVAILABLE",
            f"Temporal at {address} can't be used: {str(error)[:300] or 'no answer'}. Check"
            " TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE and its key, or run the job locally.",
        ) from error


async def connect(address: str | None = None, namespace: str | None = None) -> Client:
    try:
        config = ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError, ValueError) as error:
        message = f"Temporal's settings can't be read: {error}. Fix its TEMPORAL_* variables."
        raise SidebranchError("INVALID_CONFIG", message) from error
    config["target_host"] = address or config.get("target_host") or "localhost:7233"
    config["namespace"] = namespace or config.get("namespace") or "default"
    async with reaching(config["target_host"]):
        return await Client.connect(**config)


def address_of(client: Client) -> str:
    return client.service_client.config.target_host


async def has_worker(client: Client, queue: str) -> bool:
    """Return whether a worker polls the queue, as it does even with all its slots taken."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    async with reaching(address_of(client)):
        return bool((await client.workflow_service.describe_task_queue(request)).pollers)


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    # On a thread of its own, since the caller's may have an event loop running.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()


@contextmanager
def sending(context: Context, job: JobRecord, *, waits: bool) -> Iterator[None]:
    """Send the job, unless it `waits` for others. Withdraw it if the block fails to store it."""
    cluster = context.settings.cluster
    remote = Remote(job.repository, cluster.remote)
    client = _wait_for(connect())
    queue = queue_for(cluster.task_queue, remote.url, job.run.agent)
    job.dispatch = Dispatch(
        address=address_of(client),
        namespace=client.namespace,
        queue=queue,
        remote=cluster.remote,
        turn=len(job.runs) - 1,
        heartbeat_seconds=cluster.heartbeat_seconds,
        log_key=new_log_key(),
    )
    note_workers(job, _wait_for(has_worker(client, queue)))
    remote.refs(turn_prefix(job.id, job.dispatch.turn))  # fails sooner than a push would
    try:
        if not waits:
            _wait_for(send(context, client, job, briefing(context, job) if job.reviews else ""))
        yield
    except BaseException:
        with suppress(SidebranchError):
            _wait_for(_withdraw(client, job))
        ref = turn_prefix(job.id, job.dispatch.turn) + "request"
        if job.repository.refs(ref):
            with suppress(SidebranchError):
                remote.delete([ref])
            job.repository.set_refs({ref: None})
        raise


async def _withdraw(client: Client, job: JobRecord) -> None:
    async with reaching(address_of(client)):
        await client.get_workflow_handle(workflow_id(job)).terminate()


def workflow_id(job: JobRecord) -> str:
    assert job.dispatch
    return f"sidebranch-{job.id}-{job.dispatch.turn}"


def note_workers(job: JobRecord, is_served: bool) -> None:
    job.forget("NO_WORKER")
    if not is_served:
        message = (
            f"No worker has {job.run.agent} and accepts this repository, so the job waits. Start"
            " `sidebranch worker` with its URL in `repositories` under [cluster], or kill the job."
        )
        job.warn(problem("NO_WORKER", message))


async def send(context: Context, client: Client, job: JobRecord, notes: str) -> None:
    """Push the request and start its workflow. Doing so twice starts it once."""
    dispatch = job.dispatch
    assert dispatch
    request = await asyncio.to_thread(_push_request, context, job, dispatch, notes)
    key = parcel_key(dispatch.log_key)
    async with reaching(dispatch.address):
        with suppress(WorkflowAlreadyStartedError):
            await client.start_workflow(
                WORKFLOW,
                Ticket(job.id, dispatch.turn, request, dispatch.heartbeat_seconds, key),
                id=workflow_id(job),
                task_queue=dispatch.queue,
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
            )
    dispatch.is_sent = True


def _push_request(context: Context, job: JobRecord, dispatch: Dispatch, notes: str) -> str:
    repository, files = job.repository, context.home.job_files(job.id)
    if job.run.update and not job.run.update_to:
        job.run.update_to = repository.resolve(f"refs/heads/{job.target}")
    dispatch.branch_tip = repository.resolve(job.ref)
    dispatch.log_start = files.activity.stat().st_size if files.activity.exists() else 0
    remote, ref = (
        Remote(repository, dispatch.remote),
        turn_prefix(job.id, dispatch.turn) + "request",
    )
    # Our own ref only names the request, so that no mirror carries it elsewhere.
    request = repository.git.text("for-each-ref", "--format=%(subject)", ref)
    if not is_object_id(request):
        prompts = map(files.prompt, range(len(job.runs)))
        texts = {path.name: path.read_bytes() for path in prompts}
        nowhere = Path("/")  # this machine's folders are nobody else's business
        places = dict.fromkeys(("common_dir", "worktree", "worktree_root"), nowhere)
        traveller = job.model_copy(update={**places, "source": None})
        parcel = Parcel(traveller, {**texts, "briefing.txt": notes.encode()})
        request = parcel.pack(repository, remote.shared_history(job), parcel_key(dispatch.log_key))
        pin(job, request)
        repository.set_refs({ref: repository.commit(repository.empty_tree(), [], request)})
    remote.send(request, ref)
    return request
