"""Decorators for the public methods: argument checks, error codes and signatures."""

import functools
import inspect
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from pydantic import ValidationError, validate_call

from orchestrator.errors import SidebranchError, with_error_codes

P = ParamSpec("P")
R = TypeVar("R")
Self = TypeVar("Self")
Given = TypeVar("Given")


def invalid_arguments(error: ValidationError, names: tuple[str, ...] = ()) -> SidebranchError:
    """Return an error that names each bad argument. `names` are those of the positional ones."""
    faults = []
    for fault in error.errors()[:5]:
        first, *rest = fault["loc"] or ("arguments",)
        name = names[first] if isinstance(first, int) and first < len(names) else first
        unknown = fault["type"] in ("unexpected_keyword_argument", "extra_forbidden")
        where = ".".join(map(str, (name, *rest)))[:100]
        faults.append(f"{where}: {'unknown argument' if unknown else fault['msg']}")
    return SidebranchError("INVALID_ARGUMENT", f"{'; '.join(faults)}. Correct that and call again.")


def public_method(function: Callable[P, R]) -> Callable[P, R]:
    """Check the arguments against the signature, and let only `SidebranchError` out."""
    validated = functools.cache(lambda: validate_call(function))  # built on first use

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            with with_error_codes():
                return validated()(*args, **kwargs)
        except ValidationError as error:
            if not error.title.endswith(function.__name__):
                raise
            raise invalid_arguments(error, tuple(inspect.signature(function).parameters)) from None

    return call


def with_parameters_of(
    arguments: Callable[P, Given],
) -> Callable[[Callable[[Self, Given], R]], Callable[Concatenate[Self, P], R]]:
    """Give a method the parameters of a dataclass, and pass them to it as one instance."""

    def decorate(function: Callable[[Self, Given], R]) -> Callable[Concatenate[Self, P], R]:
        @functools.wraps(function)
        def call(self: Self, /, *args: P.args, **kwargs: P.kwargs) -> R:
            return function(self, arguments(*args, **kwargs))

        signature, fields = inspect.signature(function), inspect.signature(arguments).parameters
        own = inspect.get_annotations(arguments)  # these go ahead of the inherited ones
        parameters = sorted(fields.values(), key=lambda each: each.name not in own)
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        call.__annotations__["return"] = signature.return_annotation
        vars(call)["__signature__"] = signature.replace(
            parameters=[signature.parameters["self"], *parameters]
        )
        return call

    return decorate
