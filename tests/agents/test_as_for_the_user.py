"""A job gets the trust that the user's checkout has, and a refused account falls back."""

import json

import pytest

from orchestrator.agents import BUILT_IN
from orchestrator.jobs.limits import positive_variable
from tests.support.agents import line, read, request

pytestmark = pytest.mark.quick


def invocation(name, home):
    env = {"HOME": str(home)}
    return BUILT_IN[name].invocation(request(env=env, checkouts=(home / "code/app",)))


@pytest.mark.parametrize(
    ("folder", "level", "is_trusted"),
    [("code/app", "trusted", True), ("code/app", "untrusted", False), ("other", "trusted", False)],
)
def test_codex_trusts_a_worktree_only_as_its_checkout(tmp_path, folder, level, is_trusted):
    (tmp_path / ".codex").mkdir()
    text = f'[projects."{tmp_path / folder}"]\ntrust_level = "{level}"\n'
    (tmp_path / ".codex/config.toml").write_text(text, encoding="utf-8")
    assert ('="trusted"' in " ".join(invocation("codex", tmp_path).argv)) == is_trusted


@pytest.mark.parametrize(
    ("rules", "is_trusted"),
    [
        ({"code": "TRUST_FOLDER"}, True),
        ({"code/other": "TRUST_PARENT"}, True),
        ({"code/other": "TRUST_FOLDER"}, False),
        ({"code": "TRUST_FOLDER", "code/app": "DO_NOT_TRUST"}, False),
        ({}, False),
    ],
)
def test_gemini_trusts_a_worktree_only_as_its_checkout(tmp_path, rules, is_trusted):
    (tmp_path / ".gemini").mkdir()
    text = json.dumps({str(tmp_path / folder): level for folder, level in rules.items()})
    (tmp_path / ".gemini/trustedFolders.json").write_text(text, encoding="utf-8")
    assert bool(invocation("gemini", tmp_path).env["GEMINI_CLI_TRUST_WORKSPACE"]) == is_trusted


@pytest.mark.parametrize(
    ("name", "status", "said", "falls_back"),
    [
        ("codex", None, "To use Codex with your ChatGPT plan, upgrade to Plus", True),
        ("codex", None, "Your workspace is out of credits", True),
        ("codex", None, "You hit your spend cap", True),
        ("claude", 402, "API Error: 402", True),
        ("claude", 404, "There's an issue with the selected model", True),
        ("claude", 400, "Claude Opus is not available with the Claude Pro plan", True),
        ("claude", 400, "Prompt is too long", False),
    ],
)
def test_a_refused_plan_or_payment_falls_back(name, status, said, falls_back):
    events = {
        "codex": {"type": "turn.failed", "error": {"message": said}},
        "claude": {"type": "result", "is_error": True, "api_error_status": status, "result": said},
    }
    failure = read(name, [line(events[name])], 1)[0].failure
    assert (failure.try_another, said in failure.message) == (falls_back, True)


@pytest.mark.parametrize("text", ["0", "-5", "soon", "", "inf", "nan"])
def test_a_limit_that_is_no_positive_number_means_the_default(monkeypatch, text):
    monkeypatch.setenv("MCP_CLI_TIMEOUT_MS", text)
    assert positive_variable("MCP_CLI_TIMEOUT_MS") is None
