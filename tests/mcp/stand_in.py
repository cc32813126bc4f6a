"""Stands in for codex, claude, gemini or agy, by the name under which it is installed.

It records its call, then plays the prompt's directive lines and answers in that CLI's stream.

    RUN: command    SAY: text    FILL: n (says n times x)    EXIT: status    PLAIN: a raw line
    NOISE: n (n bytes of tool output, which only the JSON stream would carry)
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

cli = Path(sys.argv[0]).name
if "--version" in sys.argv:
    sys.exit(print("1.2.3"))
prompt = json.loads(input())["message"]["content"] if cli == "claude" else sys.stdin.read()
if cli == "agy":
    prompt = json.loads(prompt)["message"]["content"][0]["text"]
call = {"cli": cli, "argv": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ)}
Path(os.environ["TEST_WORLD"], "calls", f"{time.time_ns()}.json").write_text(json.dumps(call))

answer = ""
for line in prompt.splitlines():
    directive, _, value = line.partition(": ")
    if directive == "RUN":
        subprocess.run(value, shell=True, stdout=subprocess.DEVNULL)
    elif directive == "SAY":
        answer = value
    elif directive == "FILL":
        answer = "x" * int(value)
    elif directive == "NOISE":
        item = {"type": "command_execution", "aggregated_output": "n" * int(value)}
        print(json.dumps({"type": "item.completed", "item": item}))
    elif directive == "PLAIN":
        print(value)
    elif directive == "EXIT":
        sys.exit(int(value))

events = {
    "codex": [
        {"type": "item.completed", "item": {"type": "agent_message", "text": answer}},
        {"type": "turn.completed", "usage": {}},
    ],
    "claude": [{"type": "result", "result": answer, "total_cost_usd": 0.25}],
    "gemini": [
        {"type": "message", "role": "assistant", "content": answer},
        {"type": "result", "status": "success"},
    ],
    "agy": [{"event": "result", "result": {"status": "SUCCESS", "response": answer}}],
}
for event in events[cli]:
    print(json.dumps(event))
