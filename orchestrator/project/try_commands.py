"""Running a repository's commands as a job would, for `doctor --try`, and naming each fix."""

import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from orchestrator.checkouts.admission import NETWORK_BLOCKED, PATH_BLOCKED, is_confined
from orchestrator.checkouts.lease import Lease, lease
from orchestrator.checkouts.other_code import warn_of_other_code, ways_to_other_code
from orchestrator.checkouts.ports import claim_ports
from orchestrator.checkouts.session import CommandContext, Events, Session, job_variables
from orchestrator.checkouts.surroundings import surroundings
from orchestrator.checkouts.variables import redirect_command
from orchestrator.checks.runners import run_check
from orchestrator.errors import SidebranchError
from orchestrator.jobs.commands import CONFIG_NAME, RepositoryCommands, is_trusted, read_commands
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import is_cache
from orchestrator.jobs.home import append_activity, write_private
from orchestrator.jobs.limits import refuse_inside_job
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import CheckoutSpec
from orchestrator.starting.starting_point import start_from
from orchestrator.wording import name_some
from sandbox.git.repository import Checkout
from sandbox.overlay.lineage import with_overlay

Remark = tuple[str, Literal["ok", "note", "warning", "error"], str]

_OUTPUT_LINES = 12
_OFFLINE = re.compile(r"Could not resolve host|ENOTFOUND|EAI_AGAIN|dns error|no such host")
_MISSING = re.compile(
    r"not found|No module named|Cannot find (module|package)|Failed to spawn", re.I
)


class _Logged(Events):
    """Keeps all that the commands print, in place of the last try's."""

    def __init__(self, path: Path) -> None:
        self.path = path
        write_private(path, "")

    def log(self, text: str) -> None:
        append_activity(self.path, text)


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
    spec = CheckoutSpec(
        common_dir=checkout.repository.common_dir,
        source=checkout.root,
        worktree_root=context.worktree_root,
        confined=is_confined(context.settings),
        **commands.model_dump(include={"network", "setup", "setup_inputs", "services", "teardown"}),
    )
    lineage = start_from(context, checkout, None).lineage
    variables = job_variables(secrets.token_hex(4), lineage.base, claim_ports(context.home, "try"))
    # With no pool, setup really runs.
    settings = context.settings.model_copy(update={"spare_worktrees": False})
    events = _Logged(context.home.root / "doctor.log")
    session = Session(context.home, settings, events, variables=variables)
    commit, is_own = (
        with_overlay(spec.repository, lineage),
        spec.repository.is_on_users_ref(lineage.base),
    )
    with lease(session, spec, commit, is_users_own=is_own) as leased:
        if setup := leased.spec.setup:
            result = leased.failed_setup or CheckResult(name="setup", passed=True, output="")
            yield _remark(leased.context, checkout, setup, result)
        if leased.is_usable:
            yield from _try_steps(leased, checkout, commands)
            warn_of_other_code(session.warned, ways_to_other_code(leased.context))
    yield from (("try", "warning", each.message) for each in session.warned.warnings)
    yield "log", "note", f"The whole output is in {events.path}"


def _try_steps(leased: Lease, checkout: Checkout, commands: RepositoryCommands) -> Iterator[Remark]:
    context = leased.context
    checks = {f"checks.{name}": command for name, command in commands.check_commands.items()}
    with surroundings(context) as around:
        if failed := around.failed_services:
            context.session.warned.forget("SERVICES_FAILED")
            yield "services", "error", failed.output
            return
        for setting, command in {"format": commands.format, **checks}.items():
            if command:
                context.session.events.log(f"[{setting}: {command}]\n")
                result = run_check(
                    around, setting, redirect_command(context, command), leased.tracked
                )
                yield _remark(context, checkout, command, result)


def _remark(
    context: CommandContext, checkout: Checkout, command: str, result: CheckResult
) -> Remark:
    if result.passed:
        return result.name, "ok", command
    remedy = _remedy(context, checkout, result.name, command, result.output)
    lines = [
        line
        for line in result.output.rstrip().splitlines()
        if not (line and line[1:-1] in remedy and line[0] == "[")
    ]
    tail = "\n".join(f"│ {line}" for line in lines[-_OUTPUT_LINES:])
    return result.name, "error", f"`{command}` failed. {remedy}\n{tail}"


def _remedy(
    context: CommandContext, checkout: Checkout, setting: str, command: str, output: str
) -> str:
    warned, root = context.session.warned, context.checkout.path
    if closed := [each for each in warned.warnings if each.code in (PATH_BLOCKED, NETWORK_BLOCKED)]:
        warned.forget(PATH_BLOCKED, NETWORK_BLOCKED)
        return " ".join(each.message.replace("\n", " ") for each in closed)
    ignored = checkout.git.fields(
        "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    lacking = [path for path in ignored if not (root / path).exists()]
    named = [
        path
        for path in lacking
        if not is_cache(root, path)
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
    if lacking:
        step += f" If not, it may need {name_some(lacking)}: see `setup` and .worktreeinclude."
    return step
