"""Commits that others push to a job's branch, and the request's template."""

import pytest

from orchestrator.publishing.template import with_template
from sandbox.git.repository import find_repository
from tests.publishing.support import everything_in, forge, host_at, publish, second_prompt
from tests.support.stand_in import install_claude
from tests.support.world import refused


def colleague(world, origin, job):
    path = world.root / "theirs"
    world.git("clone", "-q", "-b", job.branch, origin, path)
    world.git("config", "user.name", "Ann", cwd=path)
    return path


def take_feedback(world, job, prompt=None):
    world.api.follow_up_job(job.id, prompt, feedback=True)
    return world.wait(job.id)


def files_of(world, job):
    return [each.path for each in world.api.review_job(job.id).files]


@pytest.mark.parametrize("squash", [False, True])
def test_their_commits_join_the_job_and_stay_on_the_remote(world, origin, squash):
    world.write({"plan.md": "private"})
    job = world.run("touch a; git add a; git commit -qm A; touch b", checks=["true"])
    with refused("INVALID_ARGUMENT"):
        take_feedback(world, job)
    publish(world, job, squash=squash)
    with refused("INVALID_ARGUMENT") as caught:
        take_feedback(world, job)
    assert "nothing new" in caught.value.message

    theirs = colleague(world, origin, job)
    world.git("switch", "-q", "main", cwd=theirs)
    world.commit({"from-main": ""}, cwd=theirs)
    world.git("switch", "-q", job.branch, cwd=theirs)
    world.git("merge", "-q", "--no-edit", "main", cwd=theirs)  # as "Update branch" does
    tip = world.commit({"c": ""}, "Suggestion", cwd=theirs)
    world.git("push", "-q", "--all", cwd=theirs)
    world.write({"by-hand": ""}, cwd=job.worktree)
    with refused("GIT_FAILED") as caught:
        publish(world, job)
    assert "--feedback" in caught.value.message

    job = take_feedback(world, job)
    assert (job.status, job.checks_passed) == ("completed", True)
    assert files_of(world, job) == ["a", "b", "by-hand", "c"]
    assert world.read("plan.md", job.worktree) == "private"
    for name in ("d", "e"):
        world.write({name: ""}, cwd=job.worktree)
        pushed = publish(world, job).commit
        assert world.git("merge-base", tip, pushed) == tip
    assert world.git("diff", "--name-only", tip, pushed).split() == ["by-hand", "d", "e"]
    assert "private" not in everything_in(world, origin)


def test_a_rewritten_branch_is_taken_and_a_conflict_goes_to_the_agent(world, origin, monkeypatch):
    install_claude(world, monkeypatch)
    job = world.run("$ echo 1 > a; reply 0 done", agent="claude")
    publish(world, job)
    theirs = colleague(world, origin, job)
    world.write({"a": "theirs\n"}, cwd=theirs)
    world.git("commit", "-qam", "Better", "--amend", "--reset-author", cwd=theirs)
    world.git("push", "-qf", cwd=theirs)
    world.write({"a": "mine\n"}, cwd=job.worktree)

    job = take_feedback(world, job, "$ reply 0 $(grep -c 'mine\\|theirs' a); echo both > a")
    prompt = second_prompt(world, job)
    assert job.summary == "2" and " Ann: Better" in prompt and prompt.endswith("intents: a")
    publish(world, job)
    world.git("pull", "-q", "--ff-only", cwd=theirs)
    assert world.read("a", theirs) == "both\n"

    tip = world.commit({"c": ""}, cwd=theirs)
    world.git("push", "-q", cwd=theirs)
    world.commit({"from-main": ""})
    world.api.follow_up_job(job.id, update=True)
    assert files_of(world, take_feedback(world, world.wait(job.id))) == ["a", "c"]
    assert world.git("merge-base", tip, publish(world, job).commit) == tip

    world.git("push", "-q", "origin", f":{job.branch}", cwd=theirs)
    with refused("GIT_FAILED"):
        take_feedback(world, job)


def test_the_template_is_the_targets_and_never_the_jobs(world, origin, monkeypatch):
    host_at(world, origin, "https://github.com/team/app")
    calls = forge(world, monkeypatch, "gh", "echo https://github.com/team/app/pull/1")
    world.commit({".github/PULL_REQUEST_TEMPLATE.md": "- [ ] Docs\n"})
    publish(world, world.run("printf '@%s' all > .github/PULL_REQUEST_TEMPLATE.md"))
    body = calls()[calls().index("--body") + 1]
    assert body.endswith("```\n\n- [ ] Docs") and "@all" not in body


def test_the_description_goes_where_the_template_asks_for_it(world):
    repository = find_repository(world.repo)
    for path, template, body in [
        (".github/PULL_REQUEST_TEMPLATE/one.md", "One of several", "OURS"),
        (".gitlab/merge_request_templates/Default.md", "/label x", "OURS\n\n/label x"),
        ("docs/pull_request_template.txt", "<!--\n# Summary\n", "OURS\n\n<!--\n# Summary"),
        (
            "pull-request-template",
            "```\n# What\n```\n> # What",
            "OURS\n\n```\n# What\n```\n> # What",
        ),
        (
            ".github/pull_request_template.md",
            "\ufeff---\r\nname: x\r\n---\r\n# Issue\r\n## 📝 Description\r\nSay why.\r\n",
            "# Issue\n## 📝 Description\n\nOURS\n\nSay why.",
        ),
    ]:
        assert with_template("OURS", repository, world.commit({path: template})) == body
