"""Reaching Temporal, by its own variables and config file."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from orchestrator.errors import SidebranchError

_PATIENCE_SECONDS = 5


@asynccontextmanager
async def reaching(address: str) -> AsyncIterator[None]:
    """Give up on Temporal quickly, and by name."""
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
    """A worker listens for workflow tasks even while all its slots are taken."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    async with reaching(address_of(client)):
        return bool((await client.workflow_service.describe_task_queue(request)).pollers)
