"""A CLI trusts a job's worktree only as far as it trusts the user's checkout."""

import json

import pytest

from orchestrator.agents import BUILT_IN
from tests.support.agents import request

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
