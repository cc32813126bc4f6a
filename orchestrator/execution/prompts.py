"""What an agent is told besides its task."""

from orchestrator.agents import Agent
from orchestrator.errors import readable
from orchestrator.execution.run_context import RunContext
from orchestrator.jobs.records import JobRecord, name_some

_RECAP_RUNS = 8
_RECAP_CHARS = 20_000
_FAILURE_CHARS = 6000
_DIFF_BYTES = 60_000


def task_of(context: RunContext, run: int) -> str:
    return context.files.prompt(run).read_bytes().decode()


def full_prompt(context: RunContext, agent: Agent, *, resumes: bool) -> str:
    """The task always comes last and whole. The shell gets nothing else, as it would run it."""
    job = context.job
    task = task_of(context, len(job.runs) - 1)
    if agent.name == "shell":
        return task
    notes = [
        # Also keeps a task that starts with "/" from being taken for one of the CLI's commands.
        "" if agent.is_command else _continuing(job) if resumes else _orientation(job),
        "" if resumes else _uncommitted_diff(job, agent),
        _whereabouts(job, task),
        "" if resumes else context.briefing,
        "" if resumes else _recap(context),
        _update(job),
    ]
    return "\n\n".join([*(readable(note) for note in notes if note), task])


def fix_request(job: JobRecord) -> str:
    failed = [check for check in job.checks if not check.passed]
    reports = [
        f"The check `{job.check_commands.get(check.name, job.setup)}` failed. Its output ends:\n"
        + _quoted(check.output[-_FAILURE_CHARS // len(failed) :])
        for check in failed
    ]
    return "\n\n".join([*reports, "Fix the cause. Do not weaken or remove the checks or tests."])


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def _continuing(job: JobRecord) -> str:
    return f"You are still in {job.worktree}. Your next task follows."


def _orientation(job: JobRecord) -> str:
    lines = [
        f"You work unattended in {job.worktree}, a git worktree made for this task."
        " Nobody can answer questions. Your final message is your report."
    ]
    if job.access == "read":
        lines.append("Change nothing.")
    else:
        lines.append("What you leave in it is committed and reviewed. Do not push.")
        if job.capture:
            lines.append(
                "It includes work that the user has not committed:"
                f" `git diff {job.capture.head[:12]} {job.capture.snapshot[:12]}` shows that."
            )
    return " ".join(lines)


def _uncommitted_diff(job: JobRecord, agent: Agent) -> str:
    """For "review my changes", where the agent can't run `git diff` itself."""
    if job.access != "read" or not job.capture or agent.can_run_commands("read", job.confined):
        return ""
    trees = (job.capture.head, job.capture.snapshot)
    with job.repository.git.start("diff-tree", "-r", "-M", "--stat", "-p", *trees) as git:
        assert git.stdout
        diff = git.stdout.read(_DIFF_BYTES + 1)
    cut = "\n[Cut here. Read the other files themselves.]" if len(diff) > _DIFF_BYTES else ""
    text = _quoted(diff[:_DIFF_BYTES].decode(errors="replace"))
    return f"The user's uncommitted changes, which the worktree includes:\n{text}{cut}"


def _whereabouts(job: JobRecord, task: str) -> str:
    if job.source is None or str(job.source) not in task:
        return ""
    return f"The task names paths in {job.source}. Use your copy of them, in {job.worktree}."


def _recap(context: RunContext) -> str:
    """The conversation so far, for an agent that can't resume it."""
    runs = context.job.runs
    # A try that was replaced by a fallback has left nothing in the worktree.
    kept = [number for number in range(len(runs) - 1) if runs[number + 1].kind != "fallback"]
    parts = []
    for number in dict.fromkeys([*kept[:1], *kept[-_RECAP_RUNS:]]):
        parts.append("You were asked:\n" + _quoted(task_of(context, number)[:_RECAP_CHARS]))
        answer = runs[number].summary or f"(No answer: that run ended as {runs[number].status}.)"
        parts.append("You answered:\n" + _quoted(answer))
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
