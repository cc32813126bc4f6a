"""Command lines and state folders. tests/real_clis checks what the CLIs make of them."""

import json
import subprocess

import pytest

from orchestrator.agents import BUILT_IN, find_agent
from orchestrator.jobs.settings import CustomAgent
from tests.support.agents import RECORDED, read, request

pytestmark = pytest.mark.quick


def run(agent, tmp_path, prompt, **fields):
    prompt_file = tmp_path / "prompt"
    prompt_file.write_text(prompt, encoding="utf-8")
    call = agent.invocation(request(prompt=prompt, prompt_file=prompt_file, **fields))
    return subprocess.run(call.argv, input=call.stdin, capture_output=True, cwd=tmp_path)


@pytest.mark.parametrize("name", RECORDED)
def test_the_prompt_goes_on_stdin_and_a_model_stays_a_value(name):
    call = BUILT_IN[name].invocation(request(prompt="--help é", model="--yolo"))
    sent = json.loads(call.stdin)["message"]["content"] if name == "claude" else call.stdin.decode()
    assert sent == "--help é"
    assert "--model=--yolo" in call.argv
    assert not {"--help é", "--yolo"} & set(call.argv)


@pytest.mark.parametrize("confined", [False, True])
def test_claude_is_told_of_a_sandbox_only_inside_one(confined):
    call = BUILT_IN["claude"].invocation(request(access="full", confined=confined))
    assert ("IS_SANDBOX" in call.env) == confined


def test_shell_takes_a_long_prompt(tmp_path):
    result = run(BUILT_IN["shell"], tmp_path, f"wc -c <<'END'\n{'x' * 2**20}\nEND")
    assert int(result.stdout) == 2**20 + 1


def test_shell_takes_a_leading_dash_as_a_command(tmp_path):
    result = run(BUILT_IN["shell"], tmp_path, "--version || echo not an option")
    assert result.stdout == b"not an option\n"


def test_a_shell_command_that_reads_stdin_does_not_eat_the_rest(tmp_path):
    assert run(BUILT_IN["shell"], tmp_path, "cat\necho after").stdout == b"after\n"


def test_a_commands_stdout_is_its_summary_and_its_stderr_its_error():
    report, _ = read("shell", [b"caf\xc3", b"\xa9 \xff\n", b"two\n"], 3, "no such file\n")
    assert report.summary == "café \ufffd\ntwo"
    assert report.failure.message == "shell exited with status 3: no such file"
    assert (report.cost_usd, report.usage) == (None, None)


def test_a_long_summary_keeps_both_ends():
    report, _ = read("shell", [b"first\n", b"x" * 2**23, b"\nlast\n"])
    assert report.summary.startswith("first")
    assert report.summary.endswith("last")
    assert "bytes left out" in report.summary


@pytest.mark.parametrize("command", [["cat"], ["cat", "{prompt_file}", "-"]])
def test_a_custom_agent_gets_the_prompt_once(tmp_path, command):
    agent = find_agent("mine", {"mine": CustomAgent(command=command)})
    assert run(agent, tmp_path, "-n {model} $HOME").stdout == b"-n {model} $HOME"


@pytest.mark.parametrize(("model", "output"), [(None, b"a\n"), ("m1", b"a --model=m1\n")])
def test_a_custom_agents_model_argument_needs_a_model(tmp_path, model, output):
    agent = find_agent("mine", {"mine": CustomAgent(command=["echo", "a", "--model={model}"])})
    assert run(agent, tmp_path, "", model=model).stdout == output


def test_finding_an_agent():
    assert find_agent("nobody", {}) is None
    assert find_agent("codex", {}) is BUILT_IN["codex"]
    assert find_agent("codex", {"codex": CustomAgent(command=["wrapper"])}).executable == "wrapper"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("codex", ".codex/config.toml"),
        ("claude", ".claude/settings.json"),
        ("gemini", ".gemini/settings.json"),
        ("agy", ".gemini/config"),
    ],
)
def test_settings_are_protected_even_before_the_user_has_any(tmp_path, name, settings):
    state = BUILT_IN[name].state({"HOME": str(tmp_path)})
    assert state.writable == ((tmp_path / settings).parent,)
    assert tmp_path / settings in state.protected
    assert all(path.exists() for path in state.protected)


def test_existing_settings_are_left_as_they_are(tmp_path):
    for name in ("settings.json", ".claude.json"):
        (tmp_path / name).write_bytes(b'{"mine": 1}')
    state = BUILT_IN["claude"].state({"CLAUDE_CONFIG_DIR": str(tmp_path)})
    assert tmp_path / ".claude.json" in state.protected
    assert (tmp_path / "settings.json").read_bytes() == b'{"mine": 1}'
