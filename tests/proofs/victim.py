"""Calls a method for each line of its input, each in a fresh fork: imports are paid for once."""

import importlib
import json
import os
import pkgutil
import sys
import traceback

import sitecustomize

import orchestrator.checkouts
import orchestrator.operations
import orchestrator.review
import orchestrator.runs
import orchestrator.starting
import orchestrator.tasks
from orchestrator import Orchestrator, SidebranchError
from orchestrator.jobs.models import Model
from sandbox.git.client import load_gitpython
from tests.support import fork_client

FAILED, REFUSED, BROKEN = 3, 4, 5
STATUSES = {"GIT_FAILED": FAILED, "STORAGE_FAILED": FAILED, "INTERNAL_ERROR": BROKEN}


def load_ahead():
    load_gitpython()
    for package in (
        orchestrator.review,
        orchestrator.tasks,
        orchestrator.operations,
        orchestrator.runs,
        orchestrator.starting,
        orchestrator.checkouts,
    ):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    models = [Model]
    for model in models:
        model.model_rebuild()
        models += model.__subclasses__()


def call(method, arguments, plan, in_runner):
    if in_runner:
        os.environ[sitecustomize.PLAN] = json.dumps(plan)
    else:
        os.environ.pop(fork_client.FOLDER, None)  # what it starts is its child, to die with it
        sitecustomize.arm(**plan)
    try:
        getattr(Orchestrator(), method)(**arguments)
    except SidebranchError as error:
        print(error, file=sys.stderr)
        return STATUSES.get(error.code, REFUSED)
    except Exception:
        traceback.print_exc()
        return BROKEN
    return 0


if __name__ == "__main__":
    load_ahead()
    for line in sys.stdin:
        folder, *request = json.loads(line)
        if (pid := os.fork()) == 0:
            os.chdir(folder)
            os._exit(call(*request))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
