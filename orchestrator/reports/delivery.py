"""The detached process that hands one notification to the user's command and webhook."""

import html
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from orchestrator.jobs.home import Home
from orchestrator.jobs.records import now
from orchestrator.reports.log import LogSettings
from orchestrator.reports.outcome import timestamp
from sandbox.system.process import signal_group

_TIMEOUT_SECONDS = 30


def webhook_body(url: str, event: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON to post: Discord's or Slack's form if `url` is theirs, else the event.

    The services are recognised by path, so that a relay to one gets its form too.
    """
    parts = urlsplit(url)
    told = event["question"] or event["summary"] or ""
    # A zero-width space after each @ breaks a mention even where the options below are ignored.
    text = f"{event['spoken']}\n{told}".strip().replace("@", "@\u200b")
    if re.match(r"/api(/v\d+)?/webhooks/\d+/", parts.path):
        plain = re.sub(r"([\\*_~`|<>\[\]#])", r"\\\1", text)
        return {"content": plain, "allowed_mentions": {"parse": []}}
    if parts.hostname == "hooks.slack.com" or re.match(r"/services/T\w+/B\w+/", parts.path):
        plain = html.escape(text, quote=False)
        return {"text": plain, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return event


def _post(url: str, event: dict[str, Any]) -> None:
    headers = {"Content-Type": "application/json", "User-Agent": "sidebranch"}
    request = urllib.request.Request(url, json.dumps(webhook_body(url, event)).encode(), headers)
    urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS).close()


def _run(command: list[str], event: dict[str, Any]) -> None:
    argv = [os.path.expanduser(command[0]), *command[1:]]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, cwd=Path.home(), process_group=0) as process:
        try:
            process.communicate(json.dumps(event).encode() + b"\n", _TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            signal_group(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, argv[0])


def deliver(home: Home, order: dict[str, Any]) -> None:
    event = order["event"]

    def attempt(receiver: str, send: Callable[[Any, dict[str, Any]], None]) -> None:
        try:
            send(order[receiver], event)
        except Exception as error:
            # A webhook's address is its password.
            message = str(error).replace(order["webhook"] or "\0", "the webhook")
            fields = {"job_id": event["id"], "receiver": receiver, "error_message": message}
            entry = {"type": "notify_error", "ts": timestamp(now()), **fields}
            LogSettings.of(home, event["id"]).append(home, entry)

    # Side by side, and given up together: a receiver may trickle its answer for ever.
    threads = [
        threading.Thread(target=attempt, args=(receiver, send), daemon=True)
        for receiver, send in (("command", _run), ("webhook", _post))
        if order[receiver]
    ]
    deadline = time.monotonic() + _TIMEOUT_SECONDS + 5
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))


if __name__ == "__main__":
    deliver(Home(Path(sys.argv[1])), json.load(sys.stdin))
