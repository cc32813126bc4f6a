"""Moves that the tests on the real CLIs share."""

import json
import os
from pathlib import Path

from tests.support.tools import IS_LONG
from tests.support.world import wait_until

# As scripts/with-real-clis installs them.
ACP_AGENTS = ["opencode", "kimi", *["qwen", "copilot"] * IS_LONG]


def script(*directives):
    return "\n".join(["Do this:", *directives])


def start(client, agent, *directives, **arguments):
    return client.ok("start_job", agent=agent, prompt=script(*directives), **arguments)["job"]


def run(client, agent, *directives, **arguments):
    return client.wait(start(client, agent, *directives, **arguments)["id"])


def follow_up(client, job, *directives, **arguments):
    client.ok("follow_up_job", job_id=job["id"], prompt=script(*directives), **arguments)
    return client.wait(job["id"])


def steer(client, job, *directives):
    client.ok("follow_up_job", job_id=job["id"], prompt=script(*directives), if_running="steer")


def wait_for_file(world, job, name):
    worktree = Path(wait_until(lambda: world.job(job["id"]).worktree, "the worktree"))
    wait_until((worktree / name).exists, f"{name} to be written", timeout=120)
    return worktree


def log(client, job):
    return client.ok("get_job_log", job_id=job["id"])["text"]


def completed(client, job):
    assert job["status"] == "completed", (job["error"], log(client, job))
    return job


def changed_files(client, job):
    return [file["path"] for file in client.ok("review_job", job_id=job["id"])["files"]]


def warnings(job):
    return {warning["code"]: warning["message"] for warning in job["warnings"]}


def requests_with(text):
    """The bodies of the requests to the mock model that hold `text`."""
    with Path(os.environ["MOCK_MODEL_LOG"]).open("rb") as lines:
        return [json.loads(line)["body"] for line in lines if text.encode() in line]
