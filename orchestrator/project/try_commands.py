"""`doctor --try`: running a repository's commands as a job would, and naming each fix."""

import re
import secrets
from collections.abc import Iterator
from typing import Literal

from orchestrator.checkouts.admission import NETWORK_BLOCKED, PATH_BLOCKED, is_confined
from orchestrator.checkouts.other_code import warn_of_other_code, ways_to_other_code
from orchestrator.checkouts.surroundings import run_users_command, surroundings
from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import is_cache
from orchestrator.jobs.nesting import refuse_inside_job
from orchestrator.jobs.overwrite import written_files
from orchestrator.jobs.records import JobRecord, RunRecord, name_some, now
from orchestrator.jobs.requests import StartRequest
from orchestrator.jobs.trust import CONFIG_NAME, RepositoryCommands, is_trusted, read_commands
from orchestrator.jobs.verdict import hold_to
from orchestrator.runs.run_context import RunContext
from orchestrator.starting.starting_point import StartingPoints
from orchestrator.tasks.background import Trial
from orchestrator.tasks.fresh_checkout import fresh_checkout
from sandbox.git.repository import Checkout
from sandbox.overlay.lineage import with_overlay

Remark = tuple[str, Literal["ok", "note", "warning", "error"], str]

_OUTPUT_LINES = 12
_OFFLINE = re.compile(r"Could not resolve host|ENOTFOUND|EAI_AGAIN|dns error|no such host")
_MISSING = re.compile(
    r"not found|No module named|Cannot find (module|package)|Failed to spawn", re.I
)


class _Silent(Trial):
    def log(self, text: str) -> None:
        pass


def try_commands(context: Context) -> Iterator[Remark]:
    refuse_inside_job(context.home)
    checkout = context.checkout()
    commands = read_commands(checkout)
    if not is_trusted(context.store, checkout.repository, commands):
        message = "Nothing was run: read the commands with `sidebranch trust` first."
        raise SidebranchError("CONFIG_NOT_TRUSTED", message)
    if commands == RepositoryCommands():
        yield "try", "note", "There is nothing to run. `sidebranch init` proposes commands."
        return
    job = _throw_away_job(context, checkout, commands)
    trial = _Silent(context, job.id, context.home.job_files(job.id).command_lock)
    with fresh_checkout(trial, job, with_overlay(job.repository, job.lineage)) as run_context:
        if job.setup:
            yield (setup := _try(run_context, checkout, "setup", job.setup))
            if setup[1] == "error":
                return
        steps = {"format": job.format} | {
            f"checks.{name}": each for name, each in job.check_commands.items()
        }
        for setting, command in steps.items():
            if command:
                before = run_context.workspace.look().gathered
                yield _try(run_context, checkout, setting, command)
                after = run_context.workspace.look().gathered
                if (
                    before
                    and after
                    and (paths := written_files(run_context.job, before.tree, after.tree))
                ):
                    step = (
                        "Commit its changes" if setting == "format" else "List those in .gitignore"
                    )
                    yield (
                        setting,
                        "warning",
                        f"It writes {name_some(paths)}. {step}, or each job gets a warning.",
                    )
        warn_of_other_code(run_context, ways_to_other_code(run_context))
        yield from (("try", "warning", each.message) for each in run_context.job.warnings)


def _throw_away_job(
    context: Context, checkout: Checkout, commands: RepositoryCommands
) -> JobRecord:
    """It is never stored."""
    request = StartRequest("", [])
    point = StartingPoints(context.settings.branch_prefix).find(checkout, request, None)
    job = JobRecord(
        id=secrets.token_hex(4),
        name="try",
        prompt="",
        created_at=now(),
        touched_at=now(),
        common_dir=checkout.repository.common_dir,
        source=checkout.root,
        target=None,
        branch="none",
        worktree=context.worktree_root,
        worktree_root=context.worktree_root,
        access="edit",
        confined=is_confined(context.settings),
        output_limit=0,
        runs=[RunRecord(kind="first", agent="shell", timeout_seconds=request.timeout_seconds)],
        lineage=point.lineage,
    )
    hold_to(job, commands, [])
    return job


def _try(context: RunContext, checkout: Checkout, setting: str, command: str) -> Remark:
    with surroundings(context) as around:
        passed, output = run_users_command(context, around, command)
    if passed:
        return setting, "ok", command
    remedy = _remedy(context, checkout, setting, command, output)
    lines = [
        line
        for line in output.rstrip().splitlines()
        if not (line and line[1:-1] in remedy and line[0] == "[")
    ]
    tail = "\n".join(f"│ {line}" for line in lines[-_OUTPUT_LINES:])
    return setting, "error", f"`{command}` failed. {remedy}\n{tail}"


def _remedy(
    context: RunContext, checkout: Checkout, setting: str, command: str, output: str
) -> str:
    job = context.job
    if closed := [each for each in job.warnings if each.code in (PATH_BLOCKED, NETWORK_BLOCKED)]:
        job.forget(PATH_BLOCKED, NETWORK_BLOCKED)
        return " ".join(each.message.replace("\n", " ") for each in closed)
    ignored = checkout.git.fields(
        "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    lacking = [path for path in ignored if not (job.worktree / path).exists()]
    named = [
        path
        for path in lacking
        if not is_cache(job.worktree, path)
        and re.search(rf"(?<![\w-]){re.escape(path.rstrip('/'))}(?![\w-])", f"{command}\n{output}")
    ]
    if named:
        return f"A job lacks the ignored {name_some(named)}. List that in .worktreeinclude."
    if _OFFLINE.search(output):
        return f"It can't reach a host. Connect to it, or take `{setting}` out of {CONFIG_NAME}."
    if _MISSING.search(output):
        step = f"Have `setup` in {CONFIG_NAME} install it, or correct `{setting}`."
        return f"Something is not installed. {step}"
    step = f"If it fails in your checkout too, fix that, or correct `{setting}` in {CONFIG_NAME}."
    return step + (
        f" If not, it may need {name_some(lacking)}: see `setup` and .worktreeinclude."
        if lacking
        else ""
    )
