import re

import pytest

from orchestrator.jobs.models import Job
from scripts import tool_reference

pytestmark = pytest.mark.quick


def test_the_tool_reference_is_current():
    page = tool_reference.PAGE.read_text(encoding="utf-8")
    assert page == tool_reference.render(), "run `python scripts/tool_reference.py`"


def test_the_reference_explains_every_field_of_a_job():
    table = tool_reference.render().partition("| Field of a job")[2].partition("\n\n")[0]
    first_cells = " ".join(row.split("|")[1] for row in table.splitlines()[1:])
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(Job.model_fields)
