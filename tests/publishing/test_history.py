"""What a maintainer gets: whose commits, with which messages, on which branch."""

import pytest

from tests.cli.support import as_json
from tests.publishing.support import everything_in, forge, host_at, publish
from tests.support.commands import follow_up
from tests.support.tools import require
from tests.support.world import refused

TOKEN = "ghp_" + "aB3" * 12
USER = "Test <test@example.invalid>"


def people(world, span, cwd=None):
    return set(world.git("log", "--format=%an <%ae>%n%cn <%ce>", span, cwd=cwd).splitlines())


def test_no_secret_of_a_prompt_or_a_commit_leaves_the_machine(world, origin, monkeypatch):
    host_at(world, origin, "git@github.com:team/app.git")
    gh = forge(world, monkeypatch, "gh", "echo https://github.com/team/app/pull/1")
    job = world.run(f": {TOKEN}; touch a; echo {TOKEN}; : {'x ' * 45} {TOKEN}")
    follow_up(world, job, f"touch b; git add b; git commit -qm Log -m 'in with {TOKEN}'")
    result = publish(world, job)
    sent = everything_in(world, origin) + " ".join(gh()) + result.branch
    assert "ab3" not in sent.lower() and "in with [secret]" in sent


@pytest.mark.parametrize("way", ["publish", "merge"])
def test_every_commit_is_the_users_and_a_named_author_keeps_the_credit(world, origin, way):
    world.git("config", "user.useConfigOnly", "true")
    world.git("config", "--global", "--remove-section", "user")
    commit = "touch $1; git add $1; git -c user.name=Bot -c user.email=b@example.invalid commit -q"
    job = world.run(
        f"c() {{ {commit} -m \"$@\"; }}; c a; c b --author 'Named <n@example.invalid>'; touch c"
    )
    with refused("INVALID_CONFIG"):
        publish(world, job) if way == "publish" else world.api.merge_job(job.id)
    assert world.git("branch", cwd=origin) == "* main"
    world.furnish()
    start = world.commit({"moved": ""})
    world.git("push", "-q")
    follow_up(world, job, "touch d", update=True)
    if way == "publish":
        tip = publish(world, job).commit
        assert publish(world, job).commit == tip
    else:
        tip = world.api.merge_job(job.id, strategy="merge").commit
    assert people(world, f"{start}..{tip}") == {USER, "Named <n@example.invalid>"}
    subjects = world.git("log", "--format=%s", f"{start}..{tip}").splitlines()
    assert {"a", "b", "Merge branch 'main'", "touch d"} < set(subjects)


def test_branch_and_squash_are_kept_for_the_next_time(world, origin):
    world.git("push", "-q", "origin", "main:release")
    job = world.run("touch a; git add a; git commit -qsm 'Add a' -m Why; touch b")
    for name in ("main", "release", "-x", "a..b", "", "refs/tags/v1"):
        with refused("INVALID_ARGUMENT"):
            publish(world, job, branch=name)
    as_json(world, "publish", job.id, "--branch", "fix/a", "--squash")
    follow_up(world, job, "touch c")
    assert publish(world, job).commit == publish(world, job).commit
    log = world.git("log", "--format=%B", "--name-only", "main..fix/a", cwd=origin)
    assert log == f"Add a\n\nWhy\n\nSigned-off-by: {USER}\n\n\na\nb\nc"
    assert world.git("branch", cwd=origin).split() == ["fix/a", "*", "main", "release"]
    assert world.git("rev-parse", "release", cwd=origin) == job.base_commit


def test_a_stack_becomes_a_chain(world, origin, monkeypatch):
    host_at(world, origin, "git@github.com:team/app.git")
    gh = forge(world, monkeypatch, "gh", "echo https://github.com/team/app/pull/1")
    a = world.run("touch a")
    b = world.run("touch b", after=[a.id])
    c = world.run("touch c", after=[a.id, b.id])
    publish(world, a, branch="a", squash=True)
    with refused("DEPENDENCY_UNMERGED"):
        publish(world, c)
    assert publish(world, b, branch="b").warnings == publish(world, c, branch="c").warnings == []
    calls = gh()
    assert [calls[n + 1] for n, each in enumerate(calls) if each == "--base"] == ["main", "a", "b"]
    for below, name in (("main", "a"), ("a", "b"), ("b", "c")):
        assert world.git("log", "--format=", "--name-only", f"{below}..{name}", cwd=origin) == name
    beside = world.run("touch d")
    publish(world, beside)
    with refused("DEPENDENCY_UNMERGED"):
        publish(world, world.run("touch e", after=[c.id, beside.id]))


@pytest.mark.parametrize("real", ["github.com", "ssh.github.com"])
def test_an_ssh_alias_and_a_fork(world, origin, real):
    require("ssh")
    world.write({"ssh-config": f"Host work\n  HostName {real}\n"}, world.root)
    world.git("config", "core.sshCommand", f"ssh -F {world.root}/ssh-config")
    host_at(world, origin, "git@work:me/app.git")
    job = world.run("touch a")
    assert publish(world, job).url.startswith(
        f"https://github.com/me/app/compare/main...{job.branch}?"
    )
    world.git("remote", "add", "upstream", "https://github.com/team/app")
    url = publish(world, job).url
    assert url.startswith(f"https://github.com/team/app/compare/main...me:{job.branch}?")


def test_markers_and_a_secret_that_only_history_has_are_not_pushed(world, origin):
    job = world.run(f"echo {TOKEN} > a; git add a; git commit -qm Add; echo x > a")
    with refused("LIKELY_SECRET"):
        publish(world, job)
    assert publish(world, job, squash=True).warnings == []
    world.commit({"a": "mine\n"})
    follow_up(world, job, None, update=True)
    with refused("MERGE_CONFLICT"):
        publish(world, job)
    assert TOKEN not in everything_in(world, origin) and "<<<" not in everything_in(world, origin)


def test_a_contributors_branch_that_a_job_merged_stays_theirs(world, origin):
    them = ("-c", "user.name=C", "-c", "user.email=c@example.invalid")
    theirs = world.git(*them, "commit-tree", "-p", "main", "-m", "Theirs", "main^{tree}")
    world.git("branch", "pr-12", theirs)
    job = world.run("git merge -q --no-ff -m Merge pr-12; touch a")
    assert theirs in world.git("rev-list", publish(world, job).commit, cwd=origin)


def test_a_stack_whose_bottom_was_merged_upstream_keeps_that(world, origin):
    a = world.run("touch a")
    b = world.run("touch b", after=[a.id])
    tree = publish(world, a).commit + "^{tree}"
    squash = world.git("commit-tree", "-p", "main", "-m", "Squashed", tree, cwd=origin)
    world.git("update-ref", "refs/heads/main", squash, cwd=origin)
    world.git("fetch", "-q")
    assert [each.id for each in world.api.prune_jobs().jobs] == [a.id]
    assert world.git("rev-parse", publish(world, b).commit + "^") == squash
    with refused("DEPENDENCY_UNMERGED"):
        world.api.merge_job(b.id)
    world.git("merge", "-q", "origin/main")
    assert world.api.merge_job(b.id).commit
