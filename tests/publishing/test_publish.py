"""Against a bare repository on this machine. gh and glab are stand-ins that record their call."""

import pytest

from orchestrator.publishing.remote import forge_of
from tests.cli.support import as_json
from tests.publishing.support import everything_in, forge, host_at, publish
from tests.support.tools import require
from tests.support.world import codes, refused

EDIT_LINE_2 = "sed 's/^2$/two/' app.txt > new; mv new app.txt"


@pytest.mark.quick
def test_pushes_the_jobs_changes_and_none_of_the_users(world, origin):
    host_at(world, origin, "https://me:token@github.com/team/app.git")
    world.write({"plan.md": "private plan", "app.txt": world.read("app.txt") + "private line\n"})
    job = world.run(EDIT_LINE_2)
    config = world.read(".git/config")

    result = as_json(world, "publish", job.id, "--title", "Spell it & more")

    assert world.git("rev-parse", job.branch, cwd=origin) == job.head_commit == result["commit"]
    assert "private" not in everything_in(world, origin)
    assert result["url"] == (
        f"https://github.com/team/app/compare/main...{job.branch}?expand=1&title=Spell+it+%26+more"
    )
    assert (result["job"]["review"], result["job"]["pr_url"]) == ("published", None)
    assert result["warnings"] == [] and world.read(".git/config") == config


def test_a_job_that_builds_on_uncommitted_work_waits_for_its_commit(world, origin):
    world.write({"plan.md": "plan\n", "secret.txt": "private"})
    job = world.run("echo done >> plan.md")
    with refused("DEPENDS_ON_UNCOMMITTED"):
        publish(world, job)
    assert world.git("branch", cwd=origin) == "* main"

    world.commit({"plan.md": "plan\n"})
    assert codes(publish(world, job).warnings) == ["UNPUSHED_COMMITS"]
    assert world.git("show", f"{job.branch}:plan.md", cwd=origin) == "plan\ndone"
    assert "private" not in everything_in(world, origin)


def test_another_jobs_capture_is_not_pushed_either(world, origin):
    world.write({"plan.md": "private\n"})
    holder = world.run("echo done >> plan.md")
    for name, target in (("a", None), ("b", "main")):
        job = world.run(f"touch {name}", base=holder.branch, target=target)
        publish(world, job)
        assert world.git("diff", "--name-only", "main", job.branch, cwd=origin) == name
    assert "private" not in everything_in(world, origin)


def test_gh_opens_one_request_and_later_pushes_update_it(world, origin, monkeypatch):
    host_at(world, origin, "git@github.com:team/app.git")
    url = "https://github.com/team/app/pull/7"
    gh = forge(world, monkeypatch, "gh", f"echo {url}")
    job = world.run("touch a; printf '```\\n@everyone\\n/merge'")

    result = world.cli("publish", job.id, "--draft", "--title", "-x $(id)")

    assert result.stdout.splitlines()[-1] == url == world.job(job.id).pr_url
    call = gh()
    options = dict(zip(call[2::2], call[3::2], strict=True))
    assert call[:2] == ["pr", "create"] and "--draft" in options
    assert (options["--head"], options["--base"]) == (job.branch, "main")
    assert (options["--title"], options["--repo"]) == ("-x $(id)", "https://github.com/team/app")
    assert "```text\n'''\n@everyone\n/merge\n```" in options["--body"]

    world.write({"b": ""}, cwd=job.worktree)
    world.git("add", "b", cwd=job.worktree)
    world.git("commit", "--amend", "-m", "Rewritten", cwd=job.worktree)
    assert publish(world, job).url == url and gh() == call
    assert world.git("log", "-1", "--format=%s", job.branch, cwd=origin) == "Rewritten"


def test_gitlab_goes_to_glab_and_its_failure_leaves_a_url(world, origin, monkeypatch):
    host_at(world, origin, "ssh://git@gitlab.example.invalid:2222/group/sub/app.git")
    gh = forge(world, monkeypatch, "gh", "true")
    forge(world, monkeypatch, "glab", "echo not logged in >&2; exit 1")
    job = world.run("touch a")

    result = publish(world, job)
    assert result.url.startswith(
        "https://gitlab.example.invalid/group/sub/app/-/merge_requests/new"
    )
    assert result.job.review == "published" and "not logged in" in result.warnings[0].message

    url = "https://gitlab.example.invalid/group/sub/app/-/merge_requests/3"
    glab = forge(world, monkeypatch, "glab", f"echo '!3 Title'; echo ' {url}'")
    assert publish(world, job).job.pr_url == url
    assert glab()[:5] == ["mr", "create", "--yes", "--source-branch", job.branch] and gh() == []


def test_a_reviewers_commit_is_never_overwritten(world, origin):
    job = world.run("touch a")
    publish(world, job)
    theirs = world.git("commit-tree", "-p", job.branch, "-m", "Fix", "main^{tree}", cwd=origin)
    world.git("update-ref", f"refs/heads/{job.branch}", theirs, cwd=origin)
    world.git("fetch", "-q")
    world.git("commit", "--amend", "-m", "Rewritten", cwd=job.worktree)
    with refused("GIT_FAILED"):
        publish(world, job)
    assert world.git("rev-parse", job.branch, cwd=origin) == theirs


def test_prune_never_ages_it_out_but_clears_it_once_upstream_has_it(world, origin):
    job = world.run("echo a > a")
    publish(world, job)
    assert world.api.prune_jobs(older_than="0h").jobs == []

    tree = f"{job.branch}^{{tree}}"
    squash = world.git("commit-tree", "-p", "main", "-m", "Squashed", tree, cwd=origin)
    world.git("update-ref", "refs/heads/main", squash, cwd=origin)
    world.git("fetch", "-q")
    assert [each.id for each in world.api.prune_jobs().jobs] == [job.id]
    world.assert_nothing_left()


def test_a_dependent_job_waits_for_its_dependency_and_then_goes_alone(world, origin):
    first = world.run("touch a")
    second = world.run("touch b", after=[first.id])
    with refused("DEPENDENCY_UNMERGED"):
        publish(world, second)
    world.api.merge_job(first.id)
    world.git("push", "-q")
    publish(world, second)
    assert world.git("diff", "--name-only", f"main...{second.branch}", cwd=origin) == "b"


def test_refusals_push_nothing(world, origin):
    job = world.start_held("touch a")
    with refused("JOB_RUNNING"):
        publish(world, job)
    world.release(job)
    with refused("INVALID_ARGUMENT"):
        publish(world, job, remote="--mirror")
    with refused("NOTHING_TO_MERGE"):
        publish(world, world.run("true"))
    world.git("remote", "add", "gone", world.root / "gone.git")
    with refused("GIT_FAILED"):
        publish(world, job, remote="gone")
    assert world.job(job.id).review == "pending" and world.git("branch", cwd=origin) == "* main"


def test_lfs_content_goes_along(world, origin):
    require("git-lfs")
    world.git("remote", "set-url", "origin", origin.as_uri())
    world.git("lfs", "install", "--skip-repo")
    world.commit({".gitattributes": "*.bin filter=lfs -text\n"})
    publish(world, world.run("echo large > a.bin"))
    stored = [path for path in (origin / "lfs/objects").rglob("*") if path.is_file()]
    assert [path.read_bytes() for path in stored] == [b"large\n"]


@pytest.mark.parametrize("url", ["/srv/app.git", "../a:b/app", "file:///srv/app", "http://[x/y"])
def test_a_folder_has_no_web_page(url):
    assert forge_of(url) is None


def test_a_published_job_waits_for_a_decision_again_only_if_a_follow_up_changed_it(world, origin):
    job = world.run(EDIT_LINE_2)
    publish(world, job)
    for command, review in (("echo an answer", "published"), ("touch more", "pending")):
        world.api.follow_up_job(job.id, command)
        assert world.wait(job.id).review == review
