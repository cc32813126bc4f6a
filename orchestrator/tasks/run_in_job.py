"""A caller's command in a settled job's worktree. What it changes counts as a person's edit.

A command ends all descendants of the process that runs it, so for `run_in_job` that is this module.
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from orchestrator.checkouts.admission import NETWORK_BLOCKED, PATH_BLOCKED
from orchestrator.checkouts.ports import claim_ports
from orchestrator.checkouts.surroundings import Surroundings, TimeLimit, surroundings
from orchestrator.errors import SidebranchError
from orchestrator.jobs import limits
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.own_change import current_work
from orchestrator.jobs.records import now
from orchestrator.review.results import Ran
from orchestrator.runs.run_context import RunContext
from orchestrator.tasks.background import Outcome, Trial, called_off, outcome_of, result_of
from sandbox.system.command import Running, Tail
from sandbox.system.deletion import delete_folder
from sandbox.system.locks import locked, try_acquire
from sandbox.system.process import adopt_orphans, python_command
from sandbox.system.terminal import run_attached

_OUTPUT_BYTES = 6000
_FOR_PEOPLE = ("TERM", "NO_COLOR", "FORCE_COLOR", "GIT_EDITOR", "GIT_TERMINAL_PROMPT")


def run_in_job(context: Context, job_id: str, command: str, timeout_seconds: float) -> Ran:
    limits.check_commands([command], "command")
    limits.check_timeout(timeout_seconds)
    limits.check_access(context, "read", runs_callers_commands=True)
    job_id = context.job(job_id, to_change=True).id
    child = subprocess.run(
        python_command(__name__, str(context.home.root), job_id),
        input=json.dumps([command, timeout_seconds]).encode(),
        capture_output=True,
        cwd="/",
        start_new_session=True,
    )
    if not child.stdout:
        raise SidebranchError("INTERRUPTED", "The command's process was killed. Run it again.")
    result = result_of(json.loads(child.stdout))
    with locked(context.home.job_lock(job_id)):
        return Ran(job=current_work(context, context.store.get(job_id)).job.public(), **result)


def exec_in_job(
    context: Context, job_id: str, argv: Sequence[str], timeout_seconds: float | None
) -> int:
    """With this process's own input and output. Returns the exit status as a shell gives it."""
    job_id = context.job(job_id, to_change=True).id
    with _entered(context, job_id, timeout_seconds or limits.TIMEOUT_SECONDS) as (
        run_context,
        around,
    ):
        env = {name: value for name, value in around.env.items() if name not in _FOR_PEOPLE}
        env |= {name: os.environ[name] for name in _FOR_PEOPLE if name in os.environ}
        on_terminal = os.isatty(0) and os.isatty(1)
        policy = around.confinement and replace(around.confinement, has_terminal=on_terminal)
        shell = ["/bin/sh", "-c", as_command(argv)] if argv else [env.get("SHELL") or "/bin/sh"]
        watch = TimeLimit(run_context)
        command = replace(around, env=env, confinement=policy).command(
            shell, run_context.job.worktree
        )
        status = run_attached(command, watch, on_terminal)
        print(around.explain(run_context, ""), end="", file=sys.stderr)
    if watch.stop and watch.stop.status == "timeout":
        raise SidebranchError(
            "TIMEOUT", f"The command was stopped at its time limit of {timeout_seconds:g} s."
        )
    return status if status >= 0 else 128 - status


def as_command(argv: Sequence[str]) -> str:
    """One word is a line for the shell; several are a program and its arguments."""
    return argv[0] if len(argv) == 1 else shlex.join(argv)


@contextmanager
def _entered(
    context: Context, job_id: str, timeout_seconds: float
) -> Iterator[tuple[RunContext, Surroundings]]:
    """The job's lock is held only on the way in and out, so that it can be reviewed meanwhile."""
    adopt_orphans()
    job_lock, files = context.home.job_lock(job_id), context.home.job_files(job_id)
    with ExitStack() as inside:
        with locked(job_lock):
            job = context.store.get(job_id)
            job.require_settled()
            job = current_work(context, job).job.model_copy(deep=True)
            job.require_worktree()
            if (lock := try_acquire(files.command_lock)) is None:
                raise limits.command_runs(job)
            inside.callback(os.close, lock)
            files.command_lock.with_suffix(".stop").unlink(missing_ok=True)
            job.port, job.run.timeout_seconds = claim_ports(context.home, job_id), timeout_seconds
            run_context = RunContext(
                job, context.home, context.settings, Trial(context, job_id, files.command_lock)
            )
            warned = list(job.warnings)
            around = inside.enter_context(surroundings(run_context, read_only=job.access == "read"))
        try:
            yield run_context, around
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


def _run(context: Context, job_id: str, command: str, seconds: float, outcome: Outcome) -> None:
    with _entered(context, job_id, seconds) as (run_context, around):
        tail, watch = Tail(_OUTPUT_BYTES), TimeLimit(run_context)
        shell = around.command(["/bin/sh", "-c", f"exec 2>&1\n{command}"], run_context.job.worktree)
        with Running(shell, watch) as running:
            running.send(None)
            for _, chunk in running.output():
                tail.add(chunk)
        cut = f"[{tail.total_bytes - _OUTPUT_BYTES} earlier bytes are left out.]\n" * (
            tail.total_bytes > _OUTPUT_BYTES
        )
        end = around.explain(run_context, tail.text if running.status else "")
        if watch.stop:
            end += (
                f"\n[Stopped at the time limit of {seconds:g} s.]"
                if watch.stop.status == "timeout"
                else "\n[Called off.]"
            )
        run_context.events.log(f"\n[Command: {command}]\n{cut}{tail.text}{end}\n")
    outcome["result"] = {
        "exit_code": None if watch.stop else running.status,
        "output": cut + tail.text + end,
    }


if __name__ == "__main__":
    _context, (_command, _seconds) = Context.at(Home(Path(sys.argv[1]))), json.load(sys.stdin)
    print(
        json.dumps(
            outcome_of(
                lambda outcome: _run(_context, sys.argv[2], _command, _seconds, outcome),
                called_off("command", sys.argv[2]),
            )
        )
    )
