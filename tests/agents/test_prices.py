"""List prices come from the price table's library, whose faults fail no job."""

import subprocess
import sys

import genai_prices
import pytest

from orchestrator.agents.usage import Tokens, price
from tests.support.stand_in import install_claude


@pytest.mark.parametrize("model", ["gpt-5.3-codex", "gemini-2.5-pro", "claude-sonnet-4-5"])
def test_a_price_is_the_librarys_in_every_tier(model):
    for sent in (0, 1, 1000, 200_000, 200_001, 900_000):
        usage = genai_prices.Usage(input_tokens=sent, cache_read_tokens=sent // 5, output_tokens=50)
        expected = float(genai_prices.calc_price(usage, model).total_price)
        assert price(model, Tokens(sent, sent // 5, 50)) == pytest.approx(expected)


def test_more_cached_tokens_than_were_sent_count_as_all_of_them():
    assert price("gpt-5", Tokens(10, 20, 5)) == price("gpt-5", Tokens(10, 10, 5)) > 0


def test_an_unknown_model_has_no_price():
    assert price("no-such-model", Tokens(9, 0, 9)) is None


@pytest.mark.cold
def test_a_job_completes_though_the_price_table_is_broken(unconfined_world, monkeypatch):
    world = unconfined_world
    install_claude(world, monkeypatch)
    broken = f"open({str(world.home / 'asked')!r}, 'w').close(); raise RuntimeError"
    world.write({"genai_prices.py": broken}, cwd=world.home / "library")
    monkeypatch.setenv("PYTHONPATH", str(world.home / "library"))
    reply = '{"type":"assistant","message":{"id":"1","model":"gpt-5","usage":{"input_tokens":9}}}'
    job = world.run(f"$ echo '{reply}'; reply 0.5 Done", agent="claude")
    assert (job.status, job.cost_usd) == ("completed", 0.5)
    assert (world.home / "asked").exists()


def test_a_job_loads_no_large_library_until_it_needs_one():
    script = (
        "import sys, orchestrator.tasks.runner, orchestrator.agents.acp.client\n"
        "print({'acp', 'genai_prices', 'jsonschema'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"set()\n"
