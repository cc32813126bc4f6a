import json
import os
import re
import shlex
import subprocess
import sys
from inspect import signature
from pathlib import Path

import click
import pytest

from orchestrator import Orchestrator
from orchestrator.cli.app import sidebranch
from tests.cli.support import as_json, refusal
from tests.support.world import SIDEBRANCH, wait_until

pytestmark = pytest.mark.quick

ROOT = click.Context(sidebranch, info_name="sidebranch", terminal_width=78)
COMMANDS = {name: sidebranch.get_command(ROOT, name) for name in sidebranch.list_commands(ROOT)}
TOOLS = {
    "run": "start_job",
    "wait": "await_jobs",
    "list": "find_jobs",
    "show": "review_job",
    "diff": "get_job_diff",
    "log": "get_job_log",
    "follow-up": "follow_up_job",
    "kill": "kill_job",
    "merge": "merge_job",
    "prune": "prune_jobs",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_80_columns_and_its_examples_parse(name):
    command = COMMANDS[name]
    text = command.get_help(click.Context(command, ROOT, name))
    assert max(map(len, text.splitlines())) <= 80
    assert "-C DIR" in text and "--json" in text
    uses = re.findall(rf"\$ .*sidebranch {name}\b([^|&<>)\n]*)", text)
    assert uses
    for arguments in uses:
        command.make_context(name, shlex.split(arguments), ROOT)


@pytest.mark.parametrize(("name", "tool"), TOOLS.items())
def test_each_argument_of_a_tool_is_an_option(name, tool):
    words = {word for parameter in COMMANDS[name].params for word in parameter.opts}
    arguments = set(signature(getattr(Orchestrator, tool)).parameters)
    for argument in arguments - {"self", "job_id", "job_ids"}:
        assert words & {argument, "--" + argument.replace("_", "-")}, argument


def test_the_docs_have_every_command_and_option():
    page = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
    for name, command in COMMANDS.items():
        assert f"`{name}" in page
        for option in command.params:
            if isinstance(option, click.Option):
                assert any(word in page for word in option.opts if word[1] == "-" or word == "-C")


def test_wrong_usage_exits_2_and_is_json_on_request(world):
    result = world.cli("lst")
    assert (result.returncode, result.stdout) == (2, "")
    assert "Did you mean 'list'" in result.stderr
    assert as_json(world, "merge", "--nope", status=2)["error"]["code"] == "INVALID_ARGUMENT"


def test_a_refusal_exits_1_and_names_a_command_to_try(world):
    result = world.cli("show", "nothing")
    assert (result.returncode, result.stdout) == (1, "")
    assert "`sidebranch list`" in result.stderr and "JOB_NOT_FOUND" in result.stderr
    assert "find_jobs" not in result.stderr
    assert refusal(world, "list", cwd=world.home)["code"] == "NOT_A_REPOSITORY"
    assert refusal(world, "run", "x", "--agent", "codex")["code"] == "AGENT_NOT_FOUND"


def test_c_and_json_work_on_both_sides_of_the_command(world):
    result = world.cli("--json", "-C", world.root, "list", "-C", world.repo.name, cwd=world.home)
    assert json.loads(result.stdout) == {"jobs": [], "next_cursor": None}


def imported_by(world, *args):
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator.cli", *args]
    result = subprocess.run(command, cwd=world.repo, capture_output=True, text=True, check=True)
    return {each.rpartition("|")[2].strip() for each in result.stderr.splitlines()}


def test_list_and_serve_load_only_what_they_need(world):
    heavy = {"mcp", "rich.console", "starlette", "temporalio", "watchfiles", "psutil"}
    assert not heavy & imported_by(world, "list")
    assert not (heavy | {"pydantic", "git", "rich"}) & imported_by(world, "serve", "--help")


def test_a_job_starts_its_processes_early_and_its_runner_loads_little(world):
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator.cli", "run", "--nonsense"]
    log = subprocess.run(command, cwd=world.repo, capture_output=True, text=True).stderr
    assert log.index("orchestrator.tasks.launcher") < log.index("pydantic")
    wait_until(lambda: not world.processes(), "the unused supervisor to end")
    script = (
        "import sys, orchestrator.tasks.runner, orchestrator.tasks.run_job; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"click", "mcp", "tomlkit", "xml", "orchestrator.jobs.requests"} & set(loaded)


def test_bash_completes_job_names_but_offers_ids_for_risky_ones(world):
    world.run("touch a", name="fix-login")
    risky = world.run("touch b", name="$(touch oops) *")
    script = f"""
        eval "$(sidebranch completion bash)"
        COMP_WORDS=(sidebranch -C {shlex.quote(world.repo.name)} merge "") COMP_CWORD=4
        COMP_WORDS[2]=$(printf %q "${{COMP_WORDS[2]}}")
        _sidebranch_completion sidebranch
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    environment = {**os.environ, "PATH": f"{Path(SIDEBRANCH).parent}:{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-c", script], cwd=world.root, env=environment, capture_output=True, text=True
    )
    assert result.stdout.split() == [risky.id, "fix-login"], result.stderr
