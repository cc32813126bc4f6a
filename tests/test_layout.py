"""What docs/architecture.md says of the code's shape."""

import re
from typing import get_args

import pytest

from orchestrator.jobs import states
from orchestrator.jobs.models import ReviewState, Status
from tests.support.tools import ROOT

pytestmark = pytest.mark.quick
MODULES = {
    path.relative_to(ROOT): path.read_text(encoding="utf-8")
    for package in ("orchestrator", "sandbox")
    for path in (ROOT / package).rglob("*.py")
}
PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")


def modules_with(pattern):
    return {str(path) for path, text in MODULES.items() if re.search(pattern, text)}


def test_only_states_writes_a_jobs_state():
    writers = modules_with(r"(?<!self)\.(status|review)(, [\w.]+)* = ")
    assert writers == {"orchestrator/jobs/states.py"}
    assert set(states.STATUS_MOVES) == set(get_args(Status))
    assert set(states.REVIEW_MOVES) == {None, *get_args(ReviewState)}


def test_the_page_lists_every_module_that_deletes():
    section = PAGE.partition("## What can delete a file")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`((?:orchestrator|sandbox)/[\w/]+\.py)`", section))
    assert listed == modules_with(
        r"\b(unlink|rmdir|rmtree|delete_folder|delete_worktree|os\.remove)\("
    )


def test_every_file_that_the_page_names_exists():
    named = set(re.findall(r"`([a-z_/]+\.py)`", PAGE))
    assert [name for name in named if not any(path.match(name) for path in MODULES)] == []
