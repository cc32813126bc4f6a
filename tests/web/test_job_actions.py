"""Steering, checking, reviewing, previewing publishing and calling off, from a job's screen."""

import json
import re
import signal
from urllib.request import urlopen

from playwright.sync_api import expect

from tests.publishing.support import forge, host_at
from tests.support.stand_in import install_claude
from tests.support.world import signal_all, wait_until
from tests.tasks.test_usage_limits import let_time_pass, limited, waiting
from tests.web.support import (
    AGENT_CONFIG,
    EDIT,
    added_lines,
    assert_accessible,
    focused,
    open_job,
    press,
)


def test_steer_then_watch_the_checks_and_call_off_a_merge(world, site, page):
    gate = world.share_folder() / "closed"
    check = f"while [ -e {gate} ]; do echo che''cking; sleep 0.2; done"
    job = world.start_held(EDIT, checks=[check])
    open_job(page, site, job)
    press(page, "Steer")
    page.get_by_label("Next command").fill("echo more > more.txt")
    page.get_by_label("Wait until this turn ends").check()
    press(page, "Send")
    expect(page.locator("#conversation")).to_contain_text("that shell has not had yet")
    press(page, "Steer")
    expect(page.get_by_label("Tell it now")).to_be_checked()
    page.get_by_label("Next command").fill("echo now > now.txt")
    press(page, "Send")
    expect(page.locator("#conversation")).to_contain_text("echo now")
    expect(page.get_by_text("Ready to merge")).to_be_visible()
    expect(added_lines(page)).to_have_text(["five", "more", "now"])

    gate.touch()
    press(page, "Run the checks")
    expect(page.locator("#activity-live")).to_contain_text("checking")
    gate.unlink()
    expect(page.locator("#outcome")).to_contain_text("The checks passed")
    expect(focused(page)).to_have_text("Run the checks")

    gate.touch()
    tip = world.commit({"other.txt": ""})
    press(page, "Merge")
    press(page, "Confirm merge")
    expect(page.get_by_role("dialog").get_by_role("button", name="Cancel")).to_have_count(0)
    press(page, "Close")
    expect(page.locator("#verdict")).to_contain_text("A merge is under way")
    assert "Merging" in site.rows()[job.name] and "merging" in world.cli("show", job.id).stdout
    press(page, "Call off the merge")
    expect(page.locator("#outcome")).to_contain_text("was called off")
    expect(page.get_by_text("Ready to merge")).to_be_visible()
    assert world.git("rev-parse", "main") == tip and not world.processes("sleep")


def test_an_agent_at_a_limit_says_when_it_goes_on_and_can_be_steered(
    world, monkeypatch, site, page
):
    install_claude(world, monkeypatch)
    meets_limit, limit = limited(world)
    prompt = f"$ {meets_limit}; echo first > a; reply 0 Done"
    job = waiting(world, world.start(prompt, agent="claude", wait_for_limit=True))
    moment = f"{job.resumes_at.astimezone():%H:%M}"
    page.goto(site.url)
    expect(page.locator(".signals")).to_contain_text(re.compile(f"Goes on .* {moment}"))
    open_job(page, site, job)
    expect(page.locator("#standing")).to_contain_text(re.compile(f"goes on at .* {moment}"))
    press(page, "Steer")
    page.get_by_label("Message to claude").fill("$ echo steered > b; reply 0 Done")
    press(page, "Send")
    expect(page.locator("#conversation")).to_contain_text("that claude has not had yet")
    limit.unlink()
    let_time_pass(world)
    expect(added_lines(page).last).to_have_text("steered")
    expect(page.locator("#standing")).not_to_contain_text("usage limit")


def test_findings_are_on_their_lines_to_send_on_or_dismiss(confined_world, site, page):
    world = confined_world
    findings = [
        {"path": "app.txt", "line": 7, "severity": "high", "text": "<b>Why</b> a word?"},
        {"path": "README.md", "line": 1, "severity": "low", "text": "Not in the diff."},
        {"path": "app.txt", "line": 2, "severity": "low", "text": "On the user's own line."},
    ]
    answer = json.dumps({"decision": "request_changes", "findings": findings})
    critic = json.dumps(["sh", "-c", 'echo "$0"', answer, "{prompt_file}"])
    world.configure(f"{AGENT_CONFIG}[agents.critic]\ncommand = {critic}\n")
    world.write({"app.txt": "mine\nmine\n" + world.read("app.txt")})
    job = world.run(f"$ {EDIT}", agent="scripted")
    open_job(page, site, job)
    press(page, "Ask for a review")
    press(page, "Start the review")
    expect(page.locator("#standing")).to_contain_text("Changes requested by critic")
    expect(page.locator("tr:has(.text.ins) + .thread p")).to_have_text("<b>Why</b> a word?")
    expect(page.locator(".file-body > .thread pre")).to_have_text("mine")
    page.locator(".file-body > .thread").get_by_role("button", name="Dismiss").click()
    expect(page.locator(".file .comment")).to_have_count(1)
    expect(focused(page)).to_have_count(1)
    assert_accessible(page)
    assert "Why</b> a word?" in world.cli("show", job.id).stdout
    assert "Changes requested" in site.rows()[job.name]

    page.locator("#elsewhere").get_by_role("button", name="Dismiss").click()
    page.locator(".findings li", has_text="README").get_by_text("Bring back").click()
    page.locator("#elsewhere").get_by_role("button", name="Dismiss").click()
    expect(page.locator("#elsewhere")).to_be_empty()
    press(page, "Send the findings on")
    press(page, "Send")
    expect(page.locator(".findings")).to_contain_text("Sent on")
    sent = site.get(f"/jobs/{job.id}/text", part="prompt", run=1).text
    assert sent.endswith("app.txt:7 (high, found by critic)\n```\nfive\n```\n<b>Why</b> a word?")
    assert "README" not in sent

    world.wait(job.id)
    world.write({"app.txt": "mine\nmine\nall new\n"}, cwd=job.worktree)
    expect(page.locator("#standing")).to_contain_text("Changes requested by critic Older version")
    expect(page.locator(".findings pre").first).to_have_text("five")
    expect(page.locator(".comment")).to_have_count(0)


def test_publishing_says_all_that_the_command_does(world, monkeypatch, request):
    origin, url = world.root / "origin.git", "https://github.com/team/app/pull/7"
    world.git("init", "-q", "--bare", origin)
    world.git("remote", "add", "origin", origin)
    world.git("push", "-q", "-u", "origin", "main")
    host_at(world, origin, "https://github.com/team/app.git")
    up = world.root / "up"
    calls = forge(
        world, monkeypatch, "gh", f"[ -e {up} ] && echo {url} || {{ echo down >&2; exit 1; }}"
    )
    world.commit({"unpushed.txt": ""})
    job = world.run(EDIT)
    site, page = map(request.getfixturevalue, ("site", "page"))  # with the forge on its PATH
    open_job(page, site, job)
    said = json.loads(world.cli("publish", job.id, "--json").stdout)
    expect(page.locator("#heading .state")).to_have_text("Published")
    press(page, "Publish")
    press(page, "Confirm publish")
    outcome = page.locator("#outcome")
    expect(outcome).to_contain_text(f"Pushed to origin/{job.branch}")
    expect(outcome).to_contain_text(f"Open the pull request at: {said['url']}")
    assert len(said["warnings"]) == 2
    for warning in said["warnings"]:
        expect(outcome).to_contain_text(warning["message"])

    up.touch()
    press(page, "Publish")
    page.get_by_label("As a draft").check()
    press(page, "Confirm publish")
    expect(outcome).to_contain_text(f"Its pull request: {url}")
    expect(page.get_by_role("link", name="Pull request", exact=True)).to_have_attribute("href", url)
    assert "--draft" in calls() and "five" in world.git("show", f"{job.branch}:app.txt", cwd=origin)


# Answers with all that it was sent and all that it was started with.
ECHO = """
import http.server, os
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/plain")
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers} {os.environ}".encode())
print("echo is up", flush=True)
port = int(os.environ["SIDEBRANCH_PORT"])
http.server.ThreadingHTTPServer(("127.0.0.1", port), Echo).serve_forever()
"""


def test_a_preview_runs_from_a_button_and_never_gets_the_token(world, site, browser):
    world.commit({"echo.py": ECHO, ".sidebranch.toml": 'preview = "python3 echo.py"'})
    world.cli("trust", "--yes")
    job = world.run(EDIT)
    with browser.new_context() as context:
        page = context.new_page()
        open_job(page, site, job)
        press(page, "Preview")
        with context.expect_page() as opened:
            page.locator("#previewed a").click()
        app = opened.value
        expect(app.locator("body")).to_contain_text("User-Agent")
        assert site.token not in app.content()
        assert app.evaluate("[opener, document.referrer, localStorage.length]") == [None, "", 0]
        page.bring_to_front()
        expect(page.locator("#preview-output")).to_contain_text("echo is up")

        world.write({"later.txt": ""}, cwd=job.worktree)
        expect(page.get_by_role("button", name="Restart the preview")).to_be_visible()
        expect(page.locator("#previewed")).to_contain_text("Older version")
        with urlopen(app.url) as reply:
            assert reply.status == 200
        press(page, "Stop the preview")
        expect(page.locator("#previewed")).to_contain_text("has ended")
        wait_until(lambda: not world.processes("echo.py"), "the app to end")

        press(page, "Preview")
        expect(page.locator("#previewed a")).to_be_visible()
        expect(page.locator("#previewed")).not_to_contain_text("Older version")
        signal_all(world.processes("echo.py"), signal.SIGKILL)
        expect(page.locator("#previewed")).to_contain_text("has failed")
        expect(page.locator("#previewed a")).to_have_count(0)


def test_accept_a_secret_and_the_work_in_a_submodule(world, site, page):
    library = world.make_repo(world.root / "library")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    world.git("commit", "-qm", "Add lib")
    key = "ghp_" + "aB3" * 12
    open_job(page, site, world.run(f"echo {key} > a; echo inner > lib/b"))
    expect(added_lines(page)).to_have_text([key, "inner"])
    press(page, "Merge")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Accept that its work in a submodule").check()
    press(page, "Confirm merge")
    expect(dialog.locator(".refusal")).to_contain_text("would add a key")
    dialog.get_by_label("Accept a likely secret").check()
    press(page, "Confirm merge")
    expect(page.locator("#outcome")).to_contain_text("Merged")
