"""Argument types of the public methods. A model reads their descriptions, so keep them short."""

from typing import Annotated

from pydantic import AfterValidator, Field


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


Text = Annotated[str, AfterValidator(_without_nul)]
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.:/@\[\]-]{0,127}$")]

JobId = Text  # or its name, as the server's instructions say
Cursor = Annotated[str | None, Field(description="next_cursor of the previous page")]
Cwd = Annotated[Text | None, Field(description="A folder in the repository")]
Prompt = Annotated[
    str, Field(min_length=1, description="The whole task: the agent sees none of your conversation")
]
Timeout = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Paths = Annotated[list[Text] | None, Field(description="Only these files or folders")]
