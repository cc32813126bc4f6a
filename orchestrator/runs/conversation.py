"""The conversation with an agent in one run, until it has answered or been stopped."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from orchestrator.agents import Agent, Failure, Report, Request
from orchestrator.checkouts.admission import PATH_BLOCKED
from orchestrator.checkouts.closed_paths import ClosedPaths
from orchestrator.checkouts.other_code import warn_of_other_code
from orchestrator.checkouts.refusals import add_warning
from orchestrator.checkouts.session import Stop
from orchestrator.checkouts.surroundings import Surroundings, surroundings
from orchestrator.jobs.home import log_tail, write_private
from orchestrator.jobs.models import Access
from orchestrator.jobs.records import RunRecord
from orchestrator.runs.agent_process import AgentProcess, over_own_budget
from orchestrator.runs.fitting import InvalidAnswer
from orchestrator.runs.handouts import (
    ATTACHMENTS_VARIABLE,
    attachments_folder,
    handouts_folder,
    images_of,
)
from orchestrator.runs.prompts import correction_prompt, steering_prompt
from orchestrator.runs.run_context import RunContext, timed_out


@dataclass(frozen=True)
class AgentTurn:
    """A turn. `prompt` is told whether it resumes, and `read_answer` may raise `InvalidAnswer`."""

    agent: Agent
    run: RunRecord
    access: Access
    prompt: Callable[[bool], str]
    subfolder: str = ""
    reasoning_effort: str | None = None
    continues: RunRecord | None = None
    read_answer: Callable[[str], Any] | None = None


class TurnResult(NamedTuple):
    report: Report
    stop: Stop | None = None
    answer: Any = None


def take_turn(context: RunContext, turn: AgentTurn) -> TurnResult:
    job, commands, log = context.job, context.in_worktree(), context.files.activity
    logged_before = log.stat().st_size if log.exists() else 0
    with surroundings(commands, turn.agent, read_only=turn.access == "read") as around:
        if around.confinement and job.run.kind != "fix":
            prompt = context.files.prompt(len(job.runs) - 1).read_text(encoding="utf-8")
            closed = ClosedPaths(commands, around.confinement)
            add_warning(job, PATH_BLOCKED, closed.in_prompt(prompt))
        ending = _Conversation(context, turn, _with_handouts(context, around)).run()
        if around.confinement:  # the log has what its commands printed
            around.explain(f"{log_tail(log, 1 << 17, logged_before)}\n{job.run.stderr_tail}")
    if turn.run is job.run:
        warn_of_other_code(job, commands.other_code)
    return ending


def _with_handouts(context: RunContext, around: Surroundings) -> Surroundings:
    folder, attachments = handouts_folder(context.files), attachments_folder(context.files)
    folder.mkdir(0o700, exist_ok=True)
    env = {name: value for name, value in around.env.items() if name != ATTACHMENTS_VARIABLE}
    env |= {ATTACHMENTS_VARIABLE: str(attachments)} if attachments.exists() else {}
    if context.job.count_plain_output:  # the ask tools promise a plain terminal
        env |= {"NO_COLOR": "1", "TERM": "dumb"}
    confinement = around.confinement and around.confinement.plus(readable=[folder])
    return replace(around, env=env, confinement=confinement)


class _Conversation:
    def __init__(self, context: RunContext, turn: AgentTurn, around: Surroundings) -> None:
        self._context, self._turn, self._env = context, turn, around.env
        self._agent, self._run = turn.agent, turn.run
        self._cwd = context.job.worktree / turn.subfolder
        self._process = AgentProcess(context, self._agent, self._run, around, self._cwd)
        self._resumes = turn.continues
        self._denied: list[str] = []

    def run(self) -> TurnResult:
        self._process.take_messages()
        read_answer = self._turn.read_answer
        may_retry = self._agent.name != "shell"  # it would only run its command again
        report = self._prompt_until_done(None)
        while not (stop := self._stop(report)) and read_answer and not report.failure:
            try:
                return TurnResult(report, answer=read_answer(report.summary or ""))
            except InvalidAnswer as misfit:
                self._context.events.log(f"[The answer does not fit: {misfit}]\n")
                if not may_retry or self._context.job.is_out_of_money:
                    message = f"{self._agent.name}'s answer does not fit: {misfit}"
                    step = "The summary has it as it came. Follow up, and say what to correct."
                    failure = Failure("INVALID_ANSWER", f"{message}\n{step}")
                    return TurnResult(replace(report, failure=failure))
                may_retry = False
                correction = correction_prompt(report.summary or "", str(misfit))
            report = self._prompt_until_done(correction, is_correction=True)
        return TurnResult(report, stop)

    def _stop(self, report: Report) -> Stop | None:
        own_limit = timed_out(self._context) if report.timed_out else None
        return self._process.stop or over_own_budget(self._context.job) or own_limit

    def _prompt_until_done(self, sequel: str | None, *, is_correction: bool = False) -> Report:
        """Prompt the agent until no message stops it. If it remembers, it gets only `sequel`."""
        while True:
            resumes = self._resumes
            if sequel and (resumes or self._agent.name == "shell"):
                prompt = sequel
            else:
                prompt = self._turn.prompt(resumes is not None)
                prompt += f"\n\n{sequel}" if is_correction else ""
            report = self._take_turn(prompt)
            if self._stop(report) or self._context.job.is_out_of_money:
                return report
            if resumes and report.failure and report.failure.unknown_conversation:
                self._context.events.log(
                    "[The conversation can't be resumed, so the agent gets a recap.]\n"
                )
                self._resumes = None
            elif self._process.was_stopped_for_message:
                sequel = steering_prompt(self._context, self._process.take_messages)
                is_correction = False
            else:
                return report

    def _take_turn(self, prompt: str) -> Report:
        context, turn, earlier = self._context, self._turn, self._resumes
        job, files = context.job, context.files
        self._cwd.mkdir(parents=True, exist_ok=True)  # git keeps no empty or ignored folder
        prompt_file = files.make_temporary() / "prompt.txt"
        prompt_file.unlink(missing_ok=True)  # an earlier run could have left a link here
        write_private(prompt_file, prompt)
        has_attachments = ATTACHMENTS_VARIABLE in self._env
        # A conversation that was stopped at its very start may lack them.
        has_seen_images = earlier and (earlier.usage or earlier.summary)
        request = Request(
            prompt=prompt,
            prompt_file=prompt_file,
            worktree=job.worktree,
            cwd=self._cwd,
            access=turn.access,
            confined=job.confined,
            model=self._run.chosen_model,
            reasoning_effort=turn.reasoning_effort,
            conversation_id=earlier.conversation_id if earlier else None,
            max_cost_usd=job.budget_left,
            timeout_seconds=self._run.timeout_seconds,
            env=self._env,
            totals_before=earlier.totals if earlier else {},
            checkouts=tuple(dict.fromkeys([job.source, job.repository.root])) if job.source else (),
            handouts=handouts_folder(files),
            attachments=attachments_folder(files) if has_attachments else None,
            images={} if has_seen_images else images_of(files),
        )
        report = self._agent.take_turn(request, self._process.started)
        self._process.note_spending(report)
        if self._agent.can_resume and report.conversation_id:
            self._resumes = self._run
        self._denied = list(dict.fromkeys([*self._denied, *report.denied]))
        return replace(report, denied=self._denied)
