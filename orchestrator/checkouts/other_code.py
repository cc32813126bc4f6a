"""The ways in which a check could reach other code than the job's, and which we can't close."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from orchestrator.checkouts.admission import is_private
from orchestrator.checkouts.checkout_paths import CheckoutPaths, read_text
from orchestrator.checkouts.ports import JOB_PORTS
from orchestrator.checkouts.variables import checkout_paths
from orchestrator.jobs.records import name_some, problem
from orchestrator.runs.run_context import RunContext
from sandbox.git.changes import SYMLINK

MOST_INCLUDED = 1000  # more are data or dependencies, not settings
_CONFIG_SUFFIXES = (
    "toml",
    "json",
    "yaml",
    "yml",
    "ini",
    "cfg",
    "conf",
    "config.*",
    "sh",
    "mk",
    "cmake",
)
_CONFIG_FILES = [
    f":(glob){folder}{name}"
    for folder in ("", "*/")
    for name in (".*", "Makefile", "conftest.py", *(f"*.{each}" for each in _CONFIG_SUFFIXES))
]


def bring_included_files(context: RunContext) -> None:
    """Copy those that are missing. Where a copy names the checkout, make it name the worktree."""
    names = context.workspace.copy_included()
    if names and (paths := checkout_paths(context)):
        for name in names[:MOST_INCLUDED]:
            paths.in_file(context.job.worktree / name)
        os.utime(context.files.included)


def ways_to_other_code(context: RunContext) -> list[str]:
    causes = [*context.other_code]
    if paths := checkout_paths(context):
        causes += [*_naming_the_checkout(context, paths), *servers(context)]
    return causes


def warn_of_other_code(context: RunContext, causes: list[str]) -> None:
    context.job.forget("TESTS_MAIN_CHECKOUT")
    if named := name_some(dict.fromkeys(causes)):
        message = (
            f"Its tests may have reached other code than its own: {named}."
            " Stop such servers or use $SIDEBRANCH_PORT, name paths from the top of the repository,"
            " and give jobs their own dependencies with `setup` in .sidebranch.toml."
        )
        context.job.warn(problem("TESTS_MAIN_CHECKOUT", message))


def _naming_the_checkout(context: RunContext, paths: CheckoutPaths) -> Iterator[str]:
    job = context.job
    for name, command in {"setup": job.setup or "", **job.check_commands}.items():
        if paths.is_named_in(command) or paths.is_named_in(command.replace(" ", "\n")):
            yield f"the command `{name[:60]}` names the checkout"
    search = (
        "grep",
        "-z",
        "-l",
        "-I",
        "-F",
        "-e",
        str(paths.source),
        job.lineage.head,
        "--",
        *_CONFIG_FILES,
    )
    tracked = [each.partition(":")[2] for each in job.repository.git.fields(*search, ok=(0, 1))]
    entries = job.repository.git.fields("ls-tree", "-r", "-z", job.lineage.head)
    links = [each.partition("\t")[2] for each in entries if each.startswith(SYMLINK)]
    for name in (*tracked, *links, *islice(context.workspace.copied, MOST_INCLUDED)):
        path = job.worktree / name
        if paths.holds(Path(os.path.realpath(path))) or paths.is_named_in(read_text(path)):
            yield f"{name} names the checkout"
    if job.worktree.is_relative_to(paths.source) and (paths.source / "node_modules").is_dir():
        yield "worktrees_dir lies in the checkout, whose node_modules Node then finds"
    crates = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo", ".crates.toml")
    if f"path+{paths.source.as_uri()}" in read_text(crates):
        yield "`cargo install` has put a build of the checkout on PATH"


def servers(context: RunContext) -> Iterator[str]:
    """Those that listen now, and run from the checkout or from another job's worktree."""
    import psutil

    job, paths, listeners = context.job, checkout_paths(context), []
    with suppress(psutil.Error):
        listeners = [
            each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN
        ]
    if is_private(context.settings, job.network):
        from orchestrator.checkouts.network import destinations

        ports = destinations(context.settings.network, job.network).ports
        listeners = [each for each in listeners if each.laddr and each.laddr.port in ports]
    for listener in listeners:
        if not (paths and listener.pid and listener.laddr):
            continue
        with suppress(psutil.Error):
            process, port = psutil.Process(listener.pid), listener.laddr.port
            words = process.cmdline()
            if any(Path(word).name in ("sidebranch", "orchestrator.cli") for word in words[:4]):
                continue
            places = [Path(each) for each in (process.cwd(), *words[1:]) if os.path.isabs(each)]
            if any(map(paths.holds, places)):
                yield f"{process.name()} serves the checkout on port {port}"
            elif port not in JOB_PORTS and any(
                each.is_relative_to(job.worktree_root) and not each.is_relative_to(job.worktree)
                for each in places
            ):
                yield f"{process.name()} serves another job on port {port}"
