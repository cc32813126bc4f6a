"""The variables that a job's agent, setup and checks get."""

import os
import shlex
import shutil
import tomllib
from contextlib import suppress
from pathlib import Path

from orchestrator.checkouts.checkout_paths import CheckoutPaths, read_text
from orchestrator.checkouts.hard_links import without_hard_links
from orchestrator.checkouts.python import redirect_named_virtualenvs, redirect_python
from orchestrator.checkouts.session import (
    CHECKOUT_VARIABLE,
    JOB_VARIABLES,
    TASK_VARIABLE,
    CommandContext,
)
from orchestrator.jobs.limits import marker
from sandbox.git.client import REPOSITORY_VARIABLES
from sandbox.system.deletion import delete_folder

_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true"}
# With these, uv, pip and poetry would install the job's code into the caller's environment.
_CALLERS_OWN = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "OLDPWD")
# With these, a job could send messages into the conversation of the claude that called.
_CALLERS_SESSION = ("CLAUDE_CODE_MESSAGING_SOCKET", "CLAUDE_CODE_MESSAGING_TOKEN")
# Shared, they would hand one job another's build.
_BUILD_FOLDERS = (
    "CARGO_TARGET_DIR",
    "CARGO_BUILD_TARGET_DIR",
    "CARGO_BUILD_BUILD_DIR",
    "MIX_BUILD_ROOT",
    "MIX_BUILD_PATH",
    "GOBIN",
)
_SEARCH_PATHS = (
    "PATH",
    "PYTHONPATH",
    "NODE_PATH",
    "PERL5LIB",
    "RUBYLIB",
    "CLASSPATH",
    "LD_LIBRARY_PATH",
)
# By how their names begin. An agent's own folder holds its login, wherever that is.
_NO_CODE = (
    *("SIDEBRANCH_", "GIT_", "DIRENV_", "XDG_", "HOME", "PWD", "TMP", "_", *_CALLERS_OWN),
    *("CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "CARGO_HOME"),
)
_SYSTEM_FOLDERS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")


def command_environment(context: CommandContext) -> dict[str, str]:
    """Return a command's variables, and list in `context.other_code` what still leads elsewhere."""
    checkout, home, env = context.checkout, context.checkout.home, dict(os.environ)
    own = home.folder(*checkout.files.environment.relative_to(home.root).parts)
    context.other_code = []
    if paths := CheckoutPaths.of(context):
        context.other_code = _aim_at_worktree(env, paths, own)
    for name in _shared_build_folders(checkout.path, env):
        env[name] = str(own / name.lower().replace("_build_target", "_target"))
    for name in (*REPOSITORY_VARIABLES, *_CALLERS_OWN, *_CALLERS_SESSION, *JOB_VARIABLES):
        env.pop(name, None)
    env[CHECKOUT_VARIABLE] = str(checkout.spec.source or checkout.spec.repository.root)
    # An agent's commit is not the user's to sign, and a signer may wait for ever.
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    return {
        **without_hard_links(env, own),
        **_UNATTENDED,
        **marker(home),
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "commit.gpgsign",
        f"GIT_CONFIG_VALUE_{count}": "false",
        TASK_VARIABLE: context.session.events.task_id,
        **context.session.variables,
    }


def redirect_command(context: CommandContext, command: str) -> str:
    """Return `command` with each path to the user's code replaced by this checkout's."""
    if not (paths := CheckoutPaths.of(context)):
        return command
    folder = context.checkout.files.environment
    return redirect_named_virtualenvs(paths.in_command(command), paths, folder)


def _aim_at_worktree(env: dict[str, str], paths: CheckoutPaths, own: Path) -> list[str]:
    projects = redirect_python(env, paths, own / "venv")
    causes = [f"{name} is installed in Python from the checkout" for name in projects]
    _link_programs(env["PATH"].split(os.pathsep), paths, own / "bin")
    # In a repository that is the home folder, most variables name something else than code.
    is_home = Path.home().resolve().is_relative_to(paths.source)
    for name, value in env.items():
        if name in _SEARCH_PATHS:
            env[name] = paths.in_search_path(value)
        elif not (is_home or name.startswith(_NO_CODE) or name in _BUILD_FOLDERS):
            env[name] = paths.in_value(value)
        causes += (
            f"{name} leads to {each}, which only the checkout has"
            for each in paths.left
            if not is_home
        )
        paths.left.clear()
    if (own / "bin").exists():
        env["PATH"] = f"{own / 'bin'}{os.pathsep}{env['PATH']}"
    return causes


def _link_programs(search: list[str], paths: CheckoutPaths, links: Path) -> None:
    """Redirect the programs on PATH that link into the checkout, as after `npm link`."""
    delete_folder(links)
    for folder in dict.fromkeys(search):
        if (
            folder in _SYSTEM_FOLDERS
            or not os.path.isabs(folder)
            or paths.holds(Path(folder).resolve())
        ):
            continue
        with suppress(OSError):
            for link in [each for each in os.scandir(folder) if each.is_symlink()]:
                program = Path(os.path.realpath(link))
                is_found = (
                    paths.holds(program)
                    and shutil.which(link.name, path=os.pathsep.join(search)) == link.path
                )
                if is_found and (copy := paths.copy_of(program)):
                    links.mkdir(exist_ok=True)
                    # A script, since a search passes over a link whose file the job has deleted.
                    (links / link.name).write_bytes(
                        os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(copy))} "$@"\n')
                    )
                    (links / link.name).chmod(0o700)


def _shared_build_folders(worktree: Path, env: dict[str, str]) -> set[str]:
    names = {
        name for name in _BUILD_FOLDERS if os.path.isabs(os.path.expanduser(env.get(name, "")))
    }
    for folder in (Path(env.get("CARGO_HOME") or Path.home() / ".cargo"), worktree / ".cargo"):
        with suppress(tomllib.TOMLDecodeError, AttributeError):
            build = tomllib.loads(read_text(folder / "config.toml")).get("build", {})
            for key, name in (
                ("target-dir", "CARGO_TARGET_DIR"),
                ("build-dir", "CARGO_BUILD_BUILD_DIR"),
            ):
                place = Path(os.path.normpath(folder.parent / build.get(key, worktree)))
                names |= set() if place.is_relative_to(worktree) else {name}
    return names
