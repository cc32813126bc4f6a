import json
import queue
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from orchestrator.jobs.models import Job
from orchestrator.reports.notify import spoken_line
from tests.support.mcp import log_events
from tests.support.world import wait_until

RUDE = "@everyone <!channel> <@123> [x](http://example.invalid) $(touch pwned)"


@pytest.fixture
def receiver():
    """A webhook's address, and the bodies that it gets."""
    bodies = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if self.path.startswith("/broken") else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


@pytest.mark.cold
def test_the_command_and_the_webhook_get_the_settled_job(world, receiver):
    url, bodies = receiver
    command = ["sh", "-c", "cat > draft; mv draft heard.json"]
    world.configure(f'[notify]\ncommand = {json.dumps(command)}\nwebhook = "{url}/hook"\n')
    job = world.run(f"echo '{RUDE}{'x' * 500}'", name="auth-deploy")
    body = bodies.get(timeout=60)
    assert (body["id"], body["status"]) == (job.id, "completed")
    assert body["summary"] == job.summary[:400]
    assert body["spoken"].startswith("auth-deploy finished in ")
    wait_until((world.home / "heard.json").exists, "the command")
    assert json.loads(world.read("heard.json", cwd=world.home)) == body
    assert not list(world.root.rglob("pwned"))
    wait_until(lambda: not world.processes(), "the delivery to end")
    assert bodies.empty()


def test_chat_services_get_their_form_and_nobody_is_pinged(world, receiver):
    url, bodies = receiver

    def body(path):
        world.configure(f'[notify]\nwebhook = "{url}{path}"\n')
        world.run(f"echo '{RUDE}' ghp_{'aB3' * 12}", name="@here")
        return bodies.get(timeout=60)

    discord, slack = body("/api/webhooks/123/token"), body("/services/T01/B02/token")
    assert "aB3" not in discord["content"] + slack["text"]
    assert discord["allowed_mentions"] == {"parse": []} and "\\[x\\]" in discord["content"]
    assert slack["mrkdwn"] is False and "&lt;!channel&gt;" in slack["text"]
    for text in (discord["content"], slack["text"]):
        assert "here finished in" in text and "everyone" in text
        assert not any(ping in text for ping in ("@here", "@everyone", "@123"))


def test_failing_receivers_are_logged_without_the_address(world, receiver):
    url, _ = receiver
    world.configure(f'[notify]\ncommand = ["no-such-notifier"]\nwebhook = "{url}/broken/secret"\n')
    assert world.run("true").status == "completed"

    def faults():
        found = [each for each in log_events(world.state / "logs") if "receiver" in each]
        return len(found) == 2 and {each["receiver"]: each["error_message"] for each in found}

    messages = wait_until(faults, "both faults")
    assert "no-such-notifier" in messages["command"] and "500" in messages["webhook"]
    assert "secret" not in str(messages)


def test_receivers_that_never_answer_hold_up_nothing(world):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        world.configure(f'[notify]\ncommand = ["sleep", "600"]\nwebhook = "{url}"\n')
        job = world.run("echo a > a")
        with silent.accept()[0]:
            assert world.api.merge_job(job.id).job.review == "merged"
            wait_until(lambda: world.processes("sleep"))


@pytest.mark.parametrize(
    ("status", "duration_ms", "checks_passed", "line"),
    [
        ("completed", 245_000, None, "finished in 4 minutes"),
        ("completed", 20, True, "finished in 1 second"),
        ("completed", 59_700, False, "finished in 1 minute, but its checks failed"),
        ("failed", 3_599_000, None, "failed after 1 hour"),
        ("timeout", 7_500_000, None, "timed out after 2 hours and 5 minutes"),
        ("killed", None, None, "was stopped before it began"),
        ("interrupted", 12_000, None, "was interrupted after 12 seconds"),
    ],
)
def test_the_spoken_line(status, duration_ms, checks_passed, line):
    fields = {"status": status, "duration_ms": duration_ms, "checks_passed": checks_passed}
    job = Job.model_construct(name="auth-deploy", error=None, **fields)
    assert spoken_line(job) == f"auth-deploy {line}"
