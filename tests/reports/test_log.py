import pytest

from tests.support.mcp import log_events
from tests.support.world import wait_until

WORDS = "private " * 40


def events(folder, count):
    wait_until(lambda: len(log_events(folder)) >= count, "the log")
    found = log_events(folder)
    assert len(found) == count
    return found


def run_both(world):
    world.run(f"echo {WORDS}", name="good")
    events(world.state / "logs", 2)
    world.run(f"echo {WORDS} >&2; exit 1", name="bad")
    return events(world.state / "logs", 4)


@pytest.mark.quick
def test_every_job_is_logged_with_metadata_only(world):
    logged = run_both(world)
    assert [each["type"] for each in logged] == ["request", "response", "request", "error"]
    assert all(each["job_id"] and each["tool"] == "start_job" for each in logged)
    assert logged[0]["cwd"] == str(world.repo)
    assert "private" not in str(logged)


@pytest.mark.parametrize(
    ("variables", "suffix", "length"),
    [
        (["MCP_LOG_PREVIEW"], "preview", 200),
        (["MCP_LOG_PREVIEW", "MCP_LOG_FULL_TEXT"], "text", None),
    ],
)
def test_texts_are_logged_when_asked_for(world, monkeypatch, variables, suffix, length):
    for name in variables:
        monkeypatch.setenv(name, "1")
    request, response, _, error = run_both(world)

    def texts(event):
        return {k: v.strip() for k, v in event.items() if k.endswith(("_text", "_preview"))}

    assert texts(request) == {f"prompt_{suffix}": f"echo {WORDS}"[:length].strip()}
    assert texts(response) == {f"response_{suffix}": WORDS[:length].strip()}
    assert texts(error) == {f"stderr_{suffix}": WORDS[:length].strip()}


def test_a_follow_up_is_a_request_of_its_own(world):
    job = world.run("echo a > a")
    events(world.state / "logs", 2)
    world.api.follow_up_job(job.id, "true")
    first, _, request, response = events(world.state / "logs", 4)
    assert request["request_id"] == response["request_id"] != first["request_id"]
    assert (request["tool"], request["prompt_chars"]) == ("follow_up_job", 4)


def test_a_log_folder_in_the_repository_hides_only_our_files(world, monkeypatch):
    world.commit({"logs/.gitignore": "*.old\n"})
    world.write({"logs/mine.txt": "mine"})
    monkeypatch.chdir(world.repo)
    monkeypatch.setenv("MCP_LOG_DIR", "logs")
    world.run("true")
    events(world.repo / "logs", 2)
    assert world.git("status", "--porcelain", "-uall") == "?? logs/mine.txt"


def test_a_log_that_cannot_be_written_fails_no_job(world, monkeypatch, caplog):
    monkeypatch.setenv("MCP_LOG_DIR", str(world.config / "below-a-file"))
    assert world.run("echo fine").summary == "fine"
    assert "not fully reported" in caplog.text
