"""Starting a checkout's `teardown`, which `checkouts/teardown.py` runs."""

import subprocess
from pathlib import Path

from orchestrator.jobs.home import Home
from sandbox.system.process import python_command


def run_teardown(home: Home, name: str, path: Path) -> str:
    """Run the teardown if it is due, and return its output if it fails."""
    note = home.job_files(name).teardown
    if not (note.exists() and path.is_dir()):
        return ""
    argv = python_command("orchestrator.checkouts.teardown", str(home.root), name, str(path))
    result = subprocess.run(argv, cwd="/", input=note.read_bytes(), capture_output=True)
    note.unlink(missing_ok=True)
    return (result.stdout + result.stderr).decode(errors="replace") if result.returncode else ""
