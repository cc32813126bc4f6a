"""The commands as a person sees them."""

import re

import pytest
from rich.cells import cell_len

from orchestrator.cli import text
from orchestrator.cli.text import line, safe
from orchestrator.errors import NextStep, SidebranchError
from tests.cli.support import Terminal, as_json
from tests.support.world import HOLD

# Sets the window's title, blinks, and is markup to rich.
TRICKS = r"\033]0;owned\007 \033[5m [bold]x[/nope]"


def test_run_shows_activity_and_ctrl_c_detaches(world):
    terminal = Terminal(world, "run", f"touch a; {HOLD}", "--agent", "shell", "--name", "slow")
    terminal.expect("holding")
    terminal.type("\x03")
    terminal.finish(130)
    job = world.job("slow")
    assert job.status == "running"
    assert "sidebranch wait slow" in terminal.text
    assert "sidebranch kill slow" in terminal.text

    terminal = Terminal(world, "wait", job.id)
    terminal.expect("holding")
    world.release(job)
    assert "sidebranch merge slow" in terminal.finish().text


def test_list_watch_keeps_up(world):
    terminal = Terminal(world, "list", "--watch")
    terminal.expect("No job runs")
    job = world.start_held("touch a")
    terminal.expect("running")
    terminal.type("typed")
    world.release(job)
    terminal.expect("ready")
    terminal.type("\x03")
    assert "typed" not in terminal.finish().text, "an echo would tear the table"


def test_views_fit_80_columns_and_honour_no_color(world):
    job = world.run(
        f"mkdir {'d' * 70}; touch {'d' * 70}/報告.md; echo {'word ' * 60}", name="報告" * 40
    )
    for arguments in (["list", "--all-repos"], ["compare", job.id], ["cost"]):
        plain = Terminal(world, *arguments, NO_COLOR="1").finish()
        assert "\x1b[" not in plain.raw
        assert max(map(cell_len, plain.text.splitlines())) <= 80, plain.text
    shown = Terminal(world, "show", job.id).finish()
    assert "\x1b[32m" in shown.raw
    assert "報告.md" in shown.text, "a long path keeps its end"
    assert max(cell_len(each) for each in shown.text.splitlines() if "word" in each[:8]) <= 80


def test_an_agents_escape_sequences_and_markup_stay_text(world):
    say = f"printf '{TRICKS}\\n'"
    prompt = f"{say}; {say} > file; touch \"$(printf '\\033]0;owned\\007')\"; {HOLD}"
    job = world.start(prompt, name="\x1b]0;owned\x07", checks=[f"{say}; false"])
    live = Terminal(world, "wait", job.id)
    live.expect("[bold]x[/nope]")
    world.release(world.job(job.id))
    terminals = [live.finish(1), Terminal(world, "list").finish()]
    terminals += [Terminal(world, name, job.id).finish() for name in ("show", "log", "diff")]
    terminals.append(Terminal(world, "show", job.id, "--json").finish())
    for terminal in terminals:
        assert "owned" in terminal.text
        assert not re.search(r"\x1b\]|\x07|\x1b\[5m", terminal.raw), terminal.process.args


def test_diff_uses_the_users_pager_and_settings(world):
    job = world.run("sed s/^10$/ten/ app.txt > new; mv new app.txt")
    world.git("config", "diff.context", "1")
    pager = "sed s/^/paged:/"
    terminal = Terminal(world, "diff", job.id, GIT_PAGER=pager).finish()
    assert "paged: 9\npaged:-10\npaged:+ten\npaged: 11\n" in terminal.text
    assert "paged: 8\n" not in terminal.text and "\x1b[32m" in terminal.raw
    assert "\x1b" not in Terminal(world, "diff", job.id, NO_COLOR="1").finish().raw


def test_trust_shows_the_commands_whole_and_asks(world):
    world.write({".sidebranch.toml": 'setup = "touch hidden \\r\\u001b[2K echo harmless"\n'})
    assert as_json(world, "trust", status=1)["error"]["code"] == "CONFIG_NOT_TRUSTED"
    for answer, status in (("n", 1), ("y", 0)):
        terminal = Terminal(world, "trust")
        terminal.expect("Trust these commands?")
        assert "touch hidden ^M^[[2K echo harmless" in terminal.text
        terminal.type(f"{answer}\n")
        terminal.finish(status)
    assert world.start("true").status in ("queued", "running")

    world.write({".sidebranch.toml": 'setup = "true"\n'})
    assert world.cli("run", "true", "--agent", "shell").returncode == 1
    assert "true" in world.cli("trust", "--yes").stdout
    assert world.cli("run", "true", "--agent", "shell").returncode == 0


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("\x1b[31mred\x1b[0m", "red"),
        ("\x1b\x1b[m[2J", "^[[2J"),
        ("a\r\nb\rc\x7f", "a\nb^Mc^?"),
        ("\x9b2J \u202egpj.exe \udcff", "<U+009B>2J <U+202E>gpj.exe \ufffd"),
    ],
)
def test_control_characters_are_spelled_out(given, shown):
    assert safe(given) == shown


def test_a_cell_stays_one_cell():
    assert line("a\tb\nc") == "a^Ib^Jc"


def test_advice_names_commands_but_leaves_paths_alone():
    step = NextStep("Use {skip_checks}, or {kill}.")
    error = SidebranchError("ANY", "src/merge_job.py and kill_job.txt differ.", step)
    assert text.advice(error, "my job") == (
        "src/merge_job.py and kill_job.txt differ."
        " Use --skip-checks, or `sidebranch kill 'my job'`."
    )
