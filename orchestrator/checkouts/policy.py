"""What a job's command may touch beside its worktree."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.agents.base import AgentState
from orchestrator.checkouts.caches import move_caches, shared_home, using_caches
from orchestrator.jobs.settings import Settings
from orchestrator.runs.run_context import RunContext
from sandbox.confinement.back_ends import in_use
from sandbox.confinement.home_layers import NoLayers, layered_home
from sandbox.confinement.policy import Policy

_OWN = "confinement"  # in the job's environment, which lasts as long as its worktree


def users_policy(settings: Settings) -> Policy:
    """What they have opened. A `readable` entry closes nothing that is open anyway."""
    writable = [Path(each) for each in settings.writable]
    readable = [
        path
        for path in map(Path, settings.readable)
        if not (Path.home().resolve().is_relative_to(path) or path in writable)
    ]
    return Policy(tuple(writable), tuple(readable))


def missing_writable(settings: Settings, *, make: bool) -> Iterator[str]:
    """Why each entry opens nothing. One that looks like a folder's name is made."""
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


def confine_job(
    context: RunContext,
    held: ExitStack,
    policy: Policy,
    env: dict[str, str],
    state: AgentState,
) -> tuple[Policy, dict[str, str]]:
    """Add its home, its caches and what the user has opened. They hold until `held` closes."""
    home, common_dir = context.home, context.job.common_dir
    held.enter_context(using_caches(home, context.job))
    users = users_policy(context.settings)
    policy = policy.plus(
        writable=(context.files.environment, *users.writable, *state.writable),
        readable=users.readable,
        protected=state.protected,
    )
    policy = replace(policy, unwatched=state.unwatched)
    if in_use().HAS_NAMESPACES:
        own = _own_folder(context, _OWN)
        policy = replace(policy, hidden=(*policy.hidden, own))
        with suppress(NoLayers):  # `doctor` says why
            home.folder("caches", home.caches(common_dir).name)
            layers = layered_home(policy, shared_home(home, common_dir), own)
            policy = replace(policy, home=held.enter_context(layers))
        policy = _with_own_parent(context, policy)
    stores, env = move_caches(home, common_dir, policy, policy.environment(env))
    if not in_use().HAS_NAMESPACES:
        temporary = context.files.temporary
        java = f"{env.get('JAVA_TOOL_OPTIONS', '')} -Djava.io.tmpdir={temporary}".strip()
        env |= {name: str(temporary) for name in ("TMP", "TEMP") if name in env}
        env["JAVA_TOOL_OPTIONS"] = java
    return replace(policy, stores=tuple(stores), unwatched=state.unwatched), env


def _own_folder(context: RunContext, *names: str) -> Path:
    """Under a back end without mounts, the job could have left a link in its place."""
    path = context.files.environment
    for name in names:
        if (path := path / name).is_symlink():
            path.unlink()
        path.mkdir(0o700, exist_ok=True)
    return path


def _with_own_parent(context: RunContext, policy: Policy) -> Policy:
    """A folder of its own above the worktree, where setup can link what a build finds at `../lib`.

    It shows what the user keeps in the real one, and no other worktree.
    """
    parent = context.job.worktree.parent.resolve()
    if parent in policy.readable or any(map(parent.is_relative_to, policy.writable)):
        return policy
    own, users = _own_folder(context, _OWN, "parent"), []
    for entry in parent.iterdir():
        if entry.is_symlink():
            with suppress(FileExistsError):
                (own / entry.name).symlink_to(entry.readlink())
        elif not (os.path.isfile(entry / ".git") or entry in policy.writable):
            users.append(entry)
    return policy.plus(readable=users, binds=[(own, parent, True)])
