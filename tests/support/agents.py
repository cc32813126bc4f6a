"""Feeding an agent's reader without running the agent."""

import base64
import json
from pathlib import Path

from orchestrator.agents import BUILT_IN, Request
from tests.support.tools import ROOT

RECORDED = ("codex", "claude", "gemini")
TRANSCRIPTS = ROOT / "fixtures/real_clis/transcripts"
PNG = base64.b64decode(  # a red square
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgCAIAAAD8GO2jAAAAJ0lEQVR42u3NsQkAAAjAsP"
    "7/tF7hIASyp6lTCQQCgUAgEAgEgi/BAjLD/C5w/SM9AAAAAElFTkSuQmCC"
)


def request(**fields):
    defaults = {
        "prompt": "Task",
        "prompt_file": Path("/run/prompt"),
        "worktree": Path("/repo"),
        "cwd": Path("/repo"),
        "access": "edit",
        "confined": False,
        "env": {"HOME": "/nonexistent"},
    }
    return Request(**defaults | fields)


def line(event):
    return json.dumps(event).encode() + b"\n"


def transcript(name, case):
    return (TRANSCRIPTS / name / f"{case}.jsonl").read_bytes().splitlines(keepends=True)


def read(name, lines, exit_code=0, stderr="", **fields):
    """The report and the activity log."""
    reader = BUILT_IN[name].reader(request(**fields))
    activity = [entry for piece in lines for entry in reader.feed(piece)]
    return reader.finish(exit_code, stderr), "\n".join(activity)


def replay(name, case, **fields):
    meta = json.loads((TRANSCRIPTS / name / f"{case}.meta.json").read_bytes())
    return read(name, transcript(name, case), meta["exit_code"], meta["stderr"], **fields)


def tokens(report):
    return tuple(report.usage.model_dump().values())


def replies(count):
    """The tokens of so many replies from the mock model."""
    return (1000 * count, 200 * count, 50 * count)
