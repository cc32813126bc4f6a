"""A job's diff, as the user's own `git diff` shows it.

The pager needs the terminal, which `sandbox.git` never gives, so git is started here directly.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path

import click

from orchestrator.cli import text
from orchestrator.cli.completion import job_argument
from orchestrator.cli.invocation import CommandCall, command, cursor_option, wants_colour
from sandbox.git.client import REPOSITORY_VARIABLES, Git, GitError

_PLAIN = ("--no-color", "--no-ext-diff")
# Whatever the user's settings, what goes down a pipe is a patch that `git apply` takes.
_AS_PATCH = (*_PLAIN, "--no-textconv", "--binary", "--src-prefix=a/", "--dst-prefix=b/")


@command("diff")
@job_argument
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--stat", is_flag=True, help="Only count the changed lines of each file.")
@click.option("--name-only", is_flag=True, help="Only name the changed files.")
@click.option(
    "-U",
    "--context",
    type=click.IntRange(0, 100_000),
    metavar="N",
    help="Lines around each change.",
)
@cursor_option
def diff(
    call: CommandCall,
    job: str,
    paths: tuple[str, ...],
    stat: bool,
    name_only: bool,
    context: int | None,
    cursor: str | None,
) -> int:
    """Show a job's own changes, with your pager and diff settings.

    PATH is a file or folder, from the top of the repository. In a pipe the output is a patch.

    Examples:
    sidebranch diff fix-login
    sidebranch diff fix-login src/ --stat
    sidebranch diff fix-login > fix.patch
    """
    if call.as_json:
        call.result(
            call.service.get_job_diff(
                job,
                paths=list(paths) or None,
                cursor=cursor,
                context=3 if context is None else context,
            )
        )
        return 0
    from orchestrator.review.diff import job_to_diff
    from orchestrator.review.selection import select

    record = job_to_diff(call.service.context(), job)
    root, base = record.repository.root, record.lineage.base
    head = select(record, paths).tree if paths else record.lineage.head
    if len(set(record.repository.trees(base, head))) == 1:
        call.note(
            text.dim(f"Job {record.label} has no changes{' in those paths' if paths else ''}.")
        )
        return 0
    form = ["--name-only"] if name_only else ["--stat"] if stat else []
    arguments = [*(form or ([] if context is None else [f"-U{context}"])), base, head, "--"]
    if call.is_piped:
        return _git_diff(root, *(_PLAIN if form else _AS_PATCH), *arguments)
    with closing(_plain_lines(root, arguments)) as lines:
        is_harmless = all(text.show_controls(each) == each for each in lines)
    if is_harmless:
        return _git_diff(root, *([] if wants_colour(sys.stdout) else ["--no-color"]), *arguments)
    # Git would pass the files' escape sequences on, and nothing could tell them from its own.
    _page(root, map(text.show_controls, _plain_lines(root, arguments)))
    return 0


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}


def _git_diff(root: Path, *arguments: str) -> int:
    with subprocess.Popen(["git", "-C", root, "diff", *arguments], env=_environment()) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the pager's
    return 0 if process.returncode in (0, -signal.SIGPIPE) else 1


def _plain_lines(root: Path, arguments: list[str]) -> Generator[str, None, None]:
    with Git(root).start("diff", *_PLAIN, *arguments) as process:
        assert process.stdout and process.stderr
        for each in process.stdout:
            yield each.decode(errors="replace").replace("\r\n", "\n")
        if process.wait():
            raise GitError("diff", process.stderr.read().decode(errors="replace").strip())


def _page(root: Path, lines: Iterator[str]) -> None:
    pager = Git(root).text("var", "GIT_PAGER", ok=(0, 1)) or "cat"
    style = text.diff_line if wants_colour(sys.stdout) else str
    environment = {"LESS": "FRX", **_environment()}  # git's default
    with (
        suppress(BrokenPipeError),
        subprocess.Popen(pager, shell=True, stdin=subprocess.PIPE, env=environment) as process,
    ):
        assert process.stdin
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for each in lines:
            styled = style(each.removesuffix("\n"))
            process.stdin.write(f"{styled}\n".encode())
