"""What the shell offers for JOB."""

import re
from collections import Counter

from click.shell_completion import CompletionItem

from orchestrator.cli.invocation import Call
from orchestrator.errors import SidebranchError, named_failures

# An agent may have chosen the name, and bash puts a completion on the line unquoted.
_PLAIN_WORD = re.compile(r"\w[\w.+-]*", re.ASCII)


def job_candidates(call: Call, typed: str) -> list[CompletionItem]:
    """This repository's open jobs: by name, or by id where the name would not do."""
    try:
        with named_failures():
            context = call.service.context()
            jobs = context.store.find(common_dir=context.repository().common_dir, only_open=True)
    except SidebranchError:
        return []
    uses = Counter(job.name for job in jobs)
    items = []
    for job in jobs:
        usable = uses[job.name] == 1 and _PLAIN_WORD.fullmatch(job.name)
        word = job.name if usable and job.name.startswith(typed) else job.id
        if word.startswith(typed):
            items.append(CompletionItem(word, help=f"{job.run.agent}, {job.review or job.status}"))
    return items
