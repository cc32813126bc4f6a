"""A `claude` on PATH that speaks its stream format and costs what the test says.

It runs the prompt's last line that starts with "$ " as shell, in which `reply COST TEXT` ends the
turn and `refuse STATUS` fails it. A model named "limited" is always rate-limited.
"""

import os
import shlex
import sys

SCRIPT = r"""#!/bin/sh
read -r message
prompt=$(printf '%s' "$message" |
    PYTHON -IS -X utf8 -c 'import json; print(json.loads(input())["message"]["content"])')
echo '{"type":"system","subtype":"init","session_id":"s1","model":"stand-in"}'
reply() {
    echo '{"type":"result","subtype":"success","is_error":false,"session_id":"s1",'\
'"total_cost_usd":'"$1"',"result":"'"$2"'","usage":{"input_tokens":10,"output_tokens":2}}'
}
refuse() {
    echo '{"type":"result","subtype":"success","is_error":true,"total_cost_usd":0.25,'\
'"api_error_status":'"$1"',"result":"API Error: '"$1"'"}'
    exit 1
}
case "$*" in *limited*) echo half > half-done.txt; refuse 429 ;; esac
eval "$(printf '%s\n' "$prompt" | sed -n 's/^\(> \)*\$ //p' | tail -n 1)"
""".replace("PYTHON", shlex.quote(os.path.realpath(sys.executable)))


def install_claude(world, monkeypatch):
    world.write({"bin/claude": SCRIPT}, cwd=world.home)
    (world.home / "bin/claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{world.home / 'bin'}{os.pathsep}{os.environ['PATH']}")
