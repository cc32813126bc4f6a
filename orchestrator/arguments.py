"""The methods' arguments. Their descriptions are what a model reads, so each word counts."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from orchestrator.jobs import models


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


Text = Annotated[str, AfterValidator(_without_nul)]
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.:/@\[\]-]{0,127}$")]

JobId = Annotated[Text, Field(description="Job id or name")]
Cursor = Annotated[str | None, Field(description="next_cursor of the previous page")]
Cwd = Annotated[Text | None, Field(description="A folder in the repository")]
Prompt = Annotated[
    str, Field(min_length=1, description="The whole task: the agent sees none of your conversation")
]
AgentName = Annotated[
    Text | None,
    Field(description="codex, claude, gemini, agy, or shell (runs the prompt); or agent:model"),
]
Scratch = Annotated[bool, Field(description="Work in an empty repository instead")]
Access = Annotated[
    models.Access,
    Field(description="read: change nothing; edit: change the worktree; full: no CLI approvals"),
]
Base = Annotated[
    Text | None,
    Field(
        description="Commit or branch to start from. Default: the checkout, uncommitted work too"
    ),
]
Target = Annotated[Text | None, Field(description="Branch that it will merge into")]
Timeout = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Checks = Annotated[
    list[Text] | None, Field(description="Shell commands that must pass before a merge")
]
FixAttempts = Annotated[
    int, Field(ge=0, le=10, description="How often a failed check goes back to the agent")
]
After = Annotated[
    list[Text] | None, Field(description="Jobs to wait for; starts from their combined result")
]
Fallback = Annotated[
    list[Text] | None, Field(description="Agents to try on a rate limit, outage or failed login")
]
MaxCost = Annotated[float | None, Field(gt=0, allow_inf_nan=False)]
Runner = Literal["local", "cluster"]
Paths = Annotated[list[Text] | None, Field(description="Only these files or folders")]
