"""Agents that are commands the user wrote: `shell`, and those in the config."""

from collections.abc import Sequence

from orchestrator.agents.base import Agent, Failure, Invocation, Reader, Report, Request
from orchestrator.agents.failures import describe_exit
from orchestrator.agents.text import BoundedText, tail
from orchestrator.jobs.models import Access


class CommandAgent(Agent):
    is_command = True
    can_resume = enforces_read = False
    ignores: tuple[str, ...] = ("model", "reasoning_effort", "max_cost_usd")
    instruction_files = ()

    def can_run_commands(self, access: Access, confined: bool) -> bool:
        return confined or access != "read"

    def reader(self, request: Request) -> Reader:
        return PlainTextReader(self.name, request.model)


class Shell(CommandAgent):
    name = "shell"
    executable = "bash"
    install_hint = "Install it with the system's package manager."

    def invocation(self, request: Request) -> Invocation:
        # As an argument, a prompt would have a size limit; on stdin, its commands could eat it.
        return Invocation([self.executable, str(request.prompt_file)])


class CustomCommand(CommandAgent):
    """A command from the config. It gets the prompt in `{prompt_file}`, or else on stdin."""

    def __init__(self, name: str, command: Sequence[str]) -> None:
        self.name = name
        self.executable = command[0]
        self.install_hint = f"Install it, or fix agents.{name}.command in the user's config."
        self.arguments = tuple(command[1:])
        if any("{model}" in each for each in self.arguments):
            self.ignores = ("reasoning_effort", "max_cost_usd")

    def invocation(self, request: Request) -> Invocation:
        arguments = [
            argument.replace("{model}", request.model or "").replace(
                "{prompt_file}", str(request.prompt_file)
            )
            for argument in self.arguments
            if request.model or "{model}" not in argument
        ]
        takes_file = any("{prompt_file}" in argument for argument in self.arguments)
        stdin = b"" if takes_file else request.prompt.encode(errors="replace")
        return Invocation([self.executable, *arguments], stdin)


class PlainTextReader(Reader):
    def __init__(self, name: str, model: str | None) -> None:
        self._name = name
        self._model = model
        self._output = BoundedText()

    def feed(self, line: bytes) -> list[str]:
        self.counted_bytes += len(line)
        self._output.add(line)
        return [line.removesuffix(b"\n").decode(errors="replace")]

    def progress(self) -> Report:
        return Report(summary=str(self._output) or None, model=self._model)

    def finish(self, exit_code: int | None, stderr_tail: str) -> Report:
        summary, failure = str(self._output), None
        if exit_code != 0:
            said = tail(stderr_tail) or tail(summary) or "It printed nothing."
            failure = Failure("AGENT_FAILED", f"{self._name} {describe_exit(exit_code)}: {said}")
        return Report(summary=summary or None, model=self._model, failure=failure)
