"""Running the user's git hooks as checks: the target's, on a clean checkout of a job's files."""

import filecmp
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.checkouts.session import CommandContext, Session
from orchestrator.checkouts.surroundings import Surroundings, surroundings
from orchestrator.checks.run import CheckRun, run_checks
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import CheckoutSpec, JobRecord
from sandbox.git.hooks import COMMIT_EVENTS, Hooks, find_hooks
from sandbox.git.index import open_plain
from sandbox.git.registry import source_git_dir, write_line
from sandbox.git.repository import Checkout
from sandbox.git.three_way import with_paths_from
from sandbox.worktree.private_git import throw_away_git

_MESSAGE = '"$COMMIT_EDITMSG"'
_MESSAGE_BYTES = 1 << 20


def is_checked(job: JobRecord) -> bool:
    """Return whether checks or commit hooks will run on the job's work, and so need its tools."""
    if job.check_commands or not (source := job.live_source):
        return bool(job.check_commands)
    users = Checkout(job.repository, source_git_dir(job.repository, source), source, "", None, None)
    return not find_hooks(users).commands.keys().isdisjoint(COMMIT_EVENTS)


def commit_events(*, is_merge: bool) -> dict[str, str]:
    """Return the arguments of a commit's hooks. A merge has `pre-commit` for the job's commits."""
    return {
        "pre-commit": "",
        **({"pre-merge-commit": ""} if is_merge else {}),
        "prepare-commit-msg": f"{_MESSAGE} {'merge' if is_merge else 'message'}",
        "commit-msg": _MESSAGE,
    }


class HookScene(NamedTuple):
    """The state that hooks find: `branch` at `head`, `tree` staged, a `message` and an `input`."""

    branch: str
    head: str | None
    tree: str
    message: str = ""
    input: str = ""


def run_hooks(
    session: Session,
    spec: CheckoutSpec,
    job: JobRecord,
    hooks: Hooks,
    events: Mapping[str, str],
    scene: HookScene,
) -> tuple[CheckRun, str]:
    """Run the hooks of `events`, with their arguments. Return the run, and the message after it."""
    repository, message = spec.repository, scene.message
    feed = 'echo "$HOOK_INPUT" | ({})' if scene.input else "{}"
    checks = {
        f"{event}{f' {number}' * (number > 1)}": feed.format(f"{command} {arguments}".rstrip())
        for event, arguments in events.items()
        for number, command in enumerate(hooks.commands.get(event, ()), 1)
    }
    if not checks:
        return CheckRun("", "", []), message
    differing = ("diff-tree", "-r", "-z", "--name-only", scene.tree, hooks.tree, "--")
    changed = repository.git.fields(*differing, *hooks.pathspecs)
    tree = with_paths_from(repository, scene.tree, hooks.tree, changed)

    @contextmanager
    def staged(context: CommandContext) -> Iterator[Surroundings]:
        nonlocal message
        checkout = context.checkout
        _copy_untracked(hooks, checkout.path)
        own_git = throw_away_git(checkout.worktree, checkout.private_git, scene.branch, scene.head)
        with surroundings(context) as around, own_git as git_dir:
            write_line(path := git_dir / "COMMIT_EDITMSG", message)
            policy = around.confinement and around.confinement.plus(readable=hooks.outside)
            env = {**around.env, path.name: str(path), "HOOK_INPUT": scene.input}
            env["GIT_LFS_SKIP_PUSH"] = "1"  # we upload, with the user's login
            yield replace(around, env=env, confinement=policy)
            if file := open_plain(path):
                with file:
                    message = os.fsdecode(file.read(_MESSAGE_BYTES)).strip()

    commit = repository.commit(tree, [scene.head] if scene.head else [], "To check")
    run = run_checks(session, spec, commit, checks, [job], staged)
    if scene.message and not message:  # at which git aborts the commit
        run.results.append(
            CheckResult(name="commit-msg", passed=False, output="The message is empty.\n")
        )
    return run, message


def reword(
    session: Session,
    spec: CheckoutSpec,
    job: JobRecord,
    hooks: Hooks,
    scene: HookScene,
    texts: list[str],
) -> dict[str, str]:
    """Return what the hooks make of each message. One that they refuse becomes that of `scene`."""
    events, messages = commit_events(is_merge=False), {}
    del events["pre-commit"]
    for text in texts:
        run, message = run_hooks(session, spec, job, hooks, events, scene._replace(message=text))
        messages[text] = scene.message if run.failures else message
    return messages


def _copy_untracked(hooks: Hooks, root: Path) -> None:
    for name, original in hooks.untracked().items():
        copy = root.resolve() / name
        is_same = copy.is_file() and filecmp.cmp(original, copy)
        if copy.resolve() == copy and not is_same:  # setup may leave a link
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(original, copy)
