"""Jobs that land by themselves, and the reasons for which they do not."""

import json

import pytest

from orchestrator.jobs.records import problem
from orchestrator.tasks import queue
from orchestrator.tasks.task import add_task
from sandbox.system.locks import locked
from tests.support.commands import follow_up, trust
from tests.support.mcp import connect
from tests.support.world import HOLD, codes, messages, refused, wait_until

# It keeps both sides of a conflict, or else runs the last command in its task or a check's output.
AGENT = r"""
if grep -qs '^<<<<<<<' CHANGES; then sed -i '/^[<=>]\{7\}/d' CHANGES
else eval "$(sed -n 's/^\(> \)*\$ //p' "$1" | tail -n 1)"
fi
"""


@pytest.fixture
def plan(world):
    """Starts tasks that land by themselves, each given as its name and its command or arguments."""
    world.commit({"CHANGES": ""})
    world.write({"agent.sh": AGENT}, folder := world.share_folder())
    with world.config.open("a", encoding="utf-8") as config:
        config.write(f'[agents.own]\ncommand = ["sh", "{folder}/agent.sh", "{{prompt_file}}"]\n')

    def start(tasks, **defaults):
        tasks = {
            name: {"run": each} if isinstance(each, str) else each for name, each in tasks.items()
        }
        given = [
            {"name": name, "prompt": f"Add {name}\n$ {each.pop('run')}", **each}
            for name, each in tasks.items()
        ]
        defaults = {
            "agent": "own",
            "auto_merge": True,
            "checks": ["true"],
            "wait_seconds": 100,
        } | defaults
        return world.api.start_jobs(given, **defaults).jobs

    return start


def subjects(world):
    return world.git("log", "--reverse", "--format=%s").splitlines()[2:]


def why_not(job):
    assert job.review == "pending"
    return messages(job.warnings)["NOT_MERGED"]


def held_check(world):
    """Return a check that waits where there is a file `moved`, and the file that frees it."""
    gate = world.share_folder() / "gate"
    return (
        f"test ! -e moved || {{ echo checking; until [ -e {gate} ]; do sleep 0.05; done; }}",
        gate,
    )


def start_landing(world, check, command="touch a", **options):
    """Return a job whose checks hold on the moved target."""
    job = world.start_held(command, auto_merge=True, checks=[check], **options)
    world.commit({"moved": ""})
    world.write({"release": ""}, job.worktree)
    wait_until(lambda: "\nchecking\n" in world.api.get_job_log(job.id).text, "its checks")
    return job


@pytest.mark.quick
def test_a_plan_with_conflicts_lands_from_one_call_and_each_tree_was_checked(world, plan):
    folder = world.share_folder()
    with world.config.open("a", encoding="utf-8") as config:
        config.write(f'[notify]\ncommand = ["sh", "-c", "cat >> {folder}/told"]\n')
    world.write({"README.md": "# Mine\n"})
    tasks = {name: {"run": f"echo {name} >> CHANGES"} for name in "abcd"}
    tasks["d"]["after"] = ["a", "b", "c"]
    check = f"git rev-parse HEAD^{{tree}} >> {folder}/checked"
    jobs = plan(tasks, checks=[check], fix_attempts=1, base="main")

    assert [(job.review, job.warnings) for job in jobs] == [("merged", [])] * 4
    assert sorted(len(job.runs) for job in jobs) == [1, 1, 2, 2]
    assert sorted(subjects(world)) == [f"Add {name}" for name in "abcd"]
    assert sorted(world.read("CHANGES").split()) == [*"abcd"]
    landed = world.git("log", "-4", "--format=%T").split()
    assert set(landed) <= set(world.read("checked", folder).split())
    assert world.git("status", "--short") == " M README.md"
    wait_until(lambda: not world.processes(), "the notifications")
    told = [json.loads(line)["spoken"] for line in world.read("told", folder).splitlines()]
    assert len(told) == 4 and all(each.endswith(", and landed") for each in told)


def test_a_failure_on_the_moved_target_goes_back_unless_the_target_is_to_blame(world, plan):
    check = (
        "test ! -e broken && { test ! -e moved -o -e fixed || { echo '$ touch fixed'; false; }; }"
    )
    for change, review in (("moved", "merged"), ("broken", "pending")):
        # The first check needs the job's work, so the target would fail it by itself.
        own = f"test -e own-moved && {check}"
        [job] = plan({change: f"touch own-{change}; {HOLD}"}, checks=[own], wait_seconds=0)
        wait_until(lambda job=job: "holding" in world.api.get_job_log(job.id).text)
        world.commit({change: ""})
        job = world.release(world.job(job.id))
        assert job.review == review
        if change == "moved":
            assert [run.kind for run in job.runs] == ["first", "fix"] and world.read("fixed") == ""
    assert "by itself, so no job is to blame" in why_not(job) and len(job.runs) == 1


def test_a_conflict_stays_for_a_person_once_the_attempts_are_spent(world, plan):
    options = {"auto_merge": True, "checks": ["true"]}
    jobs = [
        world.start_held("echo job > CHANGES", **options),
        world.start_held(
            "[ -e again ] && exit; touch again; echo 2 > CHANGES", **options, fix_attempts=2
        ),
    ]
    world.commit({"CHANGES": "user\n"})
    plain, stubborn = map(world.release, jobs)
    assert "conflicts with main in CHANGES. It has no fix_attempts left" in why_not(plain)
    assert "Conflict markers are left" in why_not(stubborn)
    assert (len(plain.runs), len(stubborn.runs), world.read("CHANGES")) == (1, 3, "user\n")
    assert follow_up(world, stubborn, "echo both > CHANGES").review == "merged"
    assert world.cli("wait", plain.id).returncode == 1


@pytest.mark.parametrize(("decide", "lines"), [("merge_job", 2), ("discard_job", 1)])
def test_a_job_that_yields_to_an_older_one_lands_once_that_is_decided(world, plan, decide, lines):
    older = world.run("echo older >> CHANGES", name="older")
    [job] = plan({"younger": "echo younger >> CHANGES"})
    assert "conflicts with older" in why_not(job)
    getattr(world.api, decide)(older.id)
    assert world.wait(job.id).review == "merged"
    assert len(world.read("CHANGES").splitlines()) == lines


def test_a_job_that_is_not_ready_never_lands_and_those_above_follow_its_merge(world, plan):
    world.write({"mine": "untracked\n"})
    look, above, red, asks, blocked = plan(
        {
            "look": "mkdir -p .github/workflows; touch .github/workflows/ci.yml",
            "above": {"run": "touch above", "after": ["look"]},
            "red": {"run": "touch red", "checks": ["false"], "fix_attempts": 0},
            "asks": "touch asks; echo 'QUESTION: Sure?'",
            "blocked": "echo job > mine",
        },
        base="main",
    )
    assert subjects(world) == [] and world.read("mine") == "untracked\n"
    assert "changes CI" in why_not(look) and "builds on" in why_not(above)
    assert "mine" in why_not(blocked) and blocked.reasons == ["your changes are in the way"]
    assert (red.review, asks.review) == ("pending", "pending")

    world.api.merge_job(look.id)
    assert world.wait(above.id).review == "merged"
    assert follow_up(world, asks, "$ echo Yes").review == "merged"
    (world.repo / "mine").unlink()
    world.api.check_job(blocked.id)
    assert world.wait(blocked.id).review == "merged"

    world.api.undo_operation(world.job(blocked.id).last_operation_id)
    world.api.check_job(blocked.id)
    assert (world.wait(blocked.id).review, world.job(blocked.id).ready) == ("pending", True)


def test_a_job_above_one_that_was_changed_is_updated_and_a_persons_edit_never_lands(world, plan):
    look, above, edited = plan(
        {
            "look": "mkdir -p .github/workflows; touch .github/workflows/ci.yml look",
            "above": {"run": "touch above", "after": ["look"]},
            "edited": {"run": "touch edited", "after": ["look"]},
        }
    )
    world.write({"edited": "half a thought"}, edited.worktree)
    world.api.follow_up_job(look.id, "$ rm -r .github")
    look, above, edited = world.api.await_jobs(
        [look.id, above.id, edited.id], timeout_seconds=100
    ).jobs
    assert (look.review, above.review) == ("merged", "merged")
    assert "have changed since its agent left them" in why_not(edited)
    assert world.git("ls-files").split() == ["CHANGES", "README.md", "above", "app.txt", "look"]


def test_a_landing_is_waited_for_and_a_kill_or_a_follow_up_calls_it_off(world):
    check, gate = held_check(world)
    job = start_landing(world, check)
    assert world.api.await_jobs(timeout_seconds=0).pending_ids == [job.id]
    assert world.api.review_job(job.id).under_way == "merge"
    assert "called off" in why_not(world.api.kill_job(job.id).job)
    gate.touch()
    world.api.check_job(job.id)
    assert world.wait(job.id).review == "pending"

    gate.unlink()
    world.api.follow_up_job(job.id, "touch b")
    wait_until(lambda: world.api.review_job(job.id).under_way, "its landing")
    world.api.follow_up_job(job.id, "rm b", if_running="steer")
    gate.touch()
    assert world.wait(job.id).review == "merged"
    assert world.git("show", "--format=", "--name-only") == "a"


@pytest.mark.parametrize("news", ["undone", "warned"])
def test_a_job_is_judged_again_after_the_checks_of_its_landing(world, news):
    check, gate = held_check(world)
    job = start_landing(world, check)
    if news == "undone":
        world.api.undo_operation(world.api.merge_job(job.id, skip_checks=True).operation_id)
    else:
        with world.api._store.edit(job.id) as stored:
            stored.warn(problem("CHANGES_REQUESTED", "A reviewer asks for changes."))
    gate.touch()
    assert ("decided" if news == "undone" else "changes requested") in why_not(world.wait(job.id))


def test_a_landing_that_lets_another_go_first_does_not_depend_on_its_end(world):
    older = world.run("echo older | tee shared > other")
    with locked(world.api._home.liveness_lock("task-waits")):  # it may wait for the younger one
        add_task(world.api._store, "task-waits", "land", "", [older.id], 1)
        younger = world.start("echo younger > shared", auto_merge=True, checks=["true"])
        wait_until(lambda: "to land first" in world.api.get_job_log(younger.id).text)
        world.commit({"other": "now the older one conflicts"})
        assert world.wait(younger.id).review == "merged"


def test_of_rival_attempts_only_one_lands_and_is_shown_once(world):
    command, options = "touch $SIDEBRANCH_JOB_ID", {"auto_merge": True, "checks": ["true"]}
    ids = [job.id for job in world.api.start_attempts(command, ["shell"] * 2, **options).jobs]
    wait_until(lambda: not world.processes(), "both to settle")
    lost, won = sorted(world.api.await_jobs().jobs, key=lambda job: job.review, reverse=True)
    assert {lost.id, won.id} == set(ids) and won.review == "merged"
    assert "landed instead" in why_not(lost)
    assert world.api.await_jobs().jobs == []


def test_it_needs_a_target_and_a_check_that_the_caller_may_run(world, plan):
    for options in ({}, {"checks": ["true"], "scratch": True}):
        with refused("INVALID_ARGUMENT") as caught:
            world.start("true", auto_merge=True, **options)
        assert "auto_merge" in caught.value.message
    world.config.write_text(f'max_access = "edit"\n{world.read(world.config)}', encoding="utf-8")
    task = {"prompt": "$ touch a", "agent": "own", "auto_merge": True, "wait_seconds": 45}
    with connect(world) as client:
        assert client.error("start_job", **task, checks=["true"])["code"] == "ACCESS_DENIED"
        world.commit({".sidebranch.toml": '[checks]\nown = "test -e a"\n'})
        assert client.error("start_job", **task)["code"] == "CONFIG_NOT_TRUSTED"
        trust(world, '[checks]\nown = "test -f a"\n')
        job = client.wait(client.ok("start_job", **task)["job"]["id"])
    assert (job["review"], codes(world.job(job["id"]).warnings)) == ("merged", [])


def test_jobs_that_go_back_take_turns_and_never_wait_in_a_circle(world):
    database = world.api._store.database

    def send_back(job_id, line="main"):
        queue.leave(database, world.api._home, job_id)
        queue.join(database, job_id, [], True)
        queue.line_up(database, job_id, line)
        return waits_for(job_id)

    def waits_for(job_id):
        row = database.execute("SELECT waits_for FROM tasks WHERE id = ?", (job_id,)).fetchone()
        return json.loads(row[0])

    assert [send_back(each) for each in "abca"] == [[], ["a"], ["a", "b"], []]
    assert send_back("d", "release") == []
    for job_id in "aba":  # at a usage limit, they hold up only each other
        queue.give_up_slot(database, job_id, "claude", 0)
    assert [*map(waits_for, "abc")] == [[], ["a"], []]
