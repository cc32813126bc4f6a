"""What an entry may say of an ACP agent. The defaults are for one that we know nothing of."""

from typing import Literal

from orchestrator.agents.base import Agent, Invocation, Report, Request, StartProcess, option
from orchestrator.agents.events import Journal
from orchestrator.agents.stream import StreamReader


class AcpAgent(Agent):
    holds_to_read = False  # a mode, or an answer to a question, is no guard
    arguments: tuple[str, ...]
    login = "Run its CLI yourself and log in, then follow up."
    """What to do when the login is refused."""
    mode = "default"
    """The mode in which it asks before it acts, so that we decide. Set if it is on offer."""
    model_flag: str | None = None
    effort_flag: str | None = None
    """For an agent that takes these on its command line, and not as options of the session."""
    usage_covers: Literal["turn", "process", "last_request"] = "turn"
    """What the tokens in a prompt's result count."""
    error_text: str | None = (
        r"(Error: |API Error: |unexpected status |exceeded retry).{0,60}\b[45]\d\d\b"
    )
    """A last piece of text that is not the model's answer, but the agent's failure."""
    notice_text: str | None = None
    fails_silently = True
    """A turn that ends with no text has failed."""

    def environment(self, request: Request) -> dict[str, str | None]:
        return {}

    def journal(self, request: Request, session_id: str) -> Journal | None:
        """For an agent that tells only its own files of tokens and failures."""
        return None

    def read_journal(self, journal: Journal, reader: StreamReader, since_ms: float) -> None:
        """Give the reader what the journal has gained."""

    def status_of_error(self, request: Request, session_id: str) -> int | None:
        """For an agent whose errors leave the provider's HTTP status out."""
        return None

    def invocation(self, request: Request) -> Invocation:
        flags = {self.model_flag: request.model, self.effort_flag: request.reasoning_effort}
        options = [each for flag, value in flags.items() if flag for each in option(flag, value)]
        argv = [self.executable, *self.arguments, *options]
        return Invocation(argv, env=self.environment(request))

    def reader(self, request: Request) -> StreamReader:
        from orchestrator.agents.acp.updates import SessionReader

        return SessionReader(self, request)

    def take_turn(self, request: Request, start: StartProcess) -> Report:
        from orchestrator.agents.acp.client import take_turn

        return take_turn(self, request, start)
