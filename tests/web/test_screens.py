"""What the screens say of jobs that were changed behind their backs, as the server draws it."""

import json
import re
import shutil

from tests.support.world import codes, wait_until
from tests.web.support import EDIT, words_of


def everywhere(site, job):
    """The job's words in the list, on its own screen, and in a comparison."""
    own = site.screen(f"/jobs/{job.id}").partition("<dialog")[0]
    own = re.sub('<pre id="activity".*?</pre>', "", own, flags=re.S)
    return site.rows()[job.name], words_of(own), words_of(site.screen("/compare", jobs=job.id))


def says(site, job, words):
    return [words in screen for screen in everywhere(site, job)]


ALL, NONE = [True] * 3, [False] * 3


def test_check_results_speak_only_of_what_would_land(world, site):
    check = "grep -q good n.txt && if [ -e stop ]; then echo BO''OM; exit 1; fi"
    job = world.run("echo good > n.txt", name="one", checks=[check])
    assert says(site, job, "passed") == ALL
    world.write({"n.txt": "good too\n"}, cwd=job.worktree)
    assert says(site, job, "Checks stale") == ALL
    assert says(site, job, "passed") == says(site, job, "Ready to merge") == NONE
    assert "The checks passed" in site.act(job, "check")

    world.commit({"stop": ""})
    assert "BOOM" in site.act(job, "merge")
    assert says(site, job, "Checks failed") == ALL and says(site, job, "passed") == NONE
    assert says(site, job, "BOOM")[1:] == [True, True]
    assert codes(world.api.review_job(job.id).blockers) == ["CHECKS_FAILED"]
    assert "\nred " in world.cli("show", job.id).stdout

    world.git("reset", "--hard", "HEAD^")
    assert says(site, job, "To review") == ALL
    assert "Merged into release" in site.act(job, "merge", into=" release ")
    assert says(site, job, "Merged into release")[1:] == [True, True]
    assert says(site, job, "into main") == NONE
    assert re.search("landed +release", world.cli("show", job.id).stdout)


def test_an_action_that_comes_too_late_says_what_happened(world, site):
    job = world.start_held(EDIT)
    running = site.version(job)
    job = world.release(job)
    assert "It had already finished." in site.act(job, "kill", running)
    assert "It had already finished." in site.act(job, "follow-up", running, message="touch no")
    pending = site.version(job)
    world.write({"mine.txt": "by hand\n"}, cwd=job.worktree)
    for action in ("merge", "discard", "publish"):
        assert "files have changed" in site.act(job, action, pending)

    pending = site.version(job)
    operation = world.api.merge_job(job.id).operation_id
    for action in ("discard", "merge", "check", "publish", "preview", "call-off"):
        assert "It was already merged." in site.act(job, action, pending)
    merged = site.version(job)
    world.api.undo_operation(operation)
    assert "already undone" in site.act(job, "undo", merged)
    world.api.discard_job(job.id)
    assert "already discarded" in site.act(job, "undo", merged)
    assert (world.job(job.id).review, len(world.job(job.id).runs)) == ("discarded", 1)


def test_a_conflict_is_the_same_on_every_screen(world, site, edit_line):
    first = world.run("sed -i '5s/.*/A/' app.txt", name="first")
    second = world.run("sed -i '5s/.*/B/' app.txt", name="second", after=[first.id])
    assert says(site, second, "onflict") == NONE
    assert says(site, second, "Waits for first") == ALL

    edit_line(world, 5, "main")
    world.git("commit", "-qam", "Five")
    assert says(site, first, "Conflicts with main") == ALL
    world.api.follow_up_job(first.id, "true", update=True)
    assert says(site, world.wait(first.id), "Conflicts with main") == ALL


def test_a_failure_is_new_until_it_is_seen_and_compared_as_it_is_shown(world, site):
    job = world.start("printf '# total\\n__init__.py\\n---\\n'; seq 9999; echo fi''re >&2; exit 3")
    wait_until(lambda: "<title>(1) Jobs" in site.screen("/"), "the title to count it")
    assert "Failed New" in site.rows(show="new")[job.name]

    compared = site.screen("/compare", jobs=job.id)
    assert "# total\n__init__.py\n---\n" in compared and "Read the whole summary" in compared
    assert re.search('notice bad"><p>[^<]*fire', compared)
    assert "<title>Jobs" in site.screen("/") and job.name in site.rows(show="done")


def test_lines_and_ranges_count_in_the_files_that_the_agent_has(world, site):
    world.write({"u.txt": "mine\n", "app.txt": "new\n" * 10 + world.read("app.txt")})
    job = world.run("sed -i 's/^15$/CHANGED/' app.txt")
    comment = site.comment(job, 15, "Why?")["id"]
    world.write({"hand.txt": "by hand\n"}, cwd=job.worktree)
    world.commit({"main.txt": "theirs\n"})
    site.act(job, "follow-up", message="echo 2 > two.txt", update=True, note_ids=[comment])
    world.wait(job.id)
    assert "# app.txt:25\n" in site.get(f"/jobs/{job.id}/text", part="prompt", run=1).text

    def since():
        patch = world.git("diff", "-U0", *site.view(job)["since"].split())
        return re.findall("^[-+][^-+].*", patch, re.M)

    assert since() == ["+2"]
    world.api.follow_up_job(job.id, "sed -i s/mine/ours/ u.txt")
    world.wait(job.id)
    assert since() == ["-mine", "+ours"]


def test_a_job_whose_repository_is_gone_can_be_cleared(world, site):
    job = world.run(EDIT, name="orphan", cwd=str(world.make_repo(world.root / "other")))
    shutil.rmtree(world.root / "other")
    assert says(site, job, "Its repository is gone") == ALL
    assert says(site, job, "GIT_FAILED") == NONE and site.view(job)["all"] == ""
    assert "Discarded." in site.act(job, "discard")
    assert says(site, job, "Discarded") == ALL and not site.rows(show="decide")


def test_the_queue_lands_what_was_seen_and_names_the_rest(world, site):
    check = "if [ -e a ] && [ -e b ]; then echo CLA''SH; exit 1; fi"
    jobs = [world.start(f"touch {name}", name=name, checks=[check]) for name in "abc"]
    jobs = [world.wait(job.id) for job in jobs]
    dialog = site.post("/batch", jobs=[job.id for job in jobs])["html"]
    versions = dict(re.findall(r'data-job="(\w+)" data-version="(.*?)"', dialog))
    world.write({"late": ""}, cwd=jobs[2].worktree)
    site.post("/merge", versions=versions)
    wait_until(lambda: "2 refused" in site.screen("/"), "the batch to end")
    said = words_of(site.screen("/"))
    assert re.search("b Job .* CLASH.* c The job's files have changed.* a Merged into main", said)
    assert world.git("ls-files").split() == ["README.md", "a", "app.txt"]
    assert says(site, jobs[1], "Checks failed") == ALL


def test_publishing_pushes_what_was_seen(world, site):
    job = world.run(EDIT, name="out")
    assert "remote" in site.act(job, "publish")
    world.git("init", "-q", "--bare", world.root / "origin.git")
    world.git("remote", "add", "origin", world.root / "origin.git")
    world.git("push", "-q", "origin", "main")
    assert "Pushed to origin/five" in site.act(
        job, "publish", remote=" ", branch="five", squash="on"
    )
    assert "five" in world.git("show", "five:app.txt", cwd=world.root / "origin.git")
    assert says(site, job, "Published") == ALL
    assert json.loads(world.cli("show", job.id, "--json").stdout)["job"]["review"] == "published"
