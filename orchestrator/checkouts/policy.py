"""Building the policy for a confined command: what it may touch besides its checkout."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.agents.base import Agent, AgentState
from orchestrator.agents.hosts import is_own_credential
from orchestrator.agents.logins import guard_logins
from orchestrator.checkouts.admission import PATH_BLOCKED
from orchestrator.checkouts.closed_home import close_home, without_registry_tokens
from orchestrator.checkouts.credentials import allowed_variables
from orchestrator.checkouts.downloads import moved_home, redirect_caches, using_downloads
from orchestrator.checkouts.refusals import add_warning
from orchestrator.checkouts.session import CommandContext
from orchestrator.jobs.home import Home
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.workspace import ManagedCheckout
from sandbox.confinement.back_ends import in_use
from sandbox.confinement.home_layers import NoLayers, layered_home
from sandbox.confinement.policy import Policy

_OWN = "confinement"  # in the checkout's environment, which lasts as long as it does


def users_policy(settings: Settings) -> Policy:
    """Return the paths that the user has opened. `readable` closes nothing that is open anyway."""
    writable = [Path(each) for each in settings.writable]
    readable = [
        path
        for path in map(Path, settings.readable)
        if not (Path.home().resolve().is_relative_to(path) or path in writable)
    ]
    return Policy(tuple(writable), tuple(readable))


def missing_writable(settings: Settings, *, make: bool) -> Iterator[str]:
    """Yield a warning for each missing `writable` path. With `make`, create those like folders."""
    for path in map(Path, settings.writable):
        if os.path.exists(path):
            continue
        fault = "it does not exist"
        if not (path.suffix or path.is_relative_to("/dev")):
            try:
                if make:
                    path.mkdir(parents=True, exist_ok=True)
                continue
            except OSError as error:
                fault = f"it can't be made ({error.strerror})"
        yield f"`writable` names {path}, but {fault}. Create it, or take it out of the config."


def complete_policy(
    context: CommandContext,
    held: ExitStack,
    policy: Policy,
    env: dict[str, str],
    agent: Agent | None,
) -> tuple[Policy, dict[str, str]]:
    """Add the home, the caches and what the user has opened. They hold until `held` closes."""
    checkout, users = context.checkout, users_policy(context.session.settings)
    state = agent.state(os.environ) if agent else AgentState()
    is_own, passed = is_own_credential(agent, env), context.session.settings.pass_env
    env = allowed_variables(
        env,
        lambda name: name in passed or is_own(name),
        checkout.spec.live_source,
        for_setup=context.is_setup,
    )
    downloads = held.enter_context(using_downloads(checkout.home, checkout.spec.common_dir))
    policy = replace(policy, unwatched=state.unwatched).plus(
        writable=(checkout.files.environment, *users.writable, *state.writable),
        readable=users.readable,
        protected=state.protected,
    )
    policy, hidden_logins = guard_logins(policy, agent)
    add_warning(context.session.warned, PATH_BLOCKED, hidden_logins)
    agents_folders = _note_agents_folders(checkout.home, state.writable)
    if context.is_pooled:
        policy = policy.plus(hidden=agents_folders)
    policy = close_home(context, policy, env, agent)
    if not context.is_setup:
        opened, upper = (*users.readable, *users.writable), checkout.files.home_layer
        policy, env = without_registry_tokens(policy, env, opened, upper, held)
    if in_use().HAS_NAMESPACES:
        own = _own_folder(checkout, _OWN)
        policy = policy.plus(hidden=[own])
        with suppress(NoLayers):  # `doctor` says why
            _own_folder(checkout, _OWN, "upper")
            policy = replace(policy, home=held.enter_context(layered_home(policy, own, downloads)))
    env = redirect_caches(checkout, policy, policy.environment(env))
    if not in_use().HAS_NAMESPACES:
        temporary = checkout.files.temporary
        java = f"{env.get('JAVA_TOOL_OPTIONS', '')} -Djava.io.tmpdir={temporary}".strip()
        env |= {name: str(temporary) for name in ("TMP", "TEMP") if name in env}
        env["JAVA_TOOL_OPTIONS"] = java
    return _without_other_worktrees(context, policy), env


def written_home(checkout: ManagedCheckout) -> Path:
    """Return the folder with what the checkout's commands have written to their home."""
    moved = moved_home(checkout)
    return moved if moved.exists() else checkout.files.home_layer


def _note_agents_folders(home: Home, folders: Iterable[Path]) -> list[Path]:
    """Record that an agent can really write to `folders`, and return all such folders so far."""
    record = home.folder("agents-folders")
    for folder in folders:
        with suppress(FileExistsError):
            (record / f"{zlib.crc32(os.fsencode(folder)):08x}").symlink_to(folder)
    return [link.readlink() for link in record.iterdir()]


def _own_folder(checkout: ManagedCheckout, *names: str) -> Path:
    """Make a folder in the checkout's environment, in place of any link that a job left there."""
    path = checkout.files.environment
    for name in names:
        if (path := path / name).is_symlink():
            path.unlink()
        path.mkdir(0o700, exist_ok=True)
    return path


def _without_other_worktrees(context: CommandContext, policy: Policy) -> Policy:
    """Show, in the folder above the checkout, only what the user keeps there.

    With mounts that folder is the checkout's own, so setup can link what a build finds at `../lib`.
    """
    parent = context.checkout.path.parent.resolve()
    if parent in policy.readable or any(map(parent.is_relative_to, policy.writable)):
        return policy
    links = [entry for entry in parent.iterdir() if entry.is_symlink()]
    users = [
        entry
        for entry in parent.iterdir()
        if not (entry in links or os.path.isfile(entry / ".git") or entry in policy.writable)
    ]
    if not in_use().HAS_NAMESPACES:
        return policy.plus(readable=users, hidden=[parent] * context.is_pooled)
    own = _own_folder(context.checkout, _OWN, "parent")
    for link in links:
        with suppress(FileExistsError):
            (own / link.name).symlink_to(link.readlink())
    return policy.plus(readable=users, binds=[(own, parent, True)])
