"""The process that does a task's work. It is the one entry point for all kinds of task."""

import gc
import os
import pkgutil
import select
import socket
import sys
from collections.abc import Callable
from pathlib import Path

if __name__ == "__main__":
    gc.disable()  # imports make many objects and little garbage

from orchestrator.checkouts.session import Stopped
from orchestrator.errors import NextStep, SidebranchError, internal_error, with_error_codes
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.settings import Settings
from orchestrator.tasks.dependents import land_if_due, release_dependents
from orchestrator.tasks.events import TaskEvents
from orchestrator.tasks.queue import WAITS_AGAIN, Handover
from orchestrator.tasks.task import end_task
from sandbox.confinement.back_ends import probe
from sandbox.git.client import lacks_hook_switch
from sandbox.system.process import adopt_orphans

# By name, so that a task imports only its own work.
_HANDLERS = {
    "job": "orchestrator.tasks.run_job:run_job",
    "merge": "orchestrator.operations.merge_call:run_merges",
    "land": "orchestrator.operations.auto_merge:run_landing",
    "publish": "orchestrator.publishing.publish_job:run_publish",
    "check": "orchestrator.tasks.check_job:run_check",
    "command": "orchestrator.tasks.command:run_command",
    "preview": "orchestrator.previews.serve:run_preview",
    "refill": "orchestrator.tasks.refill:run_refill",
}


def _run(
    handler: Callable[[TaskEvents], None],
    context: Context,
    task: Handover,
    supervisor: socket.socket,
) -> None:
    events, error = TaskEvents(context, task.task_id, supervisor), None
    try:
        with with_error_codes():
            handler(events)
            if task.kind == "check":  # it may have turned a job green
                land_if_due(context, context.store.get(job_id := events.task.job_ids[0]))
                release_dependents(context, job_id)
    except Stopped:
        cause = f"The {'merge' if task.kind == 'land' else task.kind} was called off."
        error = SidebranchError("INTERRUPTED", cause, NextStep("The job is as it was."))
    except SidebranchError as refusal:
        error = refusal
    except Exception as fault:
        error = internal_error(fault)
    if error:
        events.log(f"[{error.cause}]\n")
    end_task(context, task.task_id, error)


def main(home: Home, channel: socket.socket) -> int:
    adopt_orphans()
    context = Context.at(home)
    if not select.select([channel], [], [], 0)[0]:  # there is time to load what most tasks need
        lacks_hook_switch()  # loads GitPython, and caches git's version
        for model in (JobRecord, Settings):
            model.model_rebuild()
        pkgutil.resolve_name(_HANDLERS["job"])
        probe()
    if not (task := Handover.receive(channel)):
        return 0
    handler = pkgutil.resolve_name(_HANDLERS[task.kind])
    gc.freeze()
    gc.enable()
    if task.kind == "job":
        return WAITS_AGAIN if handler(context, task.task_id, channel) else 0
    _run(handler, context, task, channel)
    return 0


if __name__ == "__main__":
    status = main(Home(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])))
    os._exit(status)  # the interpreter's own clean-up takes longer than settling does
