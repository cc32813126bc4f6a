"""Running a command in a checkout, with its environment and its confinement."""

import codecs
import os
import re
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.agents.base import Agent
from orchestrator.checkouts.admission import PATH_BLOCKED, require_network
from orchestrator.checkouts.hard_links import for_older_pnpm
from orchestrator.checkouts.network import private_network
from orchestrator.checkouts.policy import complete_policy, missing_writable
from orchestrator.checkouts.refusals import add_warning, explain_output
from orchestrator.checkouts.session import CommandContext, Stop, Stopped, TimeLimit
from orchestrator.checkouts.variables import command_environment
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import Warned, problem
from orchestrator.jobs.workspace import ManagedCheckout
from orchestrator.wording import name_some
from sandbox.confinement.back_ends import confine, in_use
from sandbox.confinement.gateway import Gateway
from sandbox.confinement.policy import Policy
from sandbox.confinement.protected import restore_protected
from sandbox.system.command import Command, Running, Tail
from sandbox.system.paths import stamp
from sandbox.worktree.private_git import close_private_git, open_private_git

_TAIL_BYTES, _SHOWN_CHARS = 6000, 1000
# Runs $1, reports its status on stderr, and keeps what it left alive until the input is closed.
_HOLDER = (
    '/bin/sh -c "$1" </dev/null 2>&1; s=$?; trap "" TERM; printf "\\0%s\\n" $s >&2; read _; exit $s'
)
_COLOUR = re.compile(r"\x1b\[[0-9;:]*[mK]")
_UNFINISHED_COLOUR = re.compile(r"\x1b(\[[0-9;:]{0,40})?$")


class CommandResult(NamedTuple):
    """The end of a command's output, and its exit `status`, which is None if it was stopped."""

    status: int | None
    output: str
    stop: Stop | None = None
    omitted_bytes: int = 0


@dataclass(frozen=True)
class Surroundings:
    context: CommandContext
    env: Mapping[str, str]
    confinement: Policy | None
    gateway: Gateway | None = None
    failed_services: CheckResult | None = None

    def command(self, argv: Sequence[str], cwd: Path) -> Command:
        command = Command(argv, cwd, {**self.env, "PWD": str(cwd)})
        if (policy := self.confinement) is None:
            return command
        return replace(command, argv=confine(policy, argv, cwd), wrapper=in_use().WRAPPER)

    def run(
        self,
        text: str,
        *,
        keep_input_open: bool = False,
        keep_in: ExitStack | None = None,
        listen: Callable[[str], object] = len,
    ) -> CommandResult:
        """Run a shell command at the top of the checkout, and log its output without colour.

        What it leaves running is ended at once, or else when `keep_in` closes.
        """
        session, tail, held_back = self.context.session, Tail(_TAIL_BYTES), ""
        watch = TimeLimit(session.events, session.timeout_seconds)
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

        def take(output: str) -> None:
            tail.add(output.encode(errors="replace"))
            session.events.log(output)
            listen(output)

        is_held, status, notes = bool(keep_in or self.context.is_setup), None, ""
        words = [_HOLDER, "sh", text] if is_held else [f"exec 2>&1\n{text}"]
        command = self.command(["/bin/sh", "-c", *words], self.context.checkout.path)
        with ExitStack() as own:
            running = own.enter_context(Running(replace(command, adopts_orphans=is_held), watch))
            if not (keep_input_open or is_held):
                running.send(None)
            for stream, chunk in running.output():
                if stream == "err" and (report := re.search(rb"\0(\d+)\n", chunk)):
                    if keep_in and report[1] == b"0":
                        keep_in.enter_context(own.pop_all()).enter_context(running.in_background())
                        status = 0
                        break
                    notes = "" if keep_in else _left_running(running)
                    running.send(None)
                    continue
                output = _COLOUR.sub("", held_back + decoder.decode(chunk))
                unfinished = _UNFINISHED_COLOUR.search(output)
                held_back = unfinished[0] if unfinished else ""
                take(output.removesuffix(held_back))
        status = running.status if status is None else status
        notes += self.explain(tail.text if status else "")
        if watch.stop and watch.stop.status == "timeout":
            notes += f"[Stopped at the time limit of {session.timeout_seconds:g} s.]\n"
        if tail.text and not tail.text.endswith("\n"):
            session.events.log("\n")
            tail.add(b"\n" * bool(notes))
        take(notes)
        omitted = max(tail.total_bytes - _TAIL_BYTES, 0)
        return CommandResult(None if watch.stop else status, tail.text, watch.stop, omitted)

    def run_step(
        self,
        name: str,
        text: str,
        keep_in: ExitStack | None = None,
        listen: Callable[[str], object] = len,
    ) -> CheckResult:
        """Run setup, the services, the formatter or a check. A kill raises `Stopped`."""
        status, output, stop, _ = self.run(text, keep_in=keep_in, listen=listen)
        if stop and stop.status != "timeout":
            raise Stopped(stop)
        output = output.removesuffix("\n") or (f"Exit status {status}" if status else "")
        return CheckResult(name=name, passed=status == 0, output=output and f"{output}\n")

    def connect(self, port: int) -> socket.socket:
        """Connect to a port that the latest command serves. Raises `OSError` while it does not."""
        if self.gateway:
            return self.gateway.connect(port)
        return socket.create_connection(("localhost", port))

    def exposing(self, port: int) -> AbstractContextManager[None]:
        """Let the user reach a command's `port` at localhost, for the block."""
        return self.gateway.exposing(port) if self.gateway else nullcontext()

    def explain(self, output: str) -> str:
        """Warn of the closed paths and hosts that `output` shows, and return those lines."""
        sentences = explain_output(self.context, self.confinement, self.gateway, self.env, output)
        return "".join(f"[{each}]\n" for each in sentences)


def _left_running(running: Running) -> str:
    names = name_some(dict.fromkeys(running.left_running().values()))
    step = "If jobs need that, start it with `services` in .sidebranch.toml."
    return names and f"[Setup left {names} running, which was ended. {step}]\n"


@contextmanager
def surroundings(
    context: CommandContext,
    agent: Agent | None = None,
    *,
    read_only: bool = False,
    with_services: bool = True,
) -> Iterator[Surroundings]:
    """Prepare for commands. Confined ones get a git directory of their own, for the block."""
    checkout, warned = context.checkout, context.session.warned
    require_network(
        context.session.settings, checkout.spec.network, confined=checkout.spec.confined
    )
    env = command_environment(context)
    if agent:
        env.pop("FORCE_COLOR", None)  # we read what its CLI prints
    temporary = checkout.files.make_temporary()
    services = checkout.spec.services if with_services and not context.is_setup else None
    with ExitStack() as held:
        if policy := checkout.confinement:
            if read_only:
                policy = replace(policy, writable=()).plus(readable=policy.writable)
            if context.is_setup:  # the build may look for ../lib
                policy = replace(policy, open_to_links=(checkout.path.parent,))
            if services:  # whose sockets may lie in /tmp
                shared = tempfile.TemporaryDirectory(dir=checkout.files.root)
                policy = replace(policy, temporary=Path(held.enter_context(shared)))
            around = _confined(context, agent, held, policy.plus(writable=[temporary]), env)
        else:
            around = Surroundings(context, env, None)
            if checkout.shows_uncommitted:
                open_private_git(checkout.worktree, checkout.private_git)
            if agent is None:  # its turn has a wider watch
                held.enter_context(_watching_git_settings(context))
        # codex's own sandbox lets it write there, and else to all of /tmp.
        env = {**around.env, "TMPDIR": str(temporary)}
        around = replace(around, env=for_older_pnpm(env, checkout.path))
        with ExitStack() as running:
            yield _with_services(around, services, running) if services else around
        if around.confinement:
            around.explain("")
            _warn_of_restored(warned, restore_protected(checkout.private_git))
    context.close_git()


def _with_services(around: Surroundings, command: str, running: ExitStack) -> Surroundings:
    """Start the services. An agent goes on without them, since it may be there to repair them."""
    session = around.context.session
    session.events.log(f"[Services: {command}]\n")
    session.warned.forget("SERVICES_FAILED")
    if (result := around.run_step("services", command, running)).passed:
        return around
    message = f"The services `{command[:200]}` failed. Fix that command, or what it needs."
    result.output = f"{message} Its output ends:\n{result.output[-_SHOWN_CHARS:]}"
    session.warned.warn(problem("SERVICES_FAILED", result.output))
    return replace(around, failed_services=result)


def _confined(
    context: CommandContext,
    agent: Agent | None,
    held: ExitStack,
    policy: Policy,
    env: dict[str, str],
) -> Surroundings:
    session, checkout = context.session, context.checkout
    add_warning(session.warned, PATH_BLOCKED, missing_writable(session.settings, make=True))
    policy, env = complete_policy(context, held, policy, env, agent)
    if gateway := private_network(context, held, policy, agent):
        policy, env = replace(policy, network=gateway.network), env | gateway.variables(env)
    policy = open_private_git(checkout.worktree, checkout.private_git, policy)
    return Surroundings(context, env, policy, gateway)


def close_pooled_git(checkout: ManagedCheckout) -> None:
    """Close the private git directory of a checkout whose other commits are of no interest."""
    close_private_git(checkout.worktree, checkout.private_git, checkout.confinement)


def _warn_of_restored(warned: Warned, restored: Mapping[Path, Path]) -> None:
    changes = (
        f"{path} changed while the job ran, and was put back."
        + (f" If that was you, your version is in {kept}." if os.path.lexists(kept) else "")
        for path, kept in restored.items()
    )
    add_warning(warned, "SETTINGS_RESTORED", changes)


@contextmanager
def _watching_git_settings(context: CommandContext) -> Iterator[None]:
    """Warn if the block changes the user's git config or hooks, as `husky install` does."""
    folder = context.checkout.spec.common_dir

    def look() -> object:
        config = (folder / "config").read_bytes() if (folder / "config").exists() else None
        return config, {path: stamp(path) for path in folder.glob("hooks/*")}

    before = look()
    yield
    if look() != before and folder.exists():
        message = (
            "Your repository's git config or hooks changed while setup or a check ran unconfined."
            " If that was not you, look at `git config --local --list` and the hooks there."
        )
        add_warning(context.session.warned, "CHECKOUT_CHANGED", [message])
