"""The variables that a job's agent, setup and checks get."""

import os
from pathlib import Path

from orchestrator.execution.environment.nesting import marker
from orchestrator.execution.environment.python import find_editables
from orchestrator.execution.run_context import RunContext
from orchestrator.jobs.records import JobRecord, name_some, problem
from sandbox.git.client import REPOSITORY_VARIABLES

JOB_VARIABLE = "SIDEBRANCH_JOB_ID"
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "NO_COLOR": "1", "TERM": "dumb"}
# With these, uv, pip and poetry would install the job's code into the caller's environment.
_CALLERS_OWN = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "OLDPWD", "FORCE_COLOR")


def job_environment(context: RunContext) -> dict[str, str]:
    job = context.job
    env = dict(os.environ)
    if job.source:
        _aim_at_worktree(job, job.source, env)
    for name in (*REPOSITORY_VARIABLES, *_CALLERS_OWN):
        env.pop(name, None)
    # An agent's commit is not the user's to sign, and a signer may wait for ever.
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    return {
        **env,
        **_UNATTENDED,
        **marker(context.home),
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "commit.gpgsign",
        f"GIT_CONFIG_VALUE_{count}": "false",
        JOB_VARIABLE: job.id,
        "SIDEBRANCH_BASE": job.lineage.base,
        "SIDEBRANCH_PORT": str(job.port),
    }


def _aim_at_worktree(job: JobRecord, source: Path, env: dict[str, str]) -> None:
    """Put the job's copy of each search folder in the checkout ahead of the original."""
    editables = find_editables(source, env)

    def copies(folders: list[str]) -> list[str]:
        real = (Path(each).resolve() for each in folders if os.path.isabs(each))
        inside = (each for each in real if each.is_relative_to(source))
        return [str(job.worktree / each.relative_to(source)) for each in inside]

    for name in ("PATH", "PYTHONPATH", "NODE_PATH"):
        folders = env[name].split(os.pathsep) if env.get(name) else []
        installed = list(map(str, editables.folders)) if name == "PYTHONPATH" else []
        if ahead := copies([*folders, *installed]):
            env[name] = os.pathsep.join(dict.fromkeys([*ahead, *folders]))
    if editables.opaque:
        message = (
            f"{name_some(editables.opaque)} is installed from the main checkout, so the job's tests"
            " may import that code instead of its own. Give the job an environment of its own"
            " with `setup` in .sidebranch.toml."
        )
        job.warn(problem("TESTS_MAIN_CHECKOUT", message))
