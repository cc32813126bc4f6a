"""The parts that all commands share: -C and --json, examples in --help, and where output goes."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.errors import SidebranchError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from orchestrator.service import Service


def wants_colour(stream: Any) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


@dataclass
class CommandCall:
    """A run of the program. Results go to stdout; progress, hints and errors to stderr."""

    as_json: bool = False
    folders: list[str] = field(default_factory=list)
    job: str | None = None  # the one that the command is about, as it was typed

    @property
    def directory(self) -> Path:
        return Path(*self.folders).absolute()

    @cached_property
    def service(self) -> "Service":
        from orchestrator.service import Service

        return Service(self.directory, "cli")

    @property
    def is_piped(self) -> bool:
        return not sys.stdout.isatty()

    def reference(self, job_id: str) -> str:
        """Return what to type for the job."""
        store = self.service.store
        return store.reference(store.get(job_id))

    def say(self, *lines: str) -> None:
        """Print lines on stdout, except with --json."""
        if lines and not self.as_json:
            click.echo("\n".join(lines), color=wants_colour(sys.stdout))

    def note(self, *lines: str) -> None:
        """Print lines on stderr, except with --json."""
        if lines and not self.as_json:
            click.echo("\n".join(lines), err=True, color=wants_colour(sys.stderr))

    def result(self, result: "BaseModel | dict[str, Any]") -> None:
        """Print the result as JSON, only with --json."""
        if self.as_json:
            data = result if isinstance(result, dict) else result.model_dump(mode="json")
            click.echo(json.dumps(data, indent=None if self.is_piped else 2))

    def refuse(self, error: SidebranchError) -> None:
        self.result(error.to_json())
        self.note_refusal(error, self.job)

    def note_refusal(self, error: SidebranchError, job: str | None, about: str = "") -> None:
        """Print an error on stderr, with `job` in the commands of its next step."""
        from orchestrator.cli.layout import refusal

        if error.step and error.step.job and self.service.store.has(error.step.job):
            error.step = replace(error.step, job=self.reference(error.step.job))
        self.note(*refusal(error, job, about))


def common_options() -> list[click.Parameter]:
    """Return -C and --json, which are accepted both before and after the command's name."""

    def enter(ctx: click.Context, _: click.Parameter, folders: tuple[str, ...]) -> None:
        ctx.ensure_object(CommandCall).folders += folders

    return [
        click.Option(
            ["-C"],
            metavar="DIR",
            type=click.Path(file_okay=False, readable=False),
            multiple=True,
            expose_value=False,
            callback=enter,
            help="Run as if started in DIR.",
        ),
        click.Option(
            ["--json"], is_flag=True, expose_value=False, help="Print the result or error as JSON."
        ),
    ]


class CommandWithExamples(click.Command):
    """A command whose --help ends with the lines after "Examples:" in its docstring."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.help, _, examples = inspect.cleandoc(self.help or "").partition("\n\nExamples:\n")
        self.examples = examples.splitlines()

    def invoke(self, ctx: click.Context) -> Any:
        jobs = ctx.params.get("jobs") or [ctx.params.get("job")]
        ctx.ensure_object(CommandCall).job = None if jobs[1:] else jobs[0]
        return super().invoke(ctx)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write(f"  $ {example}\n")


def command(name: str) -> Callable[[Callable[..., int | None]], click.Command]:
    """Declare a command. Its function takes a `CommandCall`, and may return an exit status."""

    def declare(function: Callable[..., int | None]) -> click.Command:
        declared = click.command(name, cls=CommandWithExamples)(click.pass_obj(function))
        declared.params += common_options()
        return declared

    return declare


cwd_option = click.option("--cwd", hidden=True)  # the tools' name for -C
cursor_option = click.option("--cursor", help="With --json: next_cursor of the previous page.")
