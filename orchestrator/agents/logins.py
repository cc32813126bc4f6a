"""Keeping the user logged in. A refresh token works once, so its successor must reach the disk."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from orchestrator.agents import BUILT_IN, Agent
from orchestrator.agents.events import JsonObject, read_file
from sandbox.confinement.policy import Policy

_REFRESH_SECONDS = 330  # the CLIs refresh a token in its last five minutes
_REFRESH_TOKEN = re.compile(rb'"refresh_?token"', re.IGNORECASE)


def guard_logins(policy: Policy, own: Agent | None) -> tuple[Policy, list[str]]:
    """Return the policy with each CLI's login either really writable or hidden, and any warnings.

    A CLI that could only read its login would spend the refresh token, and lose the new one. It
    saves by a rename, so the folder of the real file must be writable.
    """
    writable, warnings = [Path(os.path.realpath(each)) for each in policy.writable], []

    def is_writable(folder: Path) -> bool:
        return any(map(folder.resolve().is_relative_to, writable))

    for agent in BUILT_IN.values():
        defaults, hidden = agent.login_files({}), []
        for path in filter(os.path.exists, dict.fromkeys(agent.login_files(os.environ) + defaults)):
            real = path.resolve()
            folder = real if real.is_dir() else real.parent
            if is_writable(folder):
                continue
            # What is left is closed, or a link out of an open folder. A job may have made that.
            if not is_writable(path.parent):
                hidden.append(real)
            elif real in (each.parent.resolve() / each.name for each in defaults):
                state = agent.state({})
                policy = policy.plus(writable=state.writable, protected=state.protected)
                writable.append(folder)
            elif _holds_only_logins(agent, folder):
                policy = policy.plus(writable=[folder])
                writable.append(folder)
            else:
                hidden.append(real)
                warnings.append(
                    f"{path} is hidden, since {agent.name} could not save a new token in {folder}."
                    " Move the login to a folder of its own, or add that one to `writable`."
                )
        policy = policy.plus(hidden=[each for each in hidden if not is_writable(each.parent)])
    for path in _unknown_logins(own) if own and not (own.cli or own.name in BUILT_IN) else ():
        if not is_writable(folder := path.resolve().parent):
            policy = policy.plus(hidden=[path])
            warnings.append(
                f"{path} is hidden, since a refresh that can't be saved would log you out."
                f" Add {folder} to `writable`."
            )
    return policy, warnings


def _unknown_logins(agent: Agent) -> list[Path]:
    """Return the JSON files with a refresh token in the dot folders that bear the agent's name."""
    names = {agent.name, re.split(r"[\W_]", Path(agent.executable).name)[0]} - {""}
    folders = (f"{start}{name}" for start in (".", ".config/", ".local/share/") for name in names)
    files = (each for folder in folders for each in Path.home().glob(f"{folder}/*.json"))
    return [each for each in files if _REFRESH_TOKEN.search(read_file(each))]


def _holds_only_logins(agent: Agent, folder: Path) -> bool:
    def is_login(path: Path) -> bool:
        return any(map(JsonObject.parse(read_file(path)).has, agent.login_keys))

    files = [each for each in folder.iterdir() if each.suffix != ".lock"]
    return bool(files) and all(map(is_login, files))


def is_refresh_due(agent: Agent, env: Mapping[str, str]) -> bool:
    expiry = (agent.cli or agent).login_expiry(env)
    return expiry is not None and expiry < time.time() + _REFRESH_SECONDS
