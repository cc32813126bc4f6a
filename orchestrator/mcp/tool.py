"""A tool. Its function's signature is the schema, and its docstring the description."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from mcp import types
from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic_core import from_json

from orchestrator.errors import SidebranchError
from orchestrator.mcp.results import refusal
from orchestrator.methods import invalid_arguments

Effect = Literal["reads", "runs_agent", "destroys"]
Schema = dict[str, Any]


@dataclass(frozen=True)
class Tool:
    title: str
    effect: Effect
    run: Callable[..., Awaitable[types.CallToolResult]]  # takes the `Call`, then the arguments
    described_by: Callable[..., object] | None = None  # if not by `run`
    refuse: Callable[[SidebranchError], types.CallToolResult] = refusal
    output_schema: Schema | None = None
    undescribed: Collection[str] = ()  # arguments that another tool has explained
    is_offered: Callable[[], bool] = lambda: True

    @property
    def _function(self) -> Callable[..., object]:
        return self.described_by or self.run

    @property
    def name(self) -> str:
        return self._function.__name__

    @cached_property
    def _arguments(self) -> type[BaseModel]:
        _, *parameters = inspect.signature(self._function).parameters.values()
        fields: dict[str, Any] = {
            each.name: (each.annotation, ... if each.default is each.empty else each.default)
            for each in parameters
        }
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)

    def validate(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the checked arguments with their defaults, or raise INVALID_ARGUMENT."""
        # Some clients send null for each argument that the model left out.
        known = self._arguments.model_fields
        given = {k: v for k, v in given.items() if v is not None or k not in known}
        for name, value in given.items():  # and some send a list or an object as JSON text
            kind = self.schema["properties"].get(name, {}).get("type")
            if isinstance(value, str) and kind in ("array", "object"):
                with suppress(ValueError):
                    given[name] = from_json(value)
        try:
            return dict(self._arguments.model_validate(given))
        except ValidationError as error:
            raise invalid_arguments(error) from None

    @cached_property
    def schema(self) -> Schema:
        schema = _flatten(self._arguments.model_json_schema())
        for name in self.undescribed:
            schema["properties"][name].pop("description", None)
        return schema

    @cached_property
    def listing(self) -> types.Tool:
        return types.Tool(
            name=self.name,
            title=self.title,
            description=" ".join((self._function.__doc__ or "").split()),
            input_schema=self.schema,
            output_schema=self.output_schema,
            annotations=types.ToolAnnotations(
                read_only_hint=self.effect == "reads",
                destructive_hint=self.effect == "destroys",
                open_world_hint=self.effect == "runs_agent",
            ),
        )

    @cached_property
    def lean_listing(self) -> types.Tool:
        arguments = {name: _shorten(each) for name, each in self.schema["properties"].items()}
        schema = self.schema | {"properties": arguments}
        return self.listing.model_copy(update={"input_schema": schema})


def _flatten(schema: Schema) -> Schema:
    """Remove titles and null unions: flat schemas suit every client, and cost a model less."""
    schema = {k: v for k, v in schema.items() if k != "title" and v is not None}
    for choice in schema.pop("anyOf", ()):
        if choice["type"] != "null":
            schema = choice | schema
    if "properties" in schema:
        schema["properties"] = {name: _flatten(each) for name, each in schema["properties"].items()}
    return schema


def _shorten(argument: Schema) -> Schema:
    """Remove the bounds and empty defaults that a model assumes. Calls are still checked."""
    obvious = ("minimum", "exclusiveMinimum", "minLength", "minItems", "pattern")
    return {k: v for k, v in argument.items() if k not in obvious and (k != "default" or v)}
