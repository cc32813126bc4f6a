"""An agent's process: start it, read what it prints, hold it to its limits, pass messages on."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from signal import Signals

from orchestrator.agents import Agent, Invocation, Reader, Report
from orchestrator.agents.logins import is_refresh_due
from orchestrator.agents.text import clip
from orchestrator.checkouts.session import Stop, TimeLimit
from orchestrator.checkouts.surroundings import Surroundings
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.models import Usage
from orchestrator.jobs.records import OUTPUT_BYTES, JobRecord, RunRecord, problem
from orchestrator.runs.inbox import Inbox
from orchestrator.runs.run_context import RunContext, timed_out
from sandbox.system.command import Running, Tail
from sandbox.system.locks import try_acquire

_LINE_BYTES = 8 << 20
_STDERR_BYTES = 5000
_LOOK_SECONDS = 0.25
_DAILY_GRACE_SECONDS = 1.5  # a CLI that reports its cost is often about to finish
_EXIT_SECONDS = 4
_REFRESH_SECONDS = 30  # a CLI that has not refreshed its login by then does not use it


class AgentProcess(TimeLimit):
    """A run's agent, which may be started several times. Its limits hold for all together."""

    steer: Callable[[str], None] | None = None
    wind_down: Callable[[], None] | None = None
    was_stopped_for_message = False
    _running: Running
    _reader: Reader

    def __init__(
        self, context: RunContext, agent: Agent, run: RunRecord, around: Surroundings, cwd: Path
    ) -> None:
        super().__init__(context.events, context.job.run.timeout_seconds)
        self.context = context
        self._agent, self._run, self._around, self._cwd = agent, run, around, cwd
        self._inbox = Inbox(context.files)
        self._stdout_bytes = self._stderr_bytes = self._counted_before = 0
        self._next_look = time.monotonic() + _LOOK_SECONDS
        self._over_daily_since: float | None = None
        self._refresh_lock, self._refresh_until = ExitStack(), math.inf

    @contextmanager
    def started(self, invocation: Invocation, reader: Reader) -> Iterator["AgentProcess"]:
        agent, run = self._agent, self._run
        command = self._around.command(invocation.argv, self._cwd)
        changes = invocation.env | dict.fromkeys((agent.cli or agent).declined_keys(command.env))
        env = {k: v for k, v in {**command.env, **changes}.items() if v is not None}
        self.steer = self.wind_down = None
        self.was_stopped_for_message, self._signal_at = False, math.inf
        self._reader, self._stderr, self._spent = reader, Tail(_STDERR_BYTES), run.model_copy()
        winds_down = agent.survives_interrupt and not agent.is_command
        with self._refresh_lock:
            self._wait_for_refresh()
            try:
                self._running = Running(replace(command, env=env, winds_down=winds_down), self)
            except OSError as error:
                message = f"{agent.executable} failed to start: {error}. {agent.install_hint}"
                raise SidebranchError("AGENT_FAILED", message) from error
            with self._running:
                yield self
        self.stop = self.stop or self._over_output()
        self._counted_before += reader.counted_bytes
        run.exit_code, run.stderr_tail = self.exit_code, self.stderr_tail
        run.stdout_bytes, run.stderr_bytes = self._stdout_bytes, self._stderr_bytes

    def _wait_for_refresh(self) -> None:
        """Wait while another job refreshes the login, or take the lock to be the one that does."""
        lock = self._around.context.session.home.job_lock(
            f"login-{(self._agent.cli or self._agent).name}"
        )
        while is_refresh_due(self._agent, self._around.env):
            if (descriptor := try_acquire(lock)) is not None:
                self._refresh_lock.callback(os.close, descriptor)
                self._refresh_until = time.monotonic() + _REFRESH_SECONDS
                return
            self.context.events.raise_if_stopped()
            time.sleep(_LOOK_SECONDS)

    @property
    def exit_code(self) -> int:
        return self._running.status

    @property
    def stderr_tail(self) -> str:
        return self._stderr.text

    def send(self, data: bytes | None) -> None:
        self._running.send(data)

    def lines(self) -> Iterator[list[bytes]]:
        partial = bytearray()
        for stream, chunk in self._running.output():
            if stream == "err":
                self._stderr.add(chunk)
                self._stderr_bytes += len(chunk)
                if self._agent.is_command:
                    self.context.events.log(chunk.decode(errors="replace"))
                continue
            self._stdout_bytes += len(chunk)
            partial += chunk
            if b"\n" in chunk:
                *whole, partial = partial.split(b"\n")
                yield [bytes(line) + b"\n" for line in whole]
            if len(partial) >= _LINE_BYTES:
                yield [bytes(partial)]
                partial.clear()
        yield [bytes(partial)] if partial else []

    def log(self, activity: Iterable[str]) -> None:
        if text := "".join(each.removesuffix("\n") + "\n" for each in activity):
            self.context.events.log(text)

    def expect_exit(self) -> None:
        self._signal_at = min(self._signal_at, time.monotonic() + _EXIT_SECONDS)

    def stop_signal(self) -> Signals | None:
        signal = super().stop_signal()
        if self._run.usage != self._spent.usage or time.monotonic() > self._refresh_until:
            self._refresh_lock.close()  # its model has answered, or it has had its time
        if self._signal_at == math.inf and (signal or self._must_stop_for_message()):
            if self.wind_down:
                self.wind_down()
                self.expect_exit()
            else:
                self._signal_at = 0
        if time.monotonic() < self._signal_at:
            return None
        return (signal or Signals.SIGTERM) if self._agent.survives_interrupt else Signals.SIGKILL

    def _waiting(self) -> list[str]:
        job = self.context.job  # a reviewer's run is not the job's, and is not steered
        return self._inbox.waiting(job, "steer") if self._run is job.run else []

    def _must_stop_for_message(self) -> bool:
        if not self.steer:
            self.was_stopped_for_message = bool(self._waiting())
            return self.was_stopped_for_message
        for text in self.take_messages():
            self.steer(text)
        return False

    def take_messages(self) -> list[str]:
        """Return the steering messages, and record them as part of the run's task."""
        job, run, texts = self.context.job, self._run, []
        for name in self._waiting():
            message = self._inbox.read(name)
            if message.timeout_seconds:
                self._deadline += message.timeout_seconds - run.timeout_seconds
                run.timeout_seconds = message.timeout_seconds
            job.messages_taken, run.messages = [*job.messages_taken, name], [*run.messages, name]
            self.context.checkpoint()
            self.log([f"[Message: {clip(message.text)}]"])
            texts.append(message.text)
        return texts

    def overstepped(self) -> Stop | None:
        if super().overstepped():
            return timed_out(self.context)
        return self._over_output() or self._over_budget()

    def _over_output(self) -> Stop | None:
        job, stderr = self.context.job, self._stderr_bytes
        plain = self._counted_before + self._reader.counted_bytes
        counted = plain if job.count_plain_output else self._stdout_bytes
        most_raw = max(job.output_limit, OUTPUT_BYTES)
        if counted + stderr <= job.output_limit and self._stdout_bytes + stderr <= most_raw:
            return None
        message = (
            f"{self._agent.name} output exceeded MCP_MAX_OUTPUT_BYTES={job.output_limit} bytes."
            " Its work so far is kept. Raise that variable, or have it print less."
        )
        return Stop("failed", problem("CLI_OUTPUT_LIMIT_EXCEEDED", message))

    def _over_budget(self) -> Stop | None:
        moment = time.monotonic()
        if self._agent.is_command or moment < self._next_look:
            return None
        self._next_look = moment + _LOOK_SECONDS
        if self.note_spending(self._reader.progress()):
            self.context.checkpoint()
        if daily := over_daily_budget(self.context, self._agent.name):
            self._over_daily_since = self._over_daily_since or moment
            if moment - self._over_daily_since >= _DAILY_GRACE_SECONDS:
                return daily
        return over_own_budget(self.context.job)

    def note_spending(self, report: Report) -> bool:
        """Add the report's cost to that of earlier processes, and return whether it changed."""
        run, spent = self._run, self._spent
        before = (run.conversation_id, run.usage, run.cost_usd)
        run.conversation_id, run.totals = report.conversation_id, dict(report.totals)
        run.usage = Usage.sum([spent.usage, report.usage])
        if report.cost_usd is not None:
            run.cost_usd = (spent.cost_usd or 0) + report.cost_usd
            is_estimated = spent.cost_source == "estimated"
            run.cost_source = "estimated" if is_estimated else report.cost_source
        else:
            run.cost_usd, run.cost_source = spent.cost_usd, spent.cost_source
        return before != (run.conversation_id, run.usage, run.cost_usd)


def over_own_budget(job: JobRecord) -> Stop | None:
    if job.budget_left is None or job.budget_left >= 0:
        return None
    cause = f"The job cost ${job.cost_usd:.4f}, over its max_cost_usd of {job.max_cost_usd:g}."
    step = "Its work is kept: review it, and merge with {allow_incomplete} if it is done."
    return Stop("failed", problem("BUDGET_EXCEEDED", cause, NextStep(step)))


def over_daily_budget(context: RunContext, agent: str) -> Stop | None:
    left = context.events.daily_budget_left()
    if left is None or left > 0 or agent == "shell":
        return None
    message = (
        "Today's jobs have spent daily_budget_usd. Any work so far is kept: raise the budget in the"
        " user's config or wait until tomorrow,"
    )
    step = NextStep("then go on with {follow_up}.")
    return Stop("failed", problem("BUDGET_EXCEEDED", message, step))
