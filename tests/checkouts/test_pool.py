"""Checkouts that are set up ahead, for jobs and for checks, and when one may be used again."""

import json
import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.commands import Counter, follow_up, trust
from tests.support.world import codes, wait_until

INSTALL = (
    "mkdir -p node_modules; cat lock .env > node_modules/got 2>&1; pwd > node_modules/path;"
    " echo $(env | grep -c -e _JOB_ID= -e _PORT=) > node_modules/for"
)


class Project:
    def __init__(self, world, inputs='["lock"]', more="", check="true"):
        self.world, self.setups = world, Counter(world, "setups")
        self.setup = f"{self.setups.command}; {INSTALL}{more}"
        self.inputs, self.check = inputs, check
        ignored = ".env\nnode_modules\ndist\n"
        world.commit(
            {"lock": "1\n", "old.lock": "", ".gitignore": ignored, ".worktreeinclude": ".env\n"}
        )
        world.write({".env": "A\n"})
        self.declare()

    def declare(self):
        checks = f"[checks]\ntests = '''{self.check} '''"
        trust(self.world, f"setup = '''{self.setup} '''\nsetup_inputs = {self.inputs}\n{checks}")

    def await_quiet(self):
        wait_until(lambda: not self.world.processes(), "the spares to be made")

    def with_spares(self):
        self.world.run("true")
        self.await_quiet()
        assert len(self.kept) == 3
        return self

    @property
    def kept(self):
        listing = self.world.git("worktree", "list", "--porcelain").split("\n\n")
        return [Path(each.split("\n")[0][9:]) for each in listing if "detached" in each]

    def run(self, command="touch new", **arguments):
        """Also whether setup ran for it."""
        job = self.world.run(command, **arguments)
        assert job.status == "completed", job.error
        return job, self.world.api.get_job_log(job.id).text.startswith("[Setup:")


def test_a_job_takes_a_spare_as_it_is_and_keeps_its_path(either_world):
    world = either_world
    project = Project(world, more="; echo made > made.lock; echo set-up >> old.lock").with_spares()
    spares = project.kept
    world.commit({"later": ""})
    world.write({"uncommitted": ""})
    job, has_set_up = project.run("test -e later -a -e uncommitted -a -e made.lock && touch new")
    assert not has_set_up
    assert Path(job.worktree) in spares
    assert world.read("node_modules/path", job.worktree) == f"{job.worktree}\n"
    assert world.read("node_modules/for", job.worktree) == "0\n"
    assert [each.path for each in world.api.review_job(job.id).files] == ["new"]
    assert (codes(job.warnings), job.checks_passed) == ([], True)

    merged = world.api.merge_job(job.id)
    assert not os.path.exists(job.worktree)
    assert world.api.undo_operation(merged.operation_id).jobs[0].worktree == job.worktree
    assert follow_up(world, job, "test -e made.lock").status == "completed"
    world.api.discard_job(job.id)
    assert world.api.prune_jobs().bytes_freed
    project.await_quiet()
    world.assert_nothing_left()
    assert [*world.state.glob("environments/*"), *world.state.glob("data/work-*")] == []


def test_what_has_changed_is_never_served_from_a_spare(world, monkeypatch):
    project = Project(world)

    def new_command():
        project.setup += "; echo more >> node_modules/got"
        project.declare()

    changes = [
        (lambda: world.write({"lock": "2\n"}), "2\nA\n"),
        (lambda: world.write({".env": "B\n"}), "2\nB\n"),
        (new_command, "2\nB\nmore\n"),
        (lambda: monkeypatch.setenv("NODE_ENV", "production"), "2\nB\nmore\n"),
        ((world.repo / ".env").unlink, "2\ncat: .env: No such file or directory\nmore\n"),
    ]
    project.with_spares()
    for change, expected in changes:
        change()
        job, has_set_up = project.run()
        assert has_set_up
        assert world.read("node_modules/got", job.worktree) == expected
        project.await_quiet()
    job, has_set_up = project.run()
    assert not has_set_up
    assert Path(job.worktree, ".env").exists() == (world.repo / ".env").exists()


def test_a_job_that_is_merged_at_once_still_fills_the_pool(world):
    project = Project(world)
    world.api.merge_job(world.run("touch new").id, message="Not the job's own commit")
    project.await_quiet()
    assert len(project.kept) == 3


def test_jobs_at_once_share_no_spare_and_one_that_was_touched_is_not_used(world):
    project = Project(world).with_spares()
    *touched, untouched = project.kept
    for each in touched:
        world.write({"node_modules/stray": ""}, each)
    started = [world.start_held("test ! -e node_modules/stray || exit") for _ in range(3)]
    worktrees = {job.worktree for job in started}
    assert len(worktrees) == 3
    assert worktrees & {*map(str, touched), str(untouched)} == {str(untouched)}


@pytest.mark.parametrize("cause", ["off", "port", "fails", "other code"])
def test_where_no_spare_is_set_up(world, cause):
    if cause == "off":
        world.configure("spare_worktrees = false")
    project = Project(world)
    world.commit({"install": 'test "$SIDEBRANCH_PORT"'})
    project.setup = project.setups.command + {
        "port": "; : $SIDEBRANCH_PORT",
        "fails": "; sh install",
    }.get(cause, "")
    project.declare()
    base = world.git("commit-tree", "HEAD^{tree}", "-m", "Stray") if cause == "other code" else None
    for _ in range(2):
        project.run("true", base=base)
        project.await_quiet()
    assert (project.kept, project.setups.count) == ([], 3 if cause == "fails" else 2)


@pytest.mark.cold
def test_spares_are_set_up_at_the_lowest_priority(world):
    Project(world).run("true")

    def priorities():
        with suppress(psutil.NoSuchProcess):
            return {each.nice() for each in world.processes()}

    wait_until(lambda: priorities() == {19})


def test_a_spares_setup_gives_way_to_a_jobs_and_ends_at_a_prune(world):
    gate = world.share_folder()
    world.commit(
        {"install": f'test "$SIDEBRANCH_PORT" || {{ touch {gate}/ahead; exec sleep 777; }}'}
    )
    project = Project(world)
    hold = f"test ! -e {gate}/ahead || until test -e {gate}/go; do sleep 0.05; done"
    project.setup = f"sh install; {hold}"
    project.declare()
    project.run("true")
    wait_until(lambda: world.processes("777"), "the spare's setup")
    job = world.start("true")
    wait_until(lambda: not world.processes("777"), "it to give way")
    world.write({"go": ""}, gate)
    world.wait(job.id)
    wait_until(lambda: world.processes("777"), "it to begin again")
    world.api.prune_jobs()
    project.await_quiet()
    world.assert_nothing_left()


def test_three_jobs_at_once_leave_three_spares_beside_the_checkouts_of_their_checks(world):
    gate = world.share_folder()
    meet = f"touch '{gate}'/$SIDEBRANCH_JOB_ID.met; until test $(ls '{gate}' | grep -c met$) = 3"
    project = Project(world, check=f"{meet}; do sleep 0.05; done")
    jobs = [world.start(f"echo {number} > new") for number in range(3)]
    assert all(world.wait(job.id).checks_passed for job in jobs)
    project.await_quiet()
    notes = [json.loads(each.read_bytes()) for each in world.state.glob("spares/*/*.json")]
    leased = sum(each["was_leased"] for each in notes)
    assert leased == 3 <= len(notes) - leased


def merge_after_a_move(project, command):
    """How often setup ran for the merge."""
    world = project.world
    job, _ = project.run(command)
    world.commit({"moved": job.id})
    project.await_quiet()
    before = project.setups.count
    assert world.api.merge_job(job.id).commit
    return project.setups.count - before


LITTER = (
    "test ! -e litter -a ! -e node_modules/litter -a ! -e empty -a ! -e old"
    " && test $(head -n1 app.txt) = 1 && cat lock .env | cmp - node_modules/got"
    " && touch litter node_modules/litter && mkdir empty"
    " && git update-index --skip-worktree app.txt && echo 9 > app.txt"
)


def test_a_checkout_for_checks_keeps_what_setup_made_and_nothing_else(either_world):
    world = either_world
    project = Project(world, check=f"{LITTER} && sh ./more")
    world.commit({"more": "", "gone/file": ""})
    assert merge_after_a_move(project, "touch a") == 0
    assert merge_after_a_move(project, "rm -r gone; echo 'test ! -e gone' > more") == 0
    assert merge_after_a_move(project, "echo 2 > lock") == 0  # the job's own run has set it up
    job, _ = project.run("echo 'echo spoilt >> node_modules/got' > more")
    assert job.checks_passed and world.api.check_job(job.id).job.checks_passed
    world.cli("discard", job.id, "--purge")
    assert project.kept == []


# Each setup reads more than `setup_inputs` says. The job then breaks what it reads.
READS = {
    "built output": ("mkdir dist; cp src/a dist", "dist/a", "echo bad > src/a"),
    "a copy among the dependencies": (
        "cp src/a node_modules",
        "node_modules/a",
        "echo bad > src/a",
    ),
    "a folder": ("cat src/* > node_modules/all", "node_modules/all", "echo bad > src/new"),
    "a hard link": ("ln src/a node_modules/a", "node_modules/a", "echo bad > src/a"),
    "a script's input": ("sh install", "node_modules/a", "echo bad > src/a"),
    "a file that was missing": ("sh optional", "node_modules/a", "echo bad > src/patch"),
    "a file that is only tested": ("sh sized", "node_modules/a", "echo x > src/a"),
    "a symbolic link": ("sh follow", "node_modules/a", "echo bad > src/b; ln -sfn b src/cur"),
    "git's objects": ("mkdir dist; git show HEAD:src/a > dist/a", "dist/a", "echo bad > src/a"),
}


@pytest.mark.parametrize("case", READS)
def test_setup_inputs_can_not_make_a_result_wrong(world, case):
    setup, made, breakage = READS[case]
    optional = "touch node_modules/a; test ! -e src/patch || cp src/patch node_modules/a"
    world.commit({"src/a": "", "install": "cd src; cp a ../node_modules", "optional": optional})
    sized = "touch node_modules/a; test ! -s src/a || echo bad > node_modules/a"
    (world.repo / "src/cur").symlink_to("a")
    world.git("add", "src/cur")
    world.git("commit", "-qm", "Link")
    world.commit({"sized": sized, "follow": "c=cu; cat src/${c}r > node_modules/a"})
    project = Project(world, more=f"; {setup}", check=f"test -e {made} && ! grep bad {made}")
    good, _ = project.run()
    project.await_quiet()
    assert good.checks_passed and project.kept
    assert project.run(breakage)[0].checks_passed is False


def test_where_reads_can_not_be_recorded_only_the_same_commit_is_served(world):
    project = Project(world).with_spares()
    for note in world.state.glob("spares/*/*.json"):
        fields = json.loads(note.read_bytes())
        fields["state"]["setup"]["reads"] = None
        note.write_text(json.dumps(fields), encoding="utf-8")
    world.commit({"later": ""})
    job, has_set_up = project.run()
    assert not has_set_up and "[Setup:" in world.api.get_job_log(job.id).text


def test_a_file_beside_one_that_setup_names_is_no_stale_dependency(world):
    world.commit({".gitignore": ".venv\n", "deps/dev": "cat deps/base\n", "deps/base": "six\n"})
    setup = "mkdir -p .venv; sh deps/dev > .venv/got"
    trust(world, f"setup = '{setup}'\nchecks.tests = 'grep six .venv/got'")
    assert world.run(": > deps/base").checks_passed is False
