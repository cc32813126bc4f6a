"""The prompts that an agent gets besides its task."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.agents import Agent
from orchestrator.agents.events import read_file
from orchestrator.agents.text import clip
from orchestrator.errors import readable
from orchestrator.jobs.commit_message import TAG, recent_messages
from orchestrator.jobs.home import JobFiles
from orchestrator.jobs.models import Access, CheckResult
from orchestrator.jobs.records import JobRecord
from orchestrator.runs.fitting import instruction
from orchestrator.runs.handouts import attachments_of
from orchestrator.runs.inbox import Inbox
from orchestrator.runs.run_context import RunContext
from orchestrator.wording import name_some
from sandbox.git.repository import Repository

_RECAP_RUNS = 8
_RECAP_CHARS = 20_000
_FAILURE_CHARS = 6000
_DIFF_BYTES = 60_000
_EXAMPLE_CHARS = 300
_INSTRUCTION_CHARS = 40_000
_SLASH = re.compile(r"/[\w:-]+(\s|$)")
_QUESTION = re.compile(r"^[*_# ]{0,6}QUESTION[*_]{0,2}:(?:[*_]{1,2}(?=\s))?", re.MULTILINE)
HOW_TO_ASK = (
    "Decide small things yourself. If you can't go on without a decision from the user,"
    " do not guess: end your final message with a line that begins with `QUESTION:` and asks for"
    " it. The answer comes as your next message. If you need none, write no such line."
)
_CUT_SHORT = "A command that was running may have run in part, whatever its result says."


def _task_parts(files: JobFiles, job: JobRecord, run: int) -> list[str]:
    """Return a run's prompt, then the messages that steered it."""
    messages = (Inbox(files).read(name).text for name in job.runs[run].messages)
    return [files.prompt(run).read_bytes().decode(), *messages]


def task_of(context: RunContext, run: int) -> str:
    return "\n\n".join(_task_parts(context.files, context.job, run))


def quoted_task(files: JobFiles, job: JobRecord, number: int) -> str:
    """Quote a run's task. Only a prompt that the agent has read is cut, and never a message."""
    prompt, *messages = _task_parts(files, job, number)
    was_read = job.runs[number].status == "completed" or job.runs[number].usage
    return quoted("\n\n".join([clip(prompt, _RECAP_CHARS) if was_read else prompt, *messages]))


def full_prompt(context: RunContext, agent: Agent, resumes: bool) -> str:
    """Return our notes, then the whole task. The shell gets no notes, as it would run them."""
    job = context.job
    task = task_of(context, len(job.runs) - 1)
    is_slash_command = job.takes_slash_commands and len(job.runs) == 1 and _SLASH.match(task)
    if agent.name == "shell" or is_slash_command:
        return task
    place = f"You are still in {job.worktree}." if resumes else orientation(job, job.access)
    notes = [
        # Also keeps a task that starts with "/" from being taken for one of the CLI's commands.
        "" if agent.is_command else place,
        "" if resumes or agent.is_command else _rules(job),
        "" if resumes else outer_instructions(job, agent),
        "" if resumes else _uncommitted_diff(job, agent),
        _source_note(job, task),
        attachments_note(context),
        "" if resumes else context.briefing,
        _unfinished(context) if resumes else _recap(context),
        _update(job),
        "" if agent.is_command else _message_request(job, resumes),
        HOW_TO_ASK if job.may_ask and not (resumes or agent.is_command) else "",
        _form_of_answer(job),
    ]
    return "\n\n".join([*(readable(note) for note in notes if note), task])


def question_in(message: str) -> str | None:
    """Return the rest of a final message, from the line that asks a question."""
    found = _QUESTION.search(message)
    return (found and message[found.end() :].strip()) or None


def steering_prompt(context: RunContext, take_messages: Callable[[], list[str]]) -> str:
    """Return the prompt after a stop for a message. It repeats the task, which may be lost."""
    job = context.job
    task = quoted_task(context.files, job, len(job.runs) - 1)
    notes = [
        f"You were stopped for a new message. {_CUT_SHORT} You had been asked:\n{task}",
        _form_of_answer(job),
        "Go on with that, as far as the message does not change it. The message follows.",
    ]
    return "\n\n".join([*filter(None, () if job.run.agent == "shell" else notes), *take_messages()])


def correction_prompt(answer: str, fault: str) -> str:
    return (
        f"Your final message was:\n{quoted(clip(answer, _RECAP_CHARS))}\n\n"
        f"It can't be used:\n{quoted(fault)}\n\n"
        "Do not do the work again. Answer with only the corrected JSON."
    )


def _form_of_answer(job: JobRecord) -> str:
    return "" if job.answer_schema is None else instruction(job.answer_schema)


def _message_request(job: JobRecord, resumes: bool) -> str:
    is_upkeep = job.run.only_updates or (job.run.kind == "fix" and not job.run.is_for_findings)
    if job.access == "read" or job.answer_schema is not None or is_upkeep:
        return ""
    request = (
        "If you leave changes uncommitted, end your final message with a commit message for them,"
        f" between <{TAG}> and </{TAG}>."
    )
    if resumes or not (examples := recent_messages(job)):
        return request
    shown = "\n\n".join(quoted(clip(each, _EXAMPLE_CHARS)) for each in examples)
    return f"{request} Write any commit message in the style of these recent ones:\n{shown}"


def _rules(job: JobRecord) -> str:
    """Return the checks that the work must pass, and the paths that it may and may not change."""
    rules = {
        "Your work must pass these checks, which run on a clean checkout of what is committed": [
            clip(each, _EXAMPLE_CHARS) for each in job.check_commands.values()
        ],
        "Change only paths that match these gitignore patterns": job.scope,
        "Change no path that matches these gitignore patterns": job.protected,
    }
    told = (f"{rule}:\n" + quoted("\n".join(lines)) for rule, lines in rules.items() if lines)
    return "" if job.access == "read" else "\n\n".join(told)


def attachments_note(context: RunContext) -> str:
    paths = "".join(f"\n- {path}" for path in attachments_of(context.files))
    return paths and f"These files are attached. Read them where they are:{paths}"


def fix_request(job: JobRecord, results: Sequence[CheckResult]) -> str:
    failed = [check for check in results if not check.passed]
    reports = [
        f"The check `{job.check_commands.get(check.name, check.name)}` failed. Its output ends:\n"
        + quoted(check.output[-_FAILURE_CHARS // len(failed) :])
        for check in failed
    ]
    way_out = (
        "Fix the cause. Do not weaken or remove the checks or tests. If a test seems wrong, or"
        " can't pass together with the task, leave it as it is and ask: end your final message"
        " with a line that begins with `QUESTION:`."
    )
    return "\n\n".join([*reports, way_out])


def quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def orientation(job: JobRecord, access: Access) -> str:
    lines = [
        f"You work unattended in {job.worktree}, a git worktree made for this task."
        " Your final message is your report."
    ]
    if access == "read":
        lines.append("Change nothing.")
    else:
        lines.append("What you leave in it is committed and reviewed. Do not push.")
        if job.capture:
            lines.append(
                "It includes work that the user has not committed:"
                f" `git diff {job.capture.head[:12]} {job.capture.snapshot[:12]}` shows that."
            )
    return " ".join(lines)


def outer_instructions(job: JobRecord, agent: Agent) -> str:
    """Quote the instruction files above the user's checkout, and its personal ones."""
    if job.source is None:
        return ""
    names = (agent.cli or agent).instruction_files
    paths = [folder / name for folder in reversed(job.source.parents) for name in names]
    personal = (name for name in names if name.endswith((".local.md", ".override.md")))
    paths += (job.source / name for name in personal if not os.path.lexists(job.worktree / name))
    return "\n\n".join(
        f"The user's instructions in {path} hold here too:\n"
        + quoted(clip(text.decode(errors="replace"), _INSTRUCTION_CHARS))
        for path in paths
        if path.parent != Path.home() / ".claude" and (text := read_file(path))  # it reads that
    )


def _uncommitted_diff(job: JobRecord, agent: Agent) -> str:
    """Quote the user's uncommitted changes for a reader that can't run `git diff` itself."""
    if job.access != "read" or not job.capture or agent.can_run_commands("read", job.confined):
        return ""
    diff = quoted_diff(job.repository, job.capture.head, job.capture.snapshot)
    return f"The user's uncommitted changes, which the worktree includes:\n{diff}"


def quoted_diff(repository: Repository, old: str, new: str) -> str:
    with repository.git.start("diff-tree", "-r", "-M", "--stat", "-p", old, new) as git:
        assert git.stdout
        diff = git.stdout.read(_DIFF_BYTES + 1)
    cut = "\n[Cut here. Read the other files themselves.]" if len(diff) > _DIFF_BYTES else ""
    return quoted(diff[:_DIFF_BYTES].decode(errors="replace")) + cut


def _source_note(job: JobRecord, task: str) -> str:
    if job.source is None or str(job.source) not in task:
        return ""
    return f"The task names paths in {job.source}. Use your copy of them, in {job.worktree}."


def _unfinished(context: RunContext) -> str:
    """Repeat the tasks of unfinished turns, which a CLI that was stopped may have forgotten."""
    runs = context.job.runs
    tasks: list[str] = []
    for number in reversed(range(len(runs) - 1)[-_RECAP_RUNS:]):
        if runs[number].status == "completed" or runs[number + 1].kind == "fallback":
            break
        if not runs[number + 1].is_retry:  # which has the same task
            tasks.insert(0, quoted_task(context.files, context.job, number))
    opening = f"Your last turn did not finish. {_CUT_SHORT} You had been asked:"
    if tasks:
        return "\n\n".join([opening, *tasks, "Your next task follows."])
    return f"A usage limit ended your last turn. Go on from there. {_CUT_SHORT}" * runs[-1].is_retry


def _recap(context: RunContext) -> str:
    """Return the conversation so far, for an agent that can't resume it."""
    runs = context.job.runs

    def was_tried_again(number: int) -> bool:  # and so has left nothing in the worktree
        return runs[number + 1].kind == "fallback" or (
            not runs[number].start_commit
            and task_of(context, number) == task_of(context, number + 1)
        )

    kept = [number for number in range(len(runs) - 1) if not was_tried_again(number)]
    kept = [number for number in kept if not (runs[number].is_retry and runs[number].met_limit)]
    parts = []
    for number in dict.fromkeys([*kept[:1], *kept[-_RECAP_RUNS:]]):
        parts.append("You were asked:\n" + quoted_task(context.files, context.job, number))
        answer = runs[number].summary or f"(No answer: that run ended as {runs[number].status}.)"
        parts.append("You answered:\n" + quoted(answer))
    if not parts:
        return ""
    opening = "This continues earlier work, whose changes are in the worktree."
    return "\n\n".join([opening, *parts, "Your next task follows."])


def _update(job: JobRecord) -> str:
    if job.run.conflicts:
        return (
            f"The new commits of {job.target} were merged in. These files now hold conflict"
            f" markers: {name_some(job.run.conflicts, 100)}. Resolve them, keeping the intent of"
            " both sides."
        )
    return f"The new commits of {job.target} were merged in." if job.run.update else ""
