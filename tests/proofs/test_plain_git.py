"""Random histories in which people also destroy things with plain git.

Work may then be lost by their own hand, so no line is followed as in `test_state_machine`. Any call
may refuse, but none may break, and every job must keep its way out.
"""

import itertools
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from orchestrator import SidebranchError
from tests.proofs.test_state_machine import command_to_write, endings, picks, places, run_machine
from tests.proofs.way_out import assert_way_out, start_afresh
from tests.support.tools import IS_LONG
from tests.support.world import wait_until

GC = "git reflog expire --expire=now --expire-unreachable=now --all; git gc -q --prune=now"
# Each runs in the checkout, and may fail. `new` is a name that is free.
DAMAGE = {
    "delete its branch": "git update-ref -d refs/heads/{branch}",
    "delete its worktree and branch": "git worktree remove -ff {worktree}; git branch -D {branch}",
    "delete its folder": "rm -rf {worktree}",
    "delete its folder and record": "rm -rf {worktree}; git worktree prune",
    "delete the target": "git switch -c {new}; git branch -D main",
    "delete our refs": "git for-each-ref --format='delete %(refname)' refs/sidebranch"
    f" | git update-ref --stdin; {GC}",
    "rename its branch": "git branch -m {branch} {new}",
    "rename the target": "git branch -m {new}",
    "bring main back": "git switch -C main",
    "amend its branch": "git -C {worktree} commit -a --amend --allow-empty -m {new}",
    "amend the target": "echo {new} >> a.txt; git add a.txt; git commit --amend -m {new}",
    "reset its branch": "git -C {worktree} reset --hard HEAD^",
    "reset the target": "git reset --hard HEAD^",
    "commit": "echo {new} >> a.txt; git add -A; git commit -m {new}",
    "rebase its branch": "git -C {worktree} rebase --autostash main",
    "orphan its worktree": "git -C {worktree} checkout --orphan {new}",
    "detach": "git switch --detach",
    "gc": GC,
    "lock its worktree": "git worktree lock --reason {new} {worktree}",
    "move its worktree": "git worktree move {worktree} ../{new}",
    "take its branch": "git -C {worktree} switch --detach; git switch {branch}",
    "take its branch elsewhere": "git worktree add -f ../{new} {branch}",
    "move the repository": "mv {repo} ../{new}",
    "clone it again": "cd ..; git clone --no-local {repo} {new} && rm -r {repo}; mv {new} {repo}",
    "start it again": "rm -rf .git; git init; git add -A; git commit -m {new}",
}
damages = st.sampled_from(list(DAMAGE))


class Wreckage(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        start_afresh(world)
        world.configure()
        self.world, self.jobs, self.operations = world, [], []
        self.others = []  # the ids of jobs that failed before they had a worktree
        self.numbers = itertools.count()
        world.repo = world.make_repo(world.root / "my repo")
        world.commit({"a.txt": "a\n"})

    def call(self, method, *args, **arguments):
        """Returns None for a refusal."""
        try:
            result = getattr(self.world.api, method)(*args, **arguments)
        except SidebranchError as error:
            assert error.code != "INTERNAL_ERROR", error
            return None
        if getattr(result, "operation_id", None) and method != "undo_operation":
            self.operations.append(result.operation_id)
        return result

    def pick(self, number):
        return self.jobs[-1 - number % len(self.jobs)]

    def command(self, place, ending=""):
        return f"{command_to_write(place, f'job-{next(self.numbers)}')}\n{ending}"

    @initialize(place=places, ending=endings, damage=damages, is_dirty=st.booleans())
    def begin(self, place, ending, damage, is_dirty):
        if is_dirty:
            self.world.write({"b.txt": "untracked\n"})
        self.jobs.append(self.world.run(self.command(place, ending)))
        self.run_job(place, "git commit -qam Work", damage)

    @rule(number=picks, damages=st.lists(damages, min_size=1, max_size=3))
    def use_plain_git(self, number, damages):
        world, job = self.world, self.pick(number)
        for damage in damages:
            new = f"new-{next(self.numbers)}"
            names = {"branch": job.branch, "worktree": job.worktree, "repo": str(world.repo)}
            quoted = {name: shlex.quote(value) for name, value in names.items()}
            script = DAMAGE[damage].format(new=new, **quoted)
            subprocess.run(["sh", "-c", script], cwd=world.repo, capture_output=True)
            if not world.repo.exists():
                world.repo = world.root / new

    @rule(place=places, ending=st.sampled_from(["", "git commit -qam Work"]), meanwhile=damages)
    def run_job(self, place, ending, meanwhile):
        """The damage is done while it runs. It waits outside its worktree, which may go."""
        world = self.world
        gate = world.share_folder() / f"gate-{next(self.numbers)}"
        hold = f"touch {gate}; while [ -e {gate} ]; do sleep 0.05; done"
        if started := self.call(
            "start_job", f"{self.command(place, ending)}\n{hold}", agent="shell"
        ):
            job_id = started.job.id
            wait_until(lambda: gate.exists() or world.job(job_id).finished_at, "the job to hold")
            if gate.exists():
                self.jobs.append(world.job(job_id))
                self.use_plain_git(0, [meanwhile])
                gate.unlink()
            else:
                self.others.append(job_id)
            world.wait(job_id)

    @rule(number=picks)
    def edit_in_worktree(self, number):
        if (worktree := Path(self.pick(number).worktree)).exists():
            self.world.write({"c.txt": f"person-{next(self.numbers)}\n"}, worktree)

    @rule(number=picks, place=places, update=st.booleans())
    def follow_up(self, number, place, update):
        job = self.pick(number)
        if self.call("follow_up_job", job.id, self.command(place), update=update):
            self.world.wait(job.id)

    @rule(number=picks, strategy=st.sampled_from(["squash", "merge", "apply"]))
    def merge(self, number, strategy):
        self.call("merge_job", self.pick(number).id, strategy=strategy, allow_incomplete=True)

    @rule(number=picks)
    def discard(self, number):
        self.call("discard_job", self.pick(number).id)

    @rule(older_than=st.sampled_from([None, "0s"]))
    def prune(self, older_than):
        self.call("prune_jobs", older_than=older_than)

    @rule()
    def undo(self):
        if self.operations:
            self.call("undo_operation", self.operations.pop())

    @rule(number=picks)
    def look_from_a_terminal(self, number):
        job = self.pick(number)
        self.call("get_job_diff", job.id)
        for arguments in (["list"], ["show", job.id]):
            result = self.world.cli(*arguments)
            assert result.returncode == 0, result.stderr

    @invariant()
    def each_job_has_a_way_out(self):
        assert_way_out(self.world, [*(job.id for job in self.jobs), *self.others])


@pytest.mark.timeout(4 * 3600 if IS_LONG else 600)
def test_no_history_leaves_a_job_stuck(either_world):
    run_machine(lambda: Wreckage(either_world), quick=(3, 4), long=(60, 12))
