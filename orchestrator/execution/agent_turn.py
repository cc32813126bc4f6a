"""One turn of an agent: start it, read what it prints, hold it to its limits."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from orchestrator.agents import Agent, Invocation, Reader, Report, Request
from orchestrator.agents.catalog import known_agent, require_installed
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.execution.confinement.refusals import explain_agents_refusals
from orchestrator.execution.environment.other_code import warn_of_other_code
from orchestrator.execution.prompts import full_prompt
from orchestrator.execution.run_context import RunContext, Stop
from orchestrator.execution.surroundings import (
    Surroundings,
    TimeLimit,
    surroundings,
    temporary_folder,
    timed_out,
)
from orchestrator.jobs import states
from orchestrator.jobs.home import write_private
from orchestrator.jobs.records import (
    OUTPUT_BYTES,
    SUMMARY_CHARS,
    JobRecord,
    RunRecord,
    name_some,
    problem,
)
from sandbox.system.command import Running, Tail
from sandbox.worktree.fingerprint import fingerprint

_LINE_BYTES = 8 << 20
_STDERR_BYTES = 5000
_LOOK_SECONDS = 0.25
_DAILY_GRACE_SECONDS = 1.5  # a CLI that reports its cost is often about to finish
_RUN_WARNINGS = ("TOOL_DENIED", "NO_OUTPUT")


def run_agent(context: RunContext) -> bool:
    """Fill in the current run. Returns whether another agent should be tried."""
    job = context.job
    agent = known_agent(context.settings, job.run.agent)
    require_installed(agent)
    job.forget(*_RUN_WARNINGS)
    before = {} if job.confined else fingerprint(job.repository, job.source)

    earlier = _conversation(job) if agent.can_resume else None
    report, stop = _converse(context, agent, earlier)
    if earlier and not stop and report.failure and report.failure.unknown_conversation:
        context.events.log("[The conversation can't be resumed, so the agent gets a recap.]\n")
        report, stop = _converse(context, agent, None)

    _record(context, report, stop)
    explain_agents_refusals(context)
    warn_of_other_code(context, context.other_code)
    if before:
        _warn_of_escapes(job, before)
    return bool(not stop and report.failure and report.failure.try_another)


def _conversation(job: JobRecord) -> RunRecord | None:
    """The latest run whose conversation this one continues."""
    for later, run in zip(job.runs[::-1], job.runs[-2::-1], strict=False):
        if later.kind == "fallback":
            break
        if run.conversation_id:
            return run
    return None


def _converse(
    context: RunContext, agent: Agent, earlier: RunRecord | None
) -> tuple[Report, Stop | None]:
    job, run = context.job, context.job.run
    cwd = job.worktree / job.subfolder
    cwd.mkdir(parents=True, exist_ok=True)  # git keeps no empty or ignored folder
    prompt = full_prompt(context, agent, resumes=earlier is not None)
    prompt_file = temporary_folder(context) / "prompt.txt"
    prompt_file.unlink(missing_ok=True)  # an earlier run could have left a link here
    write_private(prompt_file, prompt)

    with surroundings(context, agent, read_only=job.access == "read") as around:
        request = Request(
            prompt=prompt,
            prompt_file=prompt_file,
            worktree=job.worktree,
            cwd=cwd,
            access=job.access,
            confined=job.confined,
            model=run.chosen_model,
            reasoning_effort=job.reasoning_effort,
            conversation_id=earlier.conversation_id if earlier else None,
            max_cost_usd=job.max_cost_usd and job.max_cost_usd - (job.cost_usd or 0),
            timeout_seconds=run.timeout_seconds,
            env=around.env,
            totals_before=earlier.totals if earlier else {},
        )
        process = _Process(context, agent, around, cwd)
        report = agent.take_turn(request, process.started)
        _note_spending(run, report)
    return report, process.stop or process.over_output() or _over_own_budget(job)


class _Process(TimeLimit):
    _running: Running
    _reader: Reader

    def __init__(self, context: RunContext, agent: Agent, around: Surroundings, cwd: Path) -> None:
        super().__init__(context)
        self._agent, self._around, self._cwd = agent, around, cwd
        self._stderr = Tail(_STDERR_BYTES)
        self._stdout_bytes = 0
        self._next_look = time.monotonic() + _LOOK_SECONDS
        self._over_daily_since: float | None = None

    @contextmanager
    def started(self, invocation: Invocation, reader: Reader) -> Iterator["_Process"]:
        agent, run = self._agent, self.context.job.run
        command = self._around.command(invocation.argv, self._cwd)
        env = {k: v for k, v in {**command.env, **invocation.env}.items() if v is not None}
        try:
            running = Running(replace(command, env=env, winds_down=not agent.is_command), self)
        except OSError as error:
            message = f"{agent.executable} failed to start: {error}. {agent.install_hint}"
            raise SidebranchError("AGENT_FAILED", message) from error
        self._running, self._reader = running, reader
        with running:
            yield self
        run.exit_code, run.stderr_tail = self.exit_code, self.stderr_tail
        run.stdout_bytes, run.stderr_bytes = self._stdout_bytes, self._stderr.total_bytes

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

    def overstepped(self) -> Stop | None:
        return super().overstepped() or self.over_output() or self._over_budget()

    def over_output(self) -> Stop | None:
        job, stderr = self.context.job, self._stderr.total_bytes
        counted = self._reader.counted_bytes if job.count_plain_output else self._stdout_bytes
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
        if _note_spending(self.context.job.run, self._reader.progress()):
            self.context.checkpoint()
        if daily := over_daily_budget(self.context):
            self._over_daily_since = self._over_daily_since or moment
            if moment - self._over_daily_since >= _DAILY_GRACE_SECONDS:
                return daily
        return _over_own_budget(self.context.job)


def _over_own_budget(job: JobRecord) -> Stop | None:
    if job.max_cost_usd is None or (job.cost_usd or 0) <= job.max_cost_usd:
        return None
    cause = f"The job cost ${job.cost_usd:.4f}, over its max_cost_usd of {job.max_cost_usd:g}."
    step = "Its work is kept: review it, and merge with {allow_incomplete} if it is done."
    return Stop("failed", problem("BUDGET_EXCEEDED", cause, NextStep(step)))


def over_daily_budget(context: RunContext) -> Stop | None:
    left = context.events.daily_budget_left()
    if left is None or left > 0 or context.job.run.agent == "shell":
        return None
    message = (
        "Today's jobs have spent daily_budget_usd. Any work so far is kept: raise the budget in the"
        " user's config or wait until tomorrow,"
    )
    return Stop(
        "failed", problem("BUDGET_EXCEEDED", message, NextStep("then go on with {follow_up}."))
    )


def _note_spending(run: RunRecord, report: Report) -> bool:
    """Returns whether there is news."""
    before = (run.conversation_id, run.usage, run.cost_usd)
    run.conversation_id, run.totals = report.conversation_id, dict(report.totals)
    run.usage, run.cost_usd, run.cost_source = report.usage, report.cost_usd, report.cost_source
    return before != (run.conversation_id, run.usage, run.cost_usd)


def _record(context: RunContext, report: Report, stop: Stop | None) -> None:
    job, run = context.job, context.job.run
    run.model = run.chosen_model or report.model or run.model
    if summary := (report.summary or "").strip():
        write_private(context.files.summary(len(job.runs) - 1), summary)
        run.summary = summary[:SUMMARY_CHARS].encode(errors="replace").decode()
        run.summary_chars = len(summary)
    if stop := stop or (timed_out(context) if report.timed_out else None):
        states.end_run(run, stop.status, stop.error)
    elif report.failure:
        states.end_run(run, "failed", problem(report.failure.code, report.failure.message))
    else:
        states.end_run(run, "completed")
    if report.denied:
        message = (
            f"{run.agent} was denied {name_some(each[:200] for each in report.denied)}, so its work"
            f' may be unfinished. Its access was "{job.access}".'
        )
        job.warn(problem("TOOL_DENIED", message))


def _warn_of_escapes(job: JobRecord, before: dict[str, str]) -> None:
    after = fingerprint(job.repository, job.source)
    if changed := [name for name, value in after.items() if before.get(name) != value]:
        message = (
            f"Changed while the job ran unconfined: {', '.join(changed)}."
            " If that was not you, look at `git status` there."
        )
        job.warn(problem("CHECKOUT_CHANGED", message))
