"""A job's turn as a Temporal workflow: one activity, started again if its worker is lost."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from orchestrator.cluster.protocol import (
    ACTIVITY,
    BUSY,
    MOST_TRIES,
    STOP_SIGNAL,
    WORKFLOW,
    Ticket,
    WorkflowResult,
)


@workflow.defn(name=WORKFLOW, sandboxed=False)
class JobWorkflow:
    def __init__(self) -> None:
        self._stopping = False

    @workflow.signal(name=STOP_SIGNAL)
    def stop(self) -> None:
        self._stopping = True

    @workflow.run
    async def run(self, ticket: Ticket) -> WorkflowResult:
        lost, fault = 0, ""
        while lost < MOST_TRIES and not self._stopping:
            try:
                return WorkflowResult(await self._try(ticket), lost)
            except ActivityError as error:
                cause = error.cause
                if not (isinstance(cause, ApplicationError) and cause.type == BUSY):
                    lost, fault = lost + (not self._stopping), getattr(cause, "message", "")
        return WorkflowResult(None, lost, fault)

    async def _try(self, ticket: Ticket) -> str:
        """Run the activity once. An agent's own failure is a result, and is not tried again."""
        handle = workflow.start_activity(
            ACTIVITY,
            ticket,
            result_type=str,
            start_to_close_timeout=timedelta(days=365),  # the worker holds the job's own limits
            heartbeat_timeout=timedelta(seconds=ticket.heartbeat_seconds),
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        await workflow.wait_condition(lambda: handle.done() or self._stopping)
        if not handle.done():
            handle.cancel()
        return str(await handle)
