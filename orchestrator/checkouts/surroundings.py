"""Running a job's agent, setup or check: in its folder, its environment and its confinement."""

import codecs
import os
import signal
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.agents.base import Agent, AgentState
from orchestrator.checkouts.admission import (
    PATH_BLOCKED,
    is_private,
    settle_confinement,
)
from orchestrator.checkouts.caches import shared_home
from orchestrator.checkouts.closed_paths import ClosedPaths
from orchestrator.checkouts.hard_links import for_older_pnpm
from orchestrator.checkouts.policy import confine_job, missing_writable
from orchestrator.checkouts.refusals import add_warning, explain_output, logged_since
from orchestrator.checkouts.variables import job_environment
from orchestrator.errors import NextStep
from orchestrator.jobs.records import problem
from orchestrator.runs.run_context import RunContext, Stop, Stopped
from sandbox.confinement.back_ends import confine, in_use
from sandbox.confinement.home_settings import keeping_settings
from sandbox.confinement.policy import Policy
from sandbox.confinement.protected import restore_protected
from sandbox.system.command import Command, Running, Tail
from sandbox.system.paths import stamp
from sandbox.worktree.private_git import open_private_git

if TYPE_CHECKING:
    from sandbox.confinement.gateway import Gateway

_TAIL_BYTES = 6000


@dataclass(frozen=True)
class Surroundings:
    env: Mapping[str, str]
    confinement: Policy | None
    gateway: "Gateway | None" = None

    def command(self, argv: Sequence[str], cwd: Path) -> Command:
        command = Command(argv, cwd, {**self.env, "PWD": str(cwd)})
        if (policy := self.confinement) is None:
            return command
        return replace(
            command,
            argv=confine(policy, argv, cwd),
            wrapper=in_use().WRAPPER,
            descriptors=[policy.network.channel] if policy.network else [],
        )

    def connect(self, port: int) -> socket.socket:
        """To a port that the latest command serves. Raises `OSError` while it does not."""
        if self.gateway:
            return self.gateway.connect(port)
        return socket.create_connection(("localhost", port))

    def exposing(self, port: int) -> AbstractContextManager[None]:
        """In the block, the user reaches at localhost what a command serves on `port`."""
        return self.gateway.exposing(port) if self.gateway else nullcontext()

    def explain(self, context: RunContext, output: str) -> str:
        """Lines on what we closed to a command, for its output's end. The job is warned too."""
        sentences = explain_output(context, self.confinement, self.gateway, output)
        return "".join(f"[{each}]\n" for each in sentences)


def temporary_folder(context: RunContext) -> Path:
    context.home.folder("data", context.job.id)
    return context.files.make_temporary()


@contextmanager
def surroundings(
    context: RunContext, agent: Agent | None = None, *, read_only: bool = False
) -> Iterator[Surroundings]:
    """A confined command gets a git directory of its own, which is taken in when the block ends."""
    settle_confinement(context.settings, context.job)
    env, temporary = job_environment(context), temporary_folder(context)
    with ExitStack() as held:
        if policy := context.workspace.confinement:
            if read_only:
                policy = replace(policy, writable=()).plus(readable=policy.writable)
            around = _confined(context, agent, held, policy.plus(writable=[temporary]), env)
        else:
            around = Surroundings(env, None)
            if agent is None:  # its turn has a wider watch
                held.enter_context(_watching_git_settings(context))
        logged = (stamp(context.files.activity) or [0] * 4)[2]
        # codex's own sandbox lets it write there, and else to all of /tmp.
        env = {**around.env, "TMPDIR": str(temporary)}
        yield replace(around, env=for_older_pnpm(env, context.job.worktree))
        if around.confinement:
            said = f"{logged_since(context, logged)}\n{context.job.run.stderr_tail}"
            around.explain(context, said if agent else "")
            _put_back_settings(context)
    _take_in(context)


def _confined(
    context: RunContext, agent: Agent | None, held: ExitStack, policy: Policy, env: dict[str, str]
) -> Surroundings:
    job, workspace, gateway = context.job, context.workspace, None
    add_warning(job, PATH_BLOCKED, missing_writable(context.settings, make=True))
    state = agent.state(os.environ) if agent else AgentState()
    policy, env = confine_job(context, held, policy, env, state)
    if is_private(context.settings, job.network):
        from orchestrator.checkouts.network import private_network  # most have none

        gateway = held.enter_context(private_network(context, agent))
        policy, env = replace(policy, network=gateway.network), env | gateway.variables(env)
    if agent and job.run.kind != "fix":
        prompt = context.files.prompt(len(job.runs) - 1).read_text(encoding="utf-8")
        add_warning(job, PATH_BLOCKED, ClosedPaths(context, policy).in_prompt(prompt))
    policy = open_private_git(workspace.worktree, workspace.private_git, policy)
    return Surroundings(env, policy, gateway)


def _put_back_settings(context: RunContext) -> None:
    changes = (
        f"{path} changed while the job ran, and was put back."
        + (f" If that was you, your version is in {kept}." if os.path.lexists(kept) else "")
        for path, kept in restore_protected(context.workspace.private_git).items()
    )
    add_warning(context.job, "SETTINGS_RESTORED", changes)


@contextmanager
def _watching_git_settings(context: RunContext) -> Iterator[None]:
    """Unconfined, what `husky install` and its like set up lands in the user's repository."""
    folder = context.job.common_dir

    def look() -> object:
        config = (folder / "config").read_bytes() if (folder / "config").exists() else None
        return config, {path: stamp(path) for path in folder.glob("hooks/*")}

    before = look()
    yield
    if look() != before and context.job.repository.exists:
        message = (
            "Your repository's git config or hooks changed while setup or a check ran unconfined."
            " If that was not you, look at `git config --local --list` and the hooks there."
        )
        add_warning(context.job, "CHECKOUT_CHANGED", [message])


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

    keeping: AbstractContextManager[None] = nullcontext()
    if (policy := around.confinement) and text == context.job.setup:
        parent = context.job.worktree.parent  # its build may look for ../lib
        around = replace(around, confinement=replace(policy, open_to_links=(parent,)))
        if policy.home:
            keeping = keeping_settings(shared_home(context.home, context.job.common_dir), text)
    command = around.command(["/bin/sh", "-c", f"exec 2>&1\n{text}"], context.job.worktree)
    with keeping, Running(command, watch) as running:
        running.send(None)
        for _, chunk in running.output():
            take(chunk)
    status = running.status
    if tail.text and not tail.text.endswith("\n"):
        take(b"\n")
    if status:
        take(around.explain(context, tail.text).encode(errors="replace"))
    if watch.stop is None:
        return Outcome(status == 0, tail.text or (f"Exit status {status}\n" if status else ""))
    if watch.stop.status != "timeout":
        raise Stopped(watch.stop)
    take(f"[Stopped at the time limit of {context.job.run.timeout_seconds:g} s.]\n".encode())
    return Outcome(False, tail.text)
