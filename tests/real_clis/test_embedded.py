"""The real claude as the client of an embedded server, and the real CLIs behind the older tools."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import EmbeddedServer
from tests.support.mcp import connect, texts

PAGE = Path(__file__).parents[2] / "docs/embedding.md"


@pytest.fixture(autouse=True)
def _full_access_as_root(monkeypatch):
    monkeypatch.setenv("IS_SANDBOX", "1")


def test_the_documented_host_hears_of_the_extension_that_claude_spawns(world):
    example = re.search(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1]
    world.write({"host.py": example}, cwd=world.home)
    spawn = {"name": "Auth Deploy", "task": "WRITE: note.txt hello\nSAY: Wrote the note."}
    command = [sys.executable, "host.py", f"CALL: spawn_extension {json.dumps(spawn)}"]
    host = subprocess.run(command, cwd=world.home, capture_output=True, text=True, timeout=200)
    assert host.returncode == 0, host.stderr
    spoken, summary, folder = host.stdout.splitlines()[-3:]
    assert spoken.startswith("auth-deploy finished in ") and summary == "Wrote the note."
    assert world.read("note.txt", cwd=folder) == "hello\n"

    with EmbeddedServer(world.home) as server:
        answer = subprocess.run(
            ["claude", "-p", "--mcp-config", server.mcp_config, "--allowedTools=mcp__sidebranch"],
            input='CALL: check_extension {"id": "auth-deploy"}\nSAY: {{result}}',
            cwd=world.home,
            capture_output=True,
            text=True,
            check=True,
        ).stdout
    assert '"summary":"Wrote the note."' in answer and "discard_job" in answer
    assert float(re.search(r'"costUsd":([\d.]+)', answer)[1]) > 0


def test_the_older_tools_drive_the_real_clis(world):
    pong = "Reply with exactly: PONG\nSAY: PONG"
    with connect(world) as mcp:
        for cli in ("codex", "claude"):
            result = mcp.ok(f"delegate_to_{cli}", prompt=pong)
            del result["job"]
            expected = {"success": True, "final_message": "PONG", "exit_code": 0}
            assert result == expected | {"timed_out": False}
        world.assert_nothing_left()
        for cli in ("codex", "gemini"):
            spawned = mcp.json(f"ask_{cli}", prompt=f"WRITE: {cli}.txt hi\nSAY: Wrote it.")
            answer, note = texts(mcp.call("wait_for_job", job_id=spawned["jobId"]))
            assert answer == "Wrote it." and "merge_job" in note
            mcp.ok("merge_job", job_id=spawned["jobId"])
            assert world.read(f"{cli}.txt") == "hi\n"
