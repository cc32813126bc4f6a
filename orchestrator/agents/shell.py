"""Agents that are commands the user wrote: `shell`, and those in the config."""

from collections.abc import Sequence

from orchestrator.agents.base import Agent, Failure, Invocation, Reader, Report, Request, encoded
from orchestrator.agents.failures import how_it_ended
from orchestrator.agents.text import Excerpt, tail
from orchestrator.jobs.models import Access


class _Command(Agent):
    is_command = True
    can_resume = holds_to_read = False
    ignores: tuple[str, ...] = ("model", "reasoning_effort", "max_cost_usd")

    def can_run_commands(self, access: Access, confined: bool) -> bool:
        return confined or access != "read"

    def reader(self, request: Request) -> Reader:
        return _Reader(self.name, request.model)


class Shell(_Command):
    name = "shell"
    executable = "bash"
    install_hint = "Install it with the system's package manager."

    def invocation(self, request: Request) -> Invocation:
        # As an argument, a prompt would have a size limit; on stdin, its commands could eat it.
        return Invocation([self.executable, str(request.prompt_file)])


class Custom(_Command):
    """Gets the prompt in `{prompt_file}` if an argument names that, else on stdin."""

    def __init__(self, name: str, command: Sequence[str]) -> None:
        self.name = name
        self.executable = command[0]
        self.install_hint = f"Install it, or fix agents.{name}.command in the user's config."
        self._arguments = command[1:]
        if any("{model}" in each for each in self._arguments):
            self.ignores = ("reasoning_effort", "max_cost_usd")

    def invocation(self, request: Request) -> Invocation:
        arguments = [
            argument.replace("{model}", request.model or "").replace(
                "{prompt_file}", str(request.prompt_file)
            )
            for argument in self._arguments
            if request.model or "{model}" not in argument
        ]
        takes_file = any("{prompt_file}" in argument for argument in self._arguments)
        stdin = b"" if takes_file else encoded(request.prompt)
        return Invocation([self.executable, *arguments], stdin)


class _Reader(Reader):
    """Its stdout is both the activity and the summary."""

    def __init__(self, name: str, model: str | None) -> None:
        self._name = name
        self._model = model
        self._output = Excerpt()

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
            failure = Failure("AGENT_FAILED", f"{self._name} {how_it_ended(exit_code)}: {said}")
        return Report(summary=summary or None, model=self._model, failure=failure)
