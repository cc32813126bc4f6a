"""Put the real output of a `sidebranch run` into the README. Run it with the project's Python."""

import re
import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks.setting import isolated_world  # noqa: E402

ARGUMENTS = [
    "run",
    "sed -i s/Helo/Hello/ greet.sh",
    "--agent",
    "shell",
    "--name",
    "typo",
    "--check",
    "sh test.sh",
]

with isolated_world() as world:
    world.make_repo()
    world.commit({"greet.sh": "echo Helo\n", "test.sh": 'test "$(sh greet.sh)" = Hello\n'})
    output = world.cli(*ARGUMENTS).stdout

readme = ROOT / "README.md"
block = f"```console\n$ sidebranch {shlex.join(ARGUMENTS)}\n{output}```"
text = re.sub(
    r"```console\n.*?```", lambda _: block, readme.read_text(encoding="utf-8"), flags=re.S
)
readme.write_text(text, encoding="utf-8")
