"""A plan: tasks that may wait for each other by name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pydantic import TypeAdapter, ValidationError

from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.jobs.limits import UNSETTLED_JOBS
from orchestrator.jobs.requests import StartJob, StartJobs
from orchestrator.methods import invalid_arguments
from orchestrator.wording import name_some

_ARGUMENTS = {each.name for each in fields(StartJob)}


@contextmanager
def naming_task(name: str | None) -> Iterator[None]:
    """Add the task's name to any error in the block. None stands for a job that is in no plan."""
    try:
        with with_error_codes():
            yield
    except SidebranchError as error:
        if name is None:
            raise
        cause = f"Task {name[:100]!r}, so no task was started: {error.cause}"
        raise SidebranchError(error.code, cause, error.step, **error.details, task=name) from None


def read_plan(given: StartJobs) -> list[StartJob]:
    defaults = dict(vars(given))
    tasks = defaults.pop("tasks")
    if len(tasks) > UNSETTLED_JOBS:
        message = f"tasks is over the limit of {UNSETTLED_JOBS}. Start fewer at once."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    plan, adapter = dict[str, StartJob](), TypeAdapter(StartJob)
    for number, task in enumerate(tasks, 1):
        name = task.get("name")
        if not (isinstance(name, str) and name.strip()):
            message = f"Task {number} has no name. Give each task a name and a prompt."
            raise SidebranchError("INVALID_ARGUMENT", message)
        with naming_task(name):
            if name in plan:
                message = "Another task has that name. Give each its own."
                raise SidebranchError("INVALID_ARGUMENT", message)
            plan[name] = _read_task(adapter, task, defaults)
    _refuse_cycles(plan)
    return list(plan.values())


def _read_task(
    adapter: TypeAdapter[StartJob], task: Mapping[str, Any], defaults: Mapping[str, Any]
) -> StartJob:
    if unknown := [name[:100] for name in task if name not in _ARGUMENTS]:
        message = f"{name_some(unknown)}: unknown argument. A task takes those of start_job."
        raise SidebranchError("INVALID_ARGUMENT", message)
    given = {name: value for name, value in task.items() if value is not None}
    try:
        return adapter.validate_python({**defaults, **given})
    except ValidationError as error:
        raise invalid_arguments(error) from None


def _refuse_cycles(plan: Mapping[str, StartJob]) -> None:
    try:
        TopologicalSorter({name: task.after or () for name, task in plan.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        with naming_task(cycle[0]):
            chain = " after ".join(name[:100] for name in cycle[:10])
            message = f"after makes a cycle: {chain}. Take one of those out."
            raise SidebranchError("INVALID_ARGUMENT", message) from None
