"""Looking over the machine and the repository for what would stop a job."""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from orchestrator.agents.catalog import (
    choose_agent,
    describe_agents,
    known_agent,
    require_installed,
)
from orchestrator.checkouts.admission import is_private, proxy_fault, require_network
from orchestrator.checkouts.policy import missing_writable, users_policy
from orchestrator.errors import SidebranchError, readable, with_error_codes
from orchestrator.jobs.commands import CONFIG_NAME, is_trusted, read_commands
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import AgentInfo, Model
from orchestrator.jobs.settings import settings_path
from orchestrator.operations.leftovers import DiskUse, measure_disk
from sandbox.confinement.allowed_hosts import Destinations
from sandbox.confinement.back_ends import in_use, probe
from sandbox.confinement.gateway import Gateway
from sandbox.confinement.home_layers import NoLayers, layered_home
from sandbox.git.client import Git
from sandbox.git.hooks import find_hooks
from sandbox.git.repository import find_checkout

Level = Literal["ok", "note", "warning", "error"]
Remarks = Iterator[tuple[str, Level, str]]

_OLDEST_GIT = (2, 39)


class Diagnosis(Model):
    """A result of the doctor. An `error` stops jobs, and a `warning` only some feature."""

    name: str
    level: Level
    message: str


class DoctorReport(Model):
    ok: bool
    findings: list[Diagnosis]


def examine(context: Context, *, tries: bool = False) -> DoctorReport:
    parts: dict[str, Callable[[Context], Remarks]] = {
        "git": _git,
        "config": _config,
        "state": _state,
        "confinement": _confinement,
        "network": _network,
        "agents": _agents,
        "repository": _repository,
    }
    if tries:
        from orchestrator.project.try_commands import try_commands

        parts["try"] = try_commands
    remarks: list[tuple[str, Level, str]] = []
    for name, part in parts.items():
        try:
            with with_error_codes():
                remarks += part(context)
        except SidebranchError as error:
            # A bad config stops several parts, and is one fault.
            if all(error.message != message for *_, message in remarks):
                remarks.append((name, "error", error.message))
    findings = [
        Diagnosis(name=n, level=level, message=readable(text)) for n, level, text in remarks
    ]
    return DoctorReport(ok=all(each.level != "error" for each in findings), findings=findings)


def _git(_: Context) -> Remarks:
    version = Git(Path("/")).text("version").removeprefix("git version ")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        yield "git", "error", f"{version} is too old. Install git 2.39 or newer."
    else:
        yield "git", "ok", version


def _config(context: Context) -> Remarks:
    path = settings_path()
    if default := context.settings.default_agent:
        require_installed(choose_agent(context.settings, default)[0])
    yield "config", "ok", str(path) if path.exists() else f"The defaults, as there is no {path}"


def _state(context: Context) -> Remarks:
    context.store.unsettled_ids()
    yield "state", "ok", str(context.home.root)
    root = context.worktree_root
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    tempfile.TemporaryFile(dir=nearest).close()
    yield "worktrees", "ok", str(root)


def _confinement(context: Context) -> Remarks:
    wanted = context.settings.confinement
    if wanted == "off":
        yield "confinement", "note", "Switched off in the config"
    elif fault := probe():
        yield "confinement", "error" if wanted == "required" else "warning", fault
    else:
        yield "confinement", "ok", in_use().NAME
        yield _home(context)
        for fault in missing_writable(context.settings, make=False):
            yield "writable", "warning", fault


def _home(context: Context) -> tuple[str, Level, str]:
    """Report whether a job can write to its home folder."""
    if not (fault := probe(needs_namespaces=True)):
        with tempfile.TemporaryDirectory(dir=context.home.folder("caches")) as folder:
            try:
                policy = users_policy(context.settings)
                with layered_home(policy, Path(folder), Path(tempfile.mkdtemp(dir=folder))):
                    message = "Jobs can write to a layer over it, and yours stays as it is"
                    return "home", "ok", message
            except NoLayers as error:
                fault = f"It can't be overlaid: {error}."
    step = "A tool that writes there needs its folder in `writable`."
    return "home", "note", f"Jobs have no layer over it. {step} {fault}"


def _network(context: Context) -> Remarks:
    settings, checkout = context.settings, find_checkout(context.directory)
    asked = read_commands(checkout).network if checkout else None
    require_network(settings, asked, confined=settings.confinement != "off")
    if settings.confinement == "off" or not (
        settings.network.mode == "auto" or is_private(settings, asked)
    ):
        fault = "The config has switched the private network off."
    elif not (fault := probe(needs_namespaces=True) or proxy_fault()):
        try:
            with Gateway(Destinations(), {}):
                pass
        except OSError as error:
            fault = f"No private network can be made: {error}."
    if fault:
        level: Level = "error" if is_private(settings, asked) else "note"
        yield (
            "network",
            level,
            f"Jobs reach your localhost, whatever `allow` and `ports` say. {fault}",
        )
    else:
        yield "network", "ok", "Private: each job has its own loopback, and goes out by our proxy"


def _agents(context: Context) -> Remarks:
    agents = [agent for agent in describe_agents(context) if agent.name != "shell"]
    yield from (_agent(agent) for agent in agents if agent.available)
    missing = [agent.name for agent in agents if not agent.available]
    if len(missing) == len(agents):
        hints = (f"{n}: {known_agent(context.settings, n).install_hint}" for n in missing[:2])
        fault = f"None of {', '.join(missing)} is installed, so only the shell agent runs."
        yield "agents", "warning", " ".join([fault, *hints])
    elif missing:
        yield "agents", "note", f"Not installed: {', '.join(missing)}"


def _agent(agent: AgentInfo) -> tuple[str, Level, str]:
    if agent.problem:
        return agent.name, "warning", agent.problem
    limit = "" if agent.can_run_commands else "; unconfined, it runs commands only at full access"
    return agent.name, "ok", (agent.version or "Installed") + limit


def _repository(context: Context) -> Remarks:
    checkout = find_checkout(context.directory)
    if checkout is None:
        yield "repository", "note", f"{context.directory} is not in a git repository"
        return
    yield "repository", "ok", str(checkout.root or checkout.repository.root)
    strict = checkout.git.with_options("-c", "user.useConfigOnly=true")
    if strict.run("var", "GIT_COMMITTER_IDENT", ok=(0, 128)).status:
        step = "Set them with `git config --global`."
        yield "identity", "warning", f"A merge needs git's user.name and user.email. {step}"

    yield "disk", "ok", _disk(measure_disk(context, checkout.repository))
    commands = read_commands(checkout)
    if not is_trusted(context.store, checkout.repository, commands):
        fault = f"The commands in {CONFIG_NAME} are new or changed, so jobs are refused."
        yield "checks", "warning", f"{fault} Read them with `sidebranch trust`."
    elif commands.checks:
        yield "checks", "ok", ", ".join(commands.checks)
    elif hooks := find_hooks(checkout).commands:
        yield "checks", "ok", f"Only your git hooks: {', '.join(hooks)}"
    else:
        yield "checks", "note", "None. `sidebranch init` proposes some."


def _disk(use: DiskUse) -> str:
    sizes = {name: f"{size / 1e6:,.1f} MB" for name, size in use._asdict().items()}
    return (
        "{worktrees} of jobs' worktrees, {spares} of spares, {undo} kept for undo, {downloads} of"
        " downloads, and {records} of records and logs. `sidebranch prune` here frees {leftovers}"
        " besides the jobs that it removes, and `--caches` this repository's downloads too."
        " `prune --undo-data` drops what this repository keeps for undo."
    ).format_map(sizes)
