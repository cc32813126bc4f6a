"""Running a job's agent, setup or check: in its folder, its environment and its confinement."""

import codecs
import os
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.agents.base import Agent, AgentState
from orchestrator.errors import NextStep
from orchestrator.execution.environment.variables import job_environment
from orchestrator.execution.run_context import RunContext, Stop, Stopped
from orchestrator.jobs.records import problem
from sandbox.confinement.back_ends import confine
from sandbox.confinement.policy import Policy
from sandbox.system.command import Command, Running, Tail
from sandbox.worktree.private_git import open_private_git

_TAIL_BYTES = 6000
_CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "UV_CACHE_DIR", "PIP_CACHE_DIR", "PRE_COMMIT_HOME", "GOCACHE"),
    *("GOMODCACHE", "npm_config_cache", "PNPM_HOME", "YARN_CACHE_FOLDER", "BUN_INSTALL_CACHE_DIR"),
)


@dataclass(frozen=True)
class Surroundings:
    env: Mapping[str, str]
    confinement: Policy | None

    def command(self, argv: Sequence[str], cwd: Path) -> Command:
        env = {**self.env, "PWD": str(cwd)}
        if self.confinement is None:
            return Command(argv, cwd, env)
        return Command(confine(self.confinement, argv, cwd), cwd, env, is_wrapped=True)


def temporary_folder(context: RunContext) -> Path:
    return context.home.folder(*context.files.temporary.relative_to(context.home.root).parts)


@contextmanager
def surroundings(
    context: RunContext, agent: Agent | None = None, *, read_only: bool = False
) -> Iterator[Surroundings]:
    """A confined command gets a git directory of its own, which is taken in when the block ends."""
    job, workspace = context.job, context.workspace
    env = job_environment(context)
    if workspace.confinement is None:
        # codex's own sandbox lets it write there, and else to all of /tmp.
        yield Surroundings(env | {"TMPDIR": str(temporary_folder(context))}, None)
        return _take_in(context)

    # The user's own caches stay closed: uv links their files into the user's environments.
    name = context.home.caches(job.common_dir).name
    caches, temporary = context.home.folder("caches", name), temporary_folder(context)
    cargo = Path(env.get("CARGO_HOME") or Path.home() / ".cargo")
    allowed = [Path(each) for each in context.settings.writable if os.path.exists(each)]
    base, state = workspace.confinement, agent.state(os.environ) if agent else AgentState()
    confinement = replace(
        base,
        writable=(
            *(() if read_only else base.writable),
            caches,
            temporary,
            context.files.environment,
            *allowed,
            *state.writable,
        ),
        readable=(*base.readable, *(base.writable if read_only else ())),
        protected=(*base.protected, *state.protected),
        binds=(
            *base.binds,
            *(
                (context.home.folder("caches", name, f"cargo-{part}"), cargo / part, True)
                for part in ("registry", "git")
                if (cargo / part).is_dir()
            ),
        ),
    )
    confinement = open_private_git(workspace.worktree, workspace.private_git, confinement)
    env = {key: value for key, value in env.items() if key != "NPM_CONFIG_CACHE"}
    env = confinement.environment(env) | {"TMPDIR": str(temporary), "UV_LINK_MODE": "copy"}
    env |= {variable: str(caches / variable.lower()) for variable in _CACHE_VARIABLES}
    yield Surroundings(env, confinement)
    _take_in(context)


def _take_in(context: RunContext) -> None:
    if not context.job.repository.exists:
        context.checkpoint()  # which learns where it went, if a caller has been there
    context.workspace.import_private_git(context.job)


class TimeLimit:
    """Watches a command for a kill and for the run's time limit; `stop` says which came."""

    def __init__(self, context: RunContext) -> None:
        self.context = context
        self.descriptors = context.events.descriptors
        self.stop: Stop | None = None
        self._deadline = time.monotonic() + context.job.run.timeout_seconds

    def stop_signal(self) -> signal.Signals | None:
        self.stop = self.stop or self.context.events.stop() or self.overstepped()
        return self.stop.signal if self.stop else None

    def overstepped(self) -> Stop | None:
        return timed_out(self.context) if time.monotonic() >= self._deadline else None


def timed_out(context: RunContext) -> Stop:
    cause = f"The job was stopped at its time limit of {context.job.run.timeout_seconds:g} s."
    step = NextStep(
        "Its work so far is kept: review it, or go on with {follow_up} and a longer"
        " {timeout_seconds}."
    )
    return Stop("timeout", problem("TIMEOUT", cause, step))


class Outcome(NamedTuple):
    passed: bool
    output: str


def run_users_command(context: RunContext, around: Surroundings, text: str) -> Outcome:
    """Run setup or a check at the worktree's root. A kill raises `Stopped`."""
    tail, watch = Tail(_TAIL_BYTES), TimeLimit(context)
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def take(chunk: bytes) -> None:
        tail.add(chunk)
        context.events.log(decoder.decode(chunk))

    command = around.command(["/bin/sh", "-c", f"exec 2>&1\n{text}"], context.job.worktree)
    with Running(command, watch) as running:
        running.send(None)
        for _, chunk in running.output():
            take(chunk)
    status = running.status
    if tail.text and not tail.text.endswith("\n"):
        take(b"\n")
    if watch.stop is None:
        return Outcome(status == 0, tail.text or (f"Exit status {status}\n" if status else ""))
    if watch.stop.status != "timeout":
        raise Stopped(watch.stop)
    take(f"[Stopped at the time limit of {context.job.run.timeout_seconds:g} s.]\n".encode())
    return Outcome(False, tail.text)
