"""Checking with `jsonschema`. A job runs this as its own process: the library is large, and a
schema's pattern can take for ever on an answer."""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

_MOST_FAULTS = 10


def fault_in_schema(schema: dict[str, Any]) -> str | None:
    if not isinstance(schema.get("$schema", ""), str):
        return "$schema is not text"
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
        resource = Resource.from_contents(schema, DRAFT202012)
        _follow_references(resource, Registry().resolver_with_root(resource))
    except SchemaError as error:
        return f"{error.json_path}: {error.message[:300]}"
    except Unresolvable as error:
        return f"the $ref {error.ref[:200]} names nothing inside it, and none is fetched"
    return None


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        resolver.lookup(resource.contents["$ref"])
    for inner in resource.subresources():
        _follow_references(inner, resolver.in_subresource(inner))


def _faults_in_answer(schema: dict[str, Any], answer: Any) -> Iterator[str]:
    # With a registry of its own, it fetches nothing.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    for error in islice(validator.iter_errors(answer), _MOST_FAULTS):
        message = error.message  # it begins with the whole value
        short = message if len(message) <= 300 else f"{message[:100]}…{message[-200:]}"
        yield f"{error.json_path[:200]}: {short}"


if __name__ == "__main__":
    json.dump(list(_faults_in_answer(*json.loads(sys.stdin.buffer.read()))), sys.stdout)
