"""These tests run the real CLIs, through `scripts/with-real-clis`, against a scripted model.

fixtures/real_clis/README.md explains the directives (RUN, WRITE, CALL, FAIL, SAY) in the prompts.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.agents import RECORDED

HARNESS_HOME = Path.home()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.real_cli)


def pytest_runtest_setup():
    if "MOCK_MODEL_URL" not in os.environ:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("run it through scripts/with-real-clis")


@pytest.fixture(autouse=True)
def _prepared_clis(empty_world, monkeypatch):
    for name in (".config/opencode", ".qwen"):
        if (HARNESS_HOME / name).exists():
            shutil.copytree(HARNESS_HOME / name, empty_world.home / name, dirs_exist_ok=True)

    # Left alone, the CLIs retry a failing API for minutes.
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    monkeypatch.setenv("KIMI_LOOP_MAX_ATTEMPTS_PER_STEP", "1")
    with (empty_world.home / ".codex/config.toml").open("a", encoding="utf-8") as config:
        config.write("request_max_retries = 0\nstream_max_retries = 0\n")
    path = empty_world.home / ".gemini/settings.json"
    settings = json.loads(path.read_bytes())
    settings["general"]["maxAttempts"] = 1
    path.write_text(json.dumps(settings), encoding="utf-8")

    # codex's own sandbox allows TMPDIR, so the world must not lie inside it.
    (empty_world.root / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(empty_world.root / "tmp"))


@pytest.fixture(params=RECORDED)
def agent(request):
    return request.param
