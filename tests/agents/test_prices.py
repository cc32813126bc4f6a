"""Our rates give what the price table's own library gives."""

import subprocess
import sys

import pytest
from genai_prices import Usage, calc_price

from orchestrator.agents import prices


@pytest.mark.parametrize("model", ["gpt-5.3-codex", "gemini-2.5-pro", "claude-sonnet-4-5"])
def test_a_price_is_the_librarys_in_every_tier(monkeypatch, model):
    monkeypatch.setattr(prices, "_tiers", prices.read_table)
    for sent in (0, 1, 1000, 200_000, 200_001, 900_000):
        usage = Usage(input_tokens=sent, cache_read_tokens=sent // 5, output_tokens=50)
        expected = float(calc_price(usage, model).total_price)
        assert prices.price(model, sent, sent // 5, 50) == pytest.approx(expected)


def test_a_job_holds_no_large_library():
    script = (
        "import sys, orchestrator.tasks.runner, orchestrator.agents.acp.client\n"
        "assert orchestrator.agents.prices.price('gpt-5', 9, 0, 9) > 0\n"
        "print({'acp', 'genai_prices', 'jsonschema'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"set()\n"
