"""Running `teardown` in a checkout that is about to go.

It has a process of its own, since a command ends all descendants of the process that runs it, and
a server may be the one that removes a worktree. `run_teardown` in jobs/teardown.py starts it.
"""

import json
import sys
from functools import partial
from pathlib import Path

from orchestrator.checkouts.session import CommandContext, Events, Session
from orchestrator.checkouts.surroundings import close_pooled_git, surroundings
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import CheckoutSpec
from orchestrator.jobs.settings import load_settings
from orchestrator.jobs.workspace import ManagedCheckout
from sandbox.system.paths import write_atomically
from sandbox.system.process import adopt_orphans

_SECONDS = 120


def note_teardown(context: CommandContext) -> None:
    """Record that setup runs in this checkout, with all that its teardown will need."""
    checkout = context.checkout
    if checkout.spec.teardown:
        spec = checkout.spec.model_dump(include=set(CheckoutSpec.model_fields))
        note = [spec, context.commit, dict(context.session.variables)]
        write_atomically(checkout.files.teardown, json.dumps(note, default=str).encode())


def main(root: str, name: str, path: str) -> int:
    adopt_orphans()
    fields, commit, variables = json.load(sys.stdin.buffer)
    home, spec = Home(Path(root)), CheckoutSpec.model_validate(fields)
    checkout = ManagedCheckout(home, spec, name, Path(path))
    session = Session(home, load_settings(), Events(), _SECONDS, variables)
    context = CommandContext(session, checkout, commit, partial(close_pooled_git, checkout))
    with surroundings(context, with_services=False) as around:
        result = around.run_step("teardown", str(spec.teardown))
    print(result.output, end="")
    return not result.passed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
