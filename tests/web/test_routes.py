"""The server from outside: its guards, its refusals, and what it hands to the agent."""

import json
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest

from orchestrator.web.app import ACTIONS, PARTS, SCREENS
from tests.support.world import SIDEBRANCH, wait_until
from tests.web.support import EDIT, Site


def every_route(job):
    routes = [("GET", path) for path in (*SCREENS, *PARTS, "/static/job.js")]
    routes += [("POST", path) for path in (*SCREENS, *ACTIONS)]
    return [(method, path.format(job=job.id)) for method, path in routes]


@pytest.mark.quick
def test_every_route_needs_the_token_and_refuses_other_sites(world, site):
    job = world.run(EDIT)
    for method, path in every_route(job):
        for wrong in (path, f"/{'x' * len(site.token)}{path}", f"/{site.token[:-1]}{path}"):
            assert site.request(method, wrong, "{}").status == 401
        right = f"/{site.token}{path}"
        assert site.request(method, right, "{}", Host="example.invalid").status == 421
        for origin in ("http://example.invalid", "null", f"http://127.0.0.1:{site.port + 1}"):
            assert site.request(method, right, "{}", Origin=origin).status == 403
    assert site.request("GET", "/?token=%C3%A9").status == 401
    assert world.job(job.id).review == "pending"

    reply = site.request("GET", f"/?token={site.token}")
    assert reply.status == 200 and job.name in reply.text
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert "set-cookie" not in reply.headers


@pytest.mark.quick
def test_get_changes_nothing(world, site):
    from orchestrator.jobs.home import Home
    from orchestrator.jobs.store import Store

    job = world.run(EDIT)
    world.run("sed -i 's/^5$/V/' app.txt")
    world.write({"by-hand.txt": "new\n"}, cwd=job.worktree)

    def state():
        return Store(Home.find()).find(), world.git("for-each-ref"), world.git("status", "-s")

    before = state()
    for path in ACTIONS:
        assert site.get(path.format(job=job.id)).status == 405
    for reply in (site.get("/"), site.get("/compare", jobs=job.id), site.get(f"/jobs/{job.id}")):
        assert reply.status == 200 and "Ready to merge" not in reply.text
    assert site.part(job, "files").status == site.part(job, "file", index=0).status == 200
    assert site.get(f"/jobs/{job.id}/text", part="prompt").text == EDIT
    assert state() == before


def test_bad_input_is_refused_by_name(world, site):
    job = world.run(EDIT)
    assert site.get("/jobs/00000000").status == 404
    for reply, cause in (
        (site.part(job, "files", head="--output=x"), "head: "),
        (site.part(job, "files", head="1" * 40), "GIT_FAILED"),
        (site.part(job, "file", index=1), "no such file"),
        (site.part(job, "file", index=-1), "index: "),
        (site.part(job, "image", index=0, side="new"), "no image"),
        (site.get(f"/jobs/{job.id}/text", part="../../sidebranch.db"), "part: "),
        (site.get("/", show="everything"), "show: "),
        (site.get("/", period="dates", since="soon"), "since"),
        (site.get("/compare"), "Select them in the list"),
    ):
        assert reply.status == 400 and cause in reply.text
    merge = f"/{site.token}/jobs/{job.id}/merge"
    for answer, cause in (
        (site.post(f"/jobs/{job.id}/merge"), "version"),
        (site.post(f"/jobs/{job.id}/follow-up", version=site.version(job)), "Write a command"),
        (site.post(f"/jobs/{job.id}/change-comment", id="gone"), "already sent or deleted"),
        (site.comment(job, 21, "past the end"), "no such line"),
        (site.comment(job, 5, " \n"), "text: "),
        (site.comment(job, 5, "x" * 20_001), "text: "),
        (site.comment(job, 5, "half a pair: \ud800"), "text: "),
        (json.loads(site.request("POST", merge, "{").body), "not JSON"),
        (json.loads(site.request("POST", merge, "[]").body), "arguments"),
        (json.loads(site.request("POST", merge, " " * (8 << 20) + "{}").body), "8 MiB"),
    ):
        assert cause in answer["html"] and answer["refused"]


def test_code_quoted_to_a_shell_job_is_not_run(world, site):
    job = world.run("printf 'touch quoted\\n```\\n' > a.sh")
    sent = site.comment(job, 2, "touch commented\n$(touch substituted) \\", first_line=1)["id"]
    kept = site.comment(job, 1, "for later")["id"]
    assert "1 comment" in site.act(job, "follow-up", message="touch asked", note_ids=[sent])

    job = world.wait(job.id)
    assert world.git("diff", "--name-only", "main", job.head_commit).split() == ["a.sh", "asked"]
    prompt = site.get(f"/jobs/{job.id}/text", part="prompt", run=1).text
    assert "# a.sh:1-2\n# ````\n# touch quoted\n# ```\n# ````\n" in prompt
    page = site.get(f"/jobs/{job.id}").text
    assert kept in page and sent not in page


def test_comments_outlive_a_refused_follow_up_and_the_server(world, site):
    job = world.run(EDIT)
    comment = site.comment(job, 5, "Why a word?")["id"]
    world.api.discard_job(job.id)
    assert "already discarded" in site.act(job, "follow-up", message="true", note_ids=[comment])
    with Site.serving(world) as other:
        assert other.token != site.token
        assert "Why a word?" in other.get(f"/jobs/{job.id}").text


@pytest.mark.cold
def test_it_prints_its_url_first_and_opens_the_browser(world, monkeypatch):
    opener, opened = world.root / "opener", world.root / "opened"
    opener.write_text(f'#!/bin/sh\nprintf %s "$1" > {opened}\n', encoding="utf-8")
    opener.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(opener))
    with subprocess.Popen([SIDEBRANCH, "web", "--json"], cwd=world.home, stdout=-1) as server:
        try:
            site = Site(json.loads(server.stdout.readline())["url"])
            assert site.origin.startswith("http://127.0.0.1:")
            link = wait_until(lambda: opened.exists() and world.read(opened))
            page = Path(unquote(link.removeprefix("file://")))
            assert site.token not in link and page.stat().st_mode & 0o77 == 0
            assert f'content="0;url={site.url}"' in world.read(page)
            assert "No jobs yet" in site.get("/").text
            taken = world.cli("web", "--no-open", "--port", site.port)
            assert taken.returncode == 1 and str(site.port) in taken.stderr
        finally:
            server.terminate()


def test_files_past_the_first_page_can_be_reached(world, site):
    job = world.run("seq 1000 4001 | xargs touch")
    first, second = (site.part(job, "files", page=page).text for page in (0, 1))
    assert first.count("data-index=") == 3000 and 'data-page="1"' in first
    assert second.count("data-index=") == 2 and "Files 3001 to 3002 of 3002" in second
    assert ">4001</h3>" in site.part(job, "file", index=3001).text


def test_next_to_review_goes_round_all_waiting_jobs(world, site):
    ids = [world.run(f"touch {name}").id for name in "abc"]
    for here, there in zip(ids, [ids[2], ids[0], ids[1]], strict=True):
        assert f'/jobs/{there}" data-key="n"' in site.get(f"/jobs/{here}").text
