"""Describes the interface of the code at hand, and says where it breaks an earlier description.

A section maps each name, such as "start_job.access", to its facts. No private module or class is
named here, so those are free to move.
"""

import ast
import dataclasses
import inspect
import json
import re
import sys
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import get_type_hints
from unittest.mock import patch
from urllib.parse import urlsplit

import click
from pydantic import BaseModel, TypeAdapter

import orchestrator
from tests.releases.stored import call_tool, embedded_client, run_commands

ROOT = Path(orchestrator.__file__).parents[1]
PACKAGES = ("orchestrator", "sandbox")

# A class is known by some of its fields, which unlike its name and place can never change.
SETTINGS = {
    "config.toml": {"max_running", "branch_prefix"},
    ".sidebranch.toml": {"setup", "checks"},
}
PAYLOADS = {
    "input": {"job_id", "turn", "request"},
    "result": {"result", "lost_tries"},
    "heartbeat": {"try_id", "log_bytes"},
}

_LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_LIMITS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def _flatten(schema, name, definitions=None, outer=(), **facts):
    """A JSON schema as names and facts. A public `Job` within another is only named, and so is a
    class within itself."""
    is_top = definitions is None
    definitions = schema.get("$defs", {}) if is_top else definitions
    found, types = {name: facts}, set()
    if "default" in schema:
        facts["default"] = schema["default"]
    for option in schema.get("anyOf", [schema]):
        if "$ref" in option:
            option = definitions[option["$ref"].rpartition("/")[2]]
        title = option.get("title") if "properties" in option else None
        if title in ("Job", *outer) and not is_top:
            types.add(title)
            continue
        within = (*outer, title) if title else outer
        types.add(option.get("type", "any"))
        facts |= {k: option[k] for k in ("pattern", *_LOWER_LIMITS, *_UPPER_LIMITS) if k in option}
        if "enum" in option or "const" in option:
            facts["choices"] = option.get("enum") or [option["const"]]
        for key, field in option.get("properties", {}).items():
            required = {"required": True} if key in option.get("required", ()) else {}
            found |= _flatten(field, f"{name}.{key}", definitions, within, **required)
        inner = [option.get("items"), option.get("additionalProperties")]
        for each in [*inner, *option.get("patternProperties", {}).values()]:
            if isinstance(each, dict):
                found |= _flatten(each, f"{name}[]", definitions, within)
    facts["types"] = sorted(types)
    return found


def _shape(value, name):
    """The names of all the fields in a real result."""
    found = {name: {}}
    if isinstance(value, dict) and not value.keys() >= {"id", "base_commit", "runs"}:  # a Job
        for key, each in value.items():
            found |= _shape(each, f"{name}.{key}")
    elif isinstance(value, list):
        for each in value:
            found |= _shape(each, f"{name}[]")
    return found


def _merged(sections):
    return {name: facts for section in sections for name, facts in section.items()}


@cache
def _sources():
    """Each module's name, and its syntax tree."""
    paths = sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_bytes())
        for path in paths
    }


@cache
def _strings():
    nodes = (node for tree in _sources().values() for node in ast.walk(tree))
    return {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}


def _classes(is_wanted):
    for module, tree in _sources().items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and is_wanted(node):
                yield getattr(import_module(module.removesuffix(".__init__")), node.name)


def _class_with(fields):
    """Of the models, or else dataclasses, with these fields, the one with the fewest others."""

    def declares_them(node):
        return fields <= {each.target.id for each in node.body if isinstance(each, ast.AnnAssign)}

    found = [
        each
        for each in _classes(declares_them)
        if issubclass(each, BaseModel) or dataclasses.is_dataclass(each)
    ]
    assert found, f"no class has the fields {sorted(fields)}"
    found = [each for each in found if issubclass(each, BaseModel)] or found
    return min(found, key=lambda each: len(inspect.get_annotations(each)))


def _schemas(table):
    return _merged(
        _flatten(TypeAdapter(_class_with(fields)).json_schema(), name)
        for name, fields in table.items()
    )


def settings():
    return _schemas(SETTINGS)


def cluster():
    found = _schemas(PAYLOADS)

    def is_for_temporal(node):
        parts = [each for each in (node, *node.body) if hasattr(each, "decorator_list")]
        return any("defn" in ast.unparse(d) for each in parts for d in each.decorator_list)

    for each in _classes(is_for_temporal):
        if workflow := getattr(each, "__temporal_workflow_definition", None):
            found[f"workflow {workflow.name}"] = {}
            found |= {f"signal {name}": {} for name in workflow.signals}
        for member in vars(each).values():
            if activity := getattr(member, "__temporal_activity_definition", None):
                found[f"activity {activity.name}"] = {}
    return found


def words():
    """Return the strings that may be codes or variables, and the refs that the docs name."""
    pattern = r"[A-Z][A-Z_]{4,}|refs/sidebranch/cluster/"
    return {text: {} for text in sorted(_strings()) if re.fullmatch(pattern, text)}


def _script():
    return entry_points(group="console_scripts")["sidebranch"]


def _public_members(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


def _parameters(function, name):
    found = {name: {}}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        facts = found[f"{name}.{each.name}"] = {}
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            facts["position"] = position
        if each.default is not each.empty:
            facts["default"] = each.default
        elif each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            facts["required"] = True
    return found


def python():
    found = {}
    for name in orchestrator.__all__:
        owner = getattr(orchestrator, name)
        found[name] = {}
        if not inspect.isclass(owner) or issubclass(owner, BaseModel):
            continue
        found |= _parameters(owner.__init__, f"{name}.__init__")
        for key, member in _public_members(owner).items():
            if inspect.isfunction(member):
                found |= _parameters(member, f"{name}.{key}")
            elif isinstance(member, property):
                found[f"{name}.{key}"] = {}
    error = orchestrator.SidebranchError("CODE", "message")
    return found | {f"SidebranchError.{key}": {} for key in vars(error)}


def results():
    """What the core tools, their commands with --json and their Python methods return."""
    methods = _public_members(orchestrator.Orchestrator)
    types = {name: get_type_hints(method)["return"] for name, method in methods.items()}
    return _merged(
        _flatten(TypeAdapter(each).json_schema(mode="serialization"), name)
        for name, each in {"Job": orchestrator.Job, **types}.items()
    )


def commands():
    """Read from the click group that the installed program runs."""
    with (
        patch.object(click.Command, "main", autospec=True, side_effect=SystemExit) as main,
        patch.object(sys, "argv", ["sidebranch"]),
        patch("gc.set_threshold"),
    ):
        try:
            _script().load()()
        except SystemExit:
            group = main.call_args.args[0]
    context = click.Context(group)
    named = {f"sidebranch {n}": group.get_command(context, n) for n in group.list_commands(context)}
    found = {}
    for name, command in {"sidebranch": group, **named}.items():
        found[name] = {}
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        for parameter in command.params:
            info = parameter.to_info_dict()
            facts = {"values": 0 if info.get("is_flag") else info["nargs"]}
            facts |= {key: True for key in ("required", "multiple") if info[key]}
            if info["default"] not in (None, False):
                facts["default"] = info["default"]
            if "choices" in info["type"]:
                facts["choices"] = info["type"]["choices"]
            if parameter in arguments:
                found[f"{name}.argument {arguments.index(parameter) + 1}"] = facts
            else:
                found |= {f"{name}.{flag}": facts for flag in info["opts"] + info["secondary_opts"]}
    return found


def served(world):
    """The sections that take a real client, on a repository with the stand-in agents."""
    with embedded_client(world) as (client, entry):
        tools = _merged(_flatten(tool.input_schema, name) for name, tool in client.tools().items())
        answers = _call_tools(client)
    answers |= _run_commands(world, answers["ask_codex"]["structured"]["job"]["id"])
    answers["mcp_config"] = entry
    shapes = _merged(_shape(answer, name) for name, answer in answers.items())
    return {"tools": tools, "answers": shapes | {f"route {urlsplit(entry['url']).path}": {}}}


def _call_tools(client):
    """Those whose results have no schema. The ones that only read are in `answers.json`."""
    calls = {
        "ask_codex": {"prompt": "Answer"},
        "spawn_extension": {"task": "$ reply 0.5 Done"},
        "delegate_to_claude": {"prompt": "$ reply 0.5 Done"},
        "kill_job": {"job_id": "00000000"},
        "review_job": {"job_id": "00000000"},
    }
    answers = {tool: call_tool(client, tool, arguments) for tool, arguments in calls.items()}
    assert not client.ok("await_jobs", timeout_seconds=100)["pending_ids"]
    # It has a pid only if it was still running.
    for half in answers["ask_codex"].values():
        half.pop("pid", None)
    return answers


def _run_commands(world, job_id):
    """Those that match no tool, and `discard` of several jobs."""
    world.git("init", "-q", "--bare", world.root / "remote.git")
    world.git("remote", "add", "origin", world.root / "remote.git")
    lines = [
        ["doctor"],
        ["init", "--dry-run"],
        ["trust", "--yes"],
        ["publish", job_id],
        ["checkout", job_id],
        ["discard", "00000000", "11111111"],
    ]
    printed = run_commands(world, lines)
    assert not [each for each in printed if "error" in each]
    return {f"sidebranch {line[0]}": each for line, each in zip(lines, printed, strict=True)}


SECTIONS = {each.__name__: each for each in (commands, python, results, settings, cluster, words)}


def breaks(then, now, *, is_output=False):
    """What in `now` would break a program that fitted `then`."""
    now = json.loads(json.dumps(now))
    for name, facts in then.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        for key in sorted(facts.keys() | now[name].keys()):
            old, new = facts.get(key), now[name].get(key)
            if old != new and not _is_harmless(key, old, new, is_output):
                yield f"{name}: {key} was {old!r}, and is {new!r}"
    for name in sorted(now.keys() - then.keys()):
        was_table = "object" in then.get(name.rpartition(".")[0], {"types": ()}).get(
            "types", "object"
        )
        if now[name].get("required") and was_table and not is_output:
            yield f"{name} is new, and required"


def _is_harmless(key, old, new, is_output):
    """Whether the change only accepts more, or promises more."""
    if key == "required":
        return bool(new) == is_output
    if key == "default":
        return isinstance(old, dict) and isinstance(new, dict) and old.items() <= new.items()
    if key in ("position", "multiple"):
        return old is None
    if key == "types":
        return set(new) <= set(old) if is_output else set(old) <= set(new)
    if old is None or new is None:
        return new is None
    if key == "choices":
        return set(old) <= set(new)
    return new < old if key in _LOWER_LIMITS else key in _UPPER_LIMITS and new > old
