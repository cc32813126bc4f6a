"""A caller's command in a settled job's worktree. What it changes counts as a person's edit."""

import math
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from orchestrator.checkouts.admission import NETWORK_BLOCKED, PATH_BLOCKED
from orchestrator.checkouts.session import CommandContext, TimeLimit
from orchestrator.checkouts.surroundings import Surroundings, surroundings
from orchestrator.errors import SidebranchError
from orchestrator.jobs import limits
from orchestrator.jobs.context import Context
from orchestrator.jobs.own_change import current_work
from orchestrator.jobs.records import now
from orchestrator.jobs.workspace import Workspace
from orchestrator.review.inspection import read_work
from orchestrator.review.results import Ran
from orchestrator.review.triage import Triage
from orchestrator.tasks.events import TaskEvents
from orchestrator.tasks.task import (
    add_task,
    await_task,
    end_task,
    error_from_json,
    new_task_id,
    start_task,
)
from sandbox.system.deletion import delete_folder
from sandbox.system.locks import is_held, locked
from sandbox.system.process import adopt_orphans
from sandbox.system.terminal import run_attached

_FOR_PEOPLE = ("GIT_EDITOR", "GIT_TERMINAL_PROMPT")


def run_in_job(context: Context, job_id: str, command: str, timeout_seconds: float) -> Ran:
    limits.check_commands([command], "command")
    limits.check_timeout(timeout_seconds)
    limits.check_access(context, "read", runs_callers_commands=True)
    job_id = context.job(job_id, to_change=True).id
    task_id = start_task(context, "command", new_task_id(), [job_id], [command, timeout_seconds])
    if (task := await_task(context, task_id, math.inf)).error:
        raise error_from_json(task.error)
    triage = Triage(context)
    triage.assess(read_work(context, job_id))
    return Ran(job=triage.job(job_id), **task.result)


def run_command(events: TaskEvents) -> None:
    command, seconds = events.task.request
    with _in_worktree(events, seconds) as around:
        events.log(f"\n[Command: {command}]\n")
        status, output, stop, omitted = around.run(command)
    cut = f"[{omitted} earlier bytes are left out.]\n" * bool(omitted)
    end = "\n[Called off.]" if stop and stop.status != "timeout" else ""
    events.report({"exit_code": status, "output": cut + output + end})


def exec_in_job(
    context: Context, job_id: str, argv: Sequence[str], timeout_seconds: float | None
) -> int:
    """Run a command with this process's input and output, and return its status as a shell would.

    This process is the task, since no other has the terminal.
    """
    job_id, task_id = context.job(job_id, to_change=True).id, new_task_id()
    seconds, on_terminal = timeout_seconds or limits.TIMEOUT_SECONDS, os.isatty(0) and os.isatty(1)
    adopt_orphans()
    with ExitStack() as held:
        held.enter_context(locked(context.home.liveness_lock(task_id)))
        add_task(context.store, task_id, "command", task_id, [job_id], None)
        held.callback(end_task, context, task_id, None)
        events = TaskEvents(context, task_id, None)
        around = held.enter_context(_in_worktree(events, seconds))
        env = {name: value for name, value in around.env.items() if name not in _FOR_PEOPLE}
        env |= {name: os.environ[name] for name in _FOR_PEOPLE if name in os.environ}
        policy = around.confinement and replace(around.confinement, has_terminal=on_terminal)
        shell = ["/bin/sh", "-c", as_command(argv)] if argv else [env.get("SHELL") or "/bin/sh"]
        command = replace(around, env=env, confinement=policy).command(
            shell, around.context.checkout.path
        )
        held.enter_context(around.exposing(int(env["SIDEBRANCH_PORT"])))
        status = run_attached(command, watch := TimeLimit(events, seconds), on_terminal)
        print(around.explain(""), end="", file=sys.stderr)
    if watch.stop and watch.stop.status == "timeout":
        raise SidebranchError(
            "TIMEOUT", f"The command was stopped at its time limit of {seconds:g} s."
        )
    return status if status >= 0 else 128 - status


def as_command(argv: Sequence[str]) -> str:
    """Return a line for the shell. One word is that line; several are a program and arguments."""
    return argv[0] if len(argv) == 1 else shlex.join(argv)


@contextmanager
def _in_worktree(events: TaskEvents, seconds: float) -> Iterator[Surroundings]:
    """Enter the job's worktree. Its lock is free meanwhile, so that it can be reviewed."""
    context, [job_id] = events.context, events.task.job_ids
    job_lock, files = context.home.job_lock(job_id), context.home.job_files(job_id)
    with ExitStack() as inside:
        with locked(job_lock):
            job = context.store.get(job_id)
            job.require_settled()
            job = current_work(context, job).job.model_copy(deep=True)
            job.require_worktree()
            if is_held(files.command_lock):
                raise limits.command_runs(job)
            inside.enter_context(locked(files.command_lock))
            session = replace(events.session(job), timeout_seconds=seconds, warned=job)
            workspace, warned = Workspace.of(context.home, job), list(job.warnings)
            import_git = partial(workspace.import_private_git, job)
            commands = CommandContext(session, workspace, job.lineage.base, import_git)
            around = inside.enter_context(surroundings(commands, read_only=job.access == "read"))
        try:
            yield around
        finally:
            with locked(job_lock):
                inside.close()
                delete_folder(files.temporary)
                with context.store.edit(job_id) as stored:
                    # Those are of this command, which has told its caller, and not of the job.
                    job.forget(PATH_BLOCKED, NETWORK_BLOCKED)
                    stored.warnings += [each for each in job.warnings if each not in warned]
                    stored.touched_at = now()
                current_work(context, stored)
