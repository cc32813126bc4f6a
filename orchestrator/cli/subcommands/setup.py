"""The commands that set up a machine, an MCP client or a repository."""

import json
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from orchestrator.cli import text, views
from orchestrator.cli.invocation import CommandCall, command
from orchestrator.cli.layout import section, wrap
from orchestrator.cli.progress import busy
from orchestrator.cli.text import ALERT, CROSS, TICK, bold, dim, line, safe
from orchestrator.errors import SidebranchError


@command("demo")
@click.option("--agent", default="shell", help="A real CLI to use, such as codex. Default: shell.")
def demo(call: CommandCall, agent: str) -> None:
    """Watch a job go through the whole loop.

    An MCP client starts, reviews and merges a job in a temporary repository. The shell agent
    needs no account.

    Examples:
    sidebranch demo
    sidebranch demo --agent codex
    """
    from orchestrator.cli.demo import run_demo

    run_demo(call, agent)


@command("doctor")
@click.option(
    "--try", "tries", is_flag=True, help="Also run setup and checks, in a throw-away job."
)
def doctor(call: CommandCall, tries: bool) -> int:
    """Check git, the agents, confinement and your settings.

    Examples:
    sidebranch doctor
    sidebranch doctor --try
    """
    from orchestrator.jobs.context import Context
    from orchestrator.jobs.home import Home
    from orchestrator.jobs.store import Store
    from orchestrator.project.doctor import examine

    # Not the service's context, which would refuse on the very faults that we look for.
    home = Home.find()
    with busy(call, "Looking; setup and checks may take a while") if tries else nullcontext():
        report = examine(Context(home, Store(home), call.directory, "cli"), tries=tries)
    call.result(report)
    marks = {"ok": TICK, "note": dim("-"), "warning": ALERT, "error": CROSS}
    width = max(len(finding.name) for finding in report.findings)
    for finding in report.findings:
        label = f"{marks[finding.level]} {bold(finding.name.ljust(width))}  "
        call.say(*wrap(safe(finding.message.replace(f"{Path.home()}/", "~/")), label))
    return 0 if report.ok else 1


@command("install")
@click.argument("client", type=click.Choice(["claude", "codex", "gemini"]))
@click.option(
    "--lean/--no-lean",
    default=True,
    help="Only the core tools, with short results. Default: --lean.",
)
def install(call: CommandCall, client: str, lean: bool) -> None:
    """Register the MCP server with claude, codex or gemini.

    The entry applies to all your projects, with a tool time-out as long as the longest job.

    Examples:
    sidebranch install claude
    """
    from orchestrator.project.install import install_in

    result = install_in(client, lean=lean)
    call.result(result)
    call.say(
        f"{TICK} Registered sidebranch with {bold(client)}",
        dim(f"  Restart {client}, then ask it to hand a task to sidebranch."),
    )


@command("init")
@click.option("--dry-run", is_flag=True, help="Print the files, and write nothing.")
def init(call: CommandCall, dry_run: bool) -> None:
    """Propose setup, checks and files to copy for this repository.

    It writes .sidebranch.toml and .worktreeinclude, but never over one that exists. Nothing in
    them runs until `sidebranch trust`.

    Examples:
    sidebranch init && sidebranch trust
    """
    from orchestrator.project.init import initialize

    result = initialize(call.service.context(to_change=True).checkout(), dry_run=dry_run)
    call.result(result)
    for file in result.files:
        if file.written:
            call.say(f"{TICK} Wrote {bold(file.path)}")
        elif file.exists:
            call.say(f"{ALERT} Kept your {bold(file.path)}. The proposal was:")
        else:
            call.say(f"Would write {bold(file.path)}:")
        call.say(*(f"  {dim('│')} {each}" for each in safe(file.content).splitlines()), "")
    if any(file.written for file in result.files):
        call.say("Edit that as you like, and commit it to share it. Then:")
        call.say(
            *views.steps(("trust", "allow its commands"), ("doctor --try", "prove that they work"))
        )


@command("trust")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def trust(call: CommandCall, yes: bool) -> None:
    """Allow the commands in this repository's .sidebranch.toml.

    They are shown first. After any of them changes, they need your trust again.

    Examples:
    sidebranch trust
    """
    from orchestrator.jobs.commands import CONFIG_NAME, is_trusted, read_commands, trust

    context = call.service.context(to_change=True)
    checkout = context.checkout()
    commands = read_commands(checkout)
    repository = checkout.repository
    before = {"setup": commands.setup, "setup_inputs": "\n".join(commands.setup_inputs)}
    listing = section("Setup", _commands(before))
    listing += section("Services", _commands({"services": commands.services}))
    listing += section("Teardown", _commands({"teardown": commands.teardown}))
    listing += section("Format", _commands({"format": commands.format}))
    listing += section("Checks", _commands(commands.check_commands))
    paths = {name: "\n".join(each) for name, each in commands.check_paths.items()}
    listing += section("Checks that run again only if these paths change", _commands(paths))
    listing += section("Protected", _commands({"protected": "\n".join(commands.protected)}))
    listing += section("Preview, when you ask for one", _commands({"preview": commands.preview}))
    network = commands.network.model_dump(exclude_defaults=True) if commands.network else {}
    listing += section(
        "Network", _commands({key: json.dumps(each) for key, each in network.items()})
    )
    if listing:
        call.say(f"Every job in {text.folder(repository.root)} will run:", *listing, "")
    if listing and not yes and not is_trusted(context.store, repository, commands):
        can_ask = sys.stdin.isatty() and not call.is_piped and not call.as_json
        if not (can_ask and click.confirm("Trust these commands?")):
            step = "Run `sidebranch trust` in a terminal, or read them and add --yes."
            message = f"The commands stay untrusted. {'' if can_ask else step}".strip()
            raise SidebranchError("CONFIG_NOT_TRUSTED", message, **commands.model_dump())
    trust(context.store, repository, commands)  # if there are none, pending jobs lose theirs too
    call.result({"trusted": True, **commands.model_dump()})
    nothing = f"There is nothing to trust: no {CONFIG_NAME} here names a command."
    call.say(f"{TICK} Trusted, until one of them changes" if listing else nothing)


def _commands(commands: Mapping[str, str | None]) -> list[str]:
    # Nothing is cut or dropped here: the user vouches for what they see.
    return [
        shown
        for name, script in commands.items()
        if script
        for shown in (
            f"  {dim(line(name))}",
            *(f"    {each}" for each in text.show_controls(script).split("\n")),
        )
    ]


@command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(call: CommandCall, shell: str) -> None:
    """Print a script that completes commands and job names.

    Examples:
    eval "$(sidebranch completion bash)"
    sidebranch completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    root = click.get_current_context().find_root().command
    script = completer(root, {}, "sidebranch", "_SIDEBRANCH_COMPLETE").source()
    call.result({"script": script})
    call.say(script)
