"""The entry point: find the command, run it, and turn its errors into an exit status."""

import gc
import io
import sys
from importlib import import_module
from itertools import takewhile

import click

from orchestrator.cli.invocation import CommandCall, CommandWithExamples, common_options
from orchestrator.errors import SidebranchError, internal_error, with_error_codes

# Heading in --help -> command -> its module in `subcommands`.
SECTIONS = {
    "Run jobs": {
        "run": "run_jobs",
        "plan": "run_jobs",
        "wait": "run_jobs",
        "follow-up": "run_jobs",
        "kill": "run_jobs",
    },
    "Review them": {
        "list": "list_jobs",
        "show": "show",
        "diff": "diff",
        "log": "show",
        "compare": "show",
        "check": "try_job",
        "exec": "try_job",
        "preview": "try_job",
        "path": "show",
        "web": "servers",
    },
    "Decide": {
        "merge": "decide",
        "publish": "publish",
        "checkout": "decide",
        "discard": "decide",
        "prune": "decide",
        "undo": "decide",
    },
    "Look back": {"history": "history", "cost": "history"},
    "Set up": {
        "demo": "setup",
        "doctor": "setup",
        "install": "setup",
        "init": "setup",
        "trust": "setup",
        "completion": "setup",
        "serve": "servers",
        "worker": "servers",
    },
}
_MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}
_START_A_JOB = ("run", "plan", "follow-up")

REFUSED, WRONG_USAGE, INTERRUPTED = 1, 2, 130


class LazyGroup(CommandWithExamples, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            raise click.exceptions.NoSuchCommand(cmd_name, possibilities=list(_MODULES), ctx=ctx)
        module = import_module(f"orchestrator.cli.subcommands.{_MODULES[cmd_name]}")
        found = (each for each in vars(module).values() if isinstance(each, click.Command))
        return next(each for each in found if each.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        only_asks = ctx.resilient_parsing or set(ctx.help_option_names).intersection(args)
        if args[0] in _START_A_JOB and not only_asks:
            from orchestrator.jobs.home import Home
            from orchestrator.tasks.launcher import launcher_for

            launcher_for(Home.find()).start_standby()  # its imports take as long as ours
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{each.name:<10}", each.get_short_help_str(64)) for each in commands]
                )


@click.group(
    cls=LazyGroup,
    params=common_options(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="sidebranch", message="%(prog)s %(version)s")
def sidebranch() -> None:
    """Hand tasks to coding agents, each in its own git worktree. Review the result, then merge
    or discard it. JOB is a job's name, its id, or the start of its id.

    Examples:
    sidebranch run "Add a --verbose flag" --agent codex --check "make test"
    sidebranch diff add-a-verbose-flag
    sidebranch merge add-a-verbose-flag
    """


def main() -> None:
    # Imports make many objects and little garbage. Collecting cycles during them, and again at
    # exit, would take a fifth of a short command's time.
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a locale that lacks some character
    # Known before parsing, so that wrong usage is reported as JSON too.
    call = CommandCall(as_json="--json" in takewhile("--".__ne__, sys.argv[1:]))
    status = _run(call)
    gc.freeze()
    sys.exit(status)


def _run(call: CommandCall) -> int:
    try:
        with with_error_codes():
            return sidebranch.main(prog_name="sidebranch", obj=call, standalone_mode=False) or 0
    except SidebranchError as error:
        call.refuse(error)
        return REFUSED
    except click.UsageError as error:
        if call.as_json:
            call.refuse(SidebranchError("INVALID_ARGUMENT", error.format_message()))
        else:
            error.show()
        return WRONG_USAGE
    except click.Abort:
        return INTERRUPTED
    except Exception as error:
        call.refuse(internal_error(error))
        return REFUSED
