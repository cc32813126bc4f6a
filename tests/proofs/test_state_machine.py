"""Random histories of all that a user and their jobs do, on real repositories.

Every write is a line that occurs nowhere else, and no rule deletes one. So where each line must be
is known without repeating any of the product's reasoning.
"""

import itertools
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from orchestrator import SidebranchError
from tests.proofs.observing import (
    assert_sound,
    checkout_state,
    collect_garbage,
    files_in,
    lines_in,
    lines_on_disk,
    pinned_text,
    reachable_text,
)
from tests.proofs.way_out import assert_way_out, start_afresh
from tests.support.tools import IS_LONG

REFUSALS = {
    *("MERGE_CONFLICT", "LOCAL_CHANGES", "DEPENDS_ON_UNCOMMITTED", "NOTHING_TO_MERGE"),
    *("JOB_INCOMPLETE", "CANNOT_UNDO", "CHECKS_FAILED"),
}
RESOLVE = "find . -name '*.txt' | xargs sed -i -E '/^(<{7}|={7}|>{7})/d'"

# After a numbered line of app.txt, or at the end of a file. Few, so that writers meet.
places = st.sampled_from([2, 6, 10, 14, 18, "a.txt", "b.txt", "docs/c.txt"])
endings = st.sampled_from(["", "", "git add -A", "git add -A; git commit -qm Work", "exit 1"])
# A job may leave a file outside its commit, and commit a test that needs it.
HIDEOUTS = ["lib", ".cache", "node_modules", "${XDG_CACHE_HOME:-$HOME/.cache}", "$HOME/.local"]
hideouts = st.sampled_from([None, None, None, *HIDEOUTS])
CHECK = 'for test in *.needs; do test ! -e "$test" || sh "$test" || exit 1; done'
picks = st.integers(0, 5)


def command_to_write(place, line):
    if isinstance(place, int):
        return f"sed -i '/^{place}$/a {line}' app.txt"
    return f"mkdir -p docs; echo {line} >> {place}"


@dataclass
class Tracked:
    """`lines` were written by the job or in its worktree; `landed` are those of them merged."""

    id: str
    branch: str
    worktree: Path
    lines: set = field(default_factory=set)
    landed: set = field(default_factory=set)
    ignored: dict = field(default_factory=dict)  # the files that are in no commit, with their text
    is_discarded: bool = False


@dataclass
class Done:
    """An operation. `landed` is what it brought into the checkout."""

    id: str
    worktrees: dict
    landed: set
    main: str | None


class History(RuleBasedStateMachine):
    def __init__(self, world, seen):
        super().__init__()
        start_afresh(world)
        self.world, self.seen = world, seen
        world.make_repo()
        world.commit({".gitignore": "lib/\n.cache/\nnode_modules/\n"})
        self.numbers, self.states = itertools.count(), itertools.count(1)
        self.jobs, self.operations = [], []
        self.users_lines = set()
        self.committed = set()  # the lines that a person has put in a commit, anywhere
        self.only_staged = set()  # in a job's index, and in none of its files

    def write(self, writer, place, root):
        line = f"{writer}-{next(self.numbers)}"
        path = root / ("app.txt" if isinstance(place, int) else place)
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        if isinstance(place, int):
            text = text.replace(f"\n{place}\n", f"\n{place}\n{line}\n", 1)
        self.world.write({path: text if line in text else f"{text}{line}\n"})
        return line

    def lines_of(self, *where):
        return lines_in(self.world.git("grep", "-h", "-e", "-", *where, check=False))

    def users_side(self):
        """Which of the user's lines are staged, which committed, and which in any commit."""
        history = lines_in(self.world.git("log", "-p", "-m", "--format=", "main"))
        layers = (self.lines_of("--cached"), self.lines_of("main"), history)
        return [layer & self.users_lines for layer in layers]

    def everything(self):
        world = self.world
        roots = [world.repo, *(job.worktree for job in self.jobs)]
        index = (world.repo / ".git/index").read_bytes()
        refs = world.git("for-each-ref", "refs/heads", "refs/stash")
        return {root: checkout_state(world, root) for root in roots}, index, refs

    def call(self, method, *args, also_refused=(), **arguments):
        """Returns the result or None, and the checkouts as they were before."""
        before, users_side = self.everything(), self.users_side()
        try:
            result = getattr(self.world.api, method)(*args, **arguments)
        except SidebranchError as error:
            assert error.code in {*REFUSALS, *also_refused}, error
            assert self.everything() == before, "a refusal changed something"
            self.seen.add("a refusal")
            return None, before[0]
        if method in ("start_job", "follow_up_job"):
            result = self.world.wait(result.job.id)
            assert result.error is None or result.error.code == "AGENT_FAILED", result.error
        if method not in ("merge_job", "undo_operation"):
            assert checkout_state(self.world, self.world.repo) == before[0][self.world.repo]
        assert self.users_side() == users_side, "the user's lines were staged or committed"
        self.seen.add(arguments.get("strategy", method))
        return result, before[0]

    def note(self, operation_id, before, landed=frozenset(), main=None):
        removed = {root: was for root, was in before.items() if was and not root.exists()}
        if operation_id:
            self.operations.append(Done(operation_id, removed, set(landed), main))

    def live(self):
        return [job for job in self.jobs if job.worktree.exists()]

    def pick(self, among, number):
        return among[-1 - number % len(among)]

    @initialize(users=st.lists(places, max_size=2), jobs=st.lists(places, min_size=1, max_size=2))
    def begin(self, users, jobs):
        for place in users:
            self.user_edits(place, "")
        for place in jobs:
            self.run_job(place, "", None)

    @rule(place=places, then=st.sampled_from(["", "stage", "commit", "commit all"]))
    def user_edits(self, place, then):
        self.users_lines.add(self.write("user", place, self.world.repo))
        if then:
            path = "app.txt" if isinstance(place, int) else place
            self.world.git("add", "." if then == "commit all" else path)
        if then.startswith("commit"):
            self.world.git("commit", "-qm", "By the user")
            self.committed |= self.lines_of("HEAD")

    @precondition(lambda self: len(self.live()) < 3)
    @rule(place=places, ending=endings, hideout=hideouts)
    def run_job(self, place, ending, hideout):
        line = f"job-{next(self.numbers)}"
        left = f"{hideout}/{line.replace('-', '_')}"
        leave = (
            f"mkdir -p {hideout}; echo left > {left}; echo 'cat {left}' > {line}.needs"
            if hideout
            else "true"
        )
        command = f"{leave}\n{command_to_write(place, line)}\n{ending}"
        job, _ = self.call(
            "start_job", command, agent="shell", checks=[CHECK], setup="mkdir -p node_modules"
        )
        assert job.review == "pending"
        self.jobs.append(tracked := Tracked(job.id, job.branch, Path(job.worktree), {line}))
        if hideout and "$" not in hideout:
            tracked.ignored[left] = "left\n"

    @rule(number=picks, place=st.none() | places, update=st.booleans(), ending=endings)
    def follow_up(self, number, place, update, ending):
        job, line = self.pick(self.jobs, number), f"job-{next(self.numbers)}"
        command = f"true\n{RESOLVE}\n{command_to_write(place, line) if place else ''}\n{ending}"
        codes = ["INVALID_ARGUMENT"] if job.is_discarded else []
        result, _ = self.call("follow_up_job", job.id, command, update=update, also_refused=codes)
        if result and place:
            job.lines.add(line)

    @precondition(lambda self: self.live())
    @rule(
        number=picks,
        place=places,
        then=st.sampled_from(
            ["", "stage", "commit", "commit all", "detach and commit", "stage and delete"]
        ),
    )
    def person_edits_in_worktree(self, number, place, then):
        job = self.pick(self.live(), number)
        if then == "stage and delete":
            place = f"draft-{next(self.numbers)}.txt"
        line = self.write("person", place, job.worktree)
        if then.startswith("detach"):
            self.world.git("checkout", "-q", "--detach", cwd=job.worktree)
        if then:
            self.world.git("add", "app.txt" if isinstance(place, int) else place, cwd=job.worktree)
        if then == "commit all":
            self.world.git("add", "-A", cwd=job.worktree)
            self.world.git("commit", "-qm", "By a person", cwd=job.worktree)
            self.world.api.review_job(job.id)
        if then.endswith("commit"):
            self.world.git("commit", "-qm", "By a person", cwd=job.worktree)
            self.committed |= self.lines_of(self.world.git("rev-parse", "HEAD", cwd=job.worktree))
        if then == "stage and delete":
            (job.worktree / place).unlink()
            self.only_staged.add((job.worktree, line))
        else:
            job.lines.add(line)

    @precondition(lambda self: self.live())
    @rule(number=picks, folder=st.sampled_from(HIDEOUTS[:3]))
    def person_saves_an_ignored_file(self, number, folder):
        job, name = self.pick(self.live(), number), f"{folder}/notes_{next(self.numbers)}"
        job.ignored[name] = name
        self.world.write({name: job.ignored[name]}, job.worktree)

    @precondition(lambda self: self.live())
    @rule(number=picks, strategy=st.sampled_from(["squash", "merge", "apply"]), keep=st.booleans())
    def merge(self, number, strategy, keep):
        job, world = self.pick(self.live(), number), self.world
        had, main = lines_on_disk(world.repo), world.git("rev-parse", "main")
        committed = self.lines_of("main")
        arguments = {"strategy": strategy, "keep": keep, "allow_incomplete": True}
        result, before = self.call("merge_job", job.id, **arguments)
        if result is None:
            return
        new = job.lines - job.landed
        assert lines_on_disk(world.repo) == had | new
        assert self.lines_of("main") == committed | (set() if strategy == "apply" else new)
        assert world.git("rev-parse", "main" if strategy == "apply" else "main~") == main
        assert job.worktree.exists() == keep
        self.assert_a_clone_passes()
        job.landed |= new
        self.note(result.operation_id, before, new, None if strategy == "apply" else main)

    def assert_a_clone_passes(self):
        with tempfile.TemporaryDirectory() as clone:
            self.world.git("clone", "-q", self.world.repo, clone)
            assert subprocess.run(["sh", "-c", CHECK], cwd=clone).returncode == 0

    @precondition(lambda self: self.live())
    @rule(number=picks)
    def discard(self, number):
        job = self.pick(self.live(), number)
        result, before = self.call("discard_job", job.id)
        assert not job.worktree.exists()
        job.is_discarded = result.job.review == "discarded"
        self.note(result.operation_id, before)

    @rule(older_than=st.sampled_from([None, "1d", "0s"]))
    def prune(self, older_than):
        result, before = self.call("prune_jobs", older_than=older_than)
        reviews = {job.id: job.review for job in result.jobs}
        for job in self.jobs:
            job.is_discarded |= reviews.get(job.id) == "discarded"
        assert older_than == "0s" or "discarded" not in reviews.values()
        self.note(result.operation_id, before)
        collect_garbage(self.world)

    @precondition(lambda self: self.operations)
    @rule(number=st.sampled_from([0, 0, 0, 1, 2]))
    def undo(self, number):
        done, world = self.pick(self.operations, number), self.world
        had = lines_on_disk(world.repo)
        collect_garbage(world)
        result, _ = self.call("undo_operation", done.id)
        if result is None:
            assert done.landed or done.main or len(self.operations) > 1 or self.was_followed_up()
            return
        self.operations.remove(done)
        assert lines_on_disk(world.repo) == had - done.landed
        assert done.main in (None, world.git("rev-parse", "main"))
        for job in self.jobs:
            job.landed -= done.landed
            if state := next((each for each in result.jobs if each.id == job.id), None):
                job.is_discarded = False
                if job.worktree in done.worktrees and state.runs[-1].kind == "first":
                    assert checkout_state(world, job.worktree) == done.worktrees[job.worktree]

    def was_followed_up(self):
        return "follow_up_job" in self.seen

    @invariant()
    def nothing_is_lost(self):
        in_checkout, reachable = (
            lines_on_disk(self.world.repo),
            lines_in(pinned_text(self.world)),
        )
        landed = set().union(*(job.landed for job in self.jobs))
        assert in_checkout == self.users_lines | landed
        for job in self.jobs:
            if job.worktree.exists():
                assert job.lines - job.landed <= lines_on_disk(job.worktree)
            else:
                assert job.lines <= reachable
                head = self.world.job(job.id).head_commit
                assert job.is_discarded or job.lines - job.landed <= self.lines_of(head)
        for worktree, line in self.only_staged:
            if line not in reachable:
                assert line in self.world.git("diff", "--cached", cwd=worktree)

    @invariant()
    def every_ignored_file_can_be_had_back(self):
        """`undo` checks that it returns them, and `nothing_is_lost` looks for all other files."""
        for job in self.jobs:
            roots = [job.worktree, *self.world.state.glob(f"worktrees/_saved/{job.id}/*/files")]
            found = {each for root in roots for each in files_in(root).items()}
            assert job.ignored.items() <= found

    @invariant()
    def no_ref_reaches_what_the_user_has_not_committed(self):
        assert lines_in(reachable_text(self.world)) & self.users_lines <= self.committed

    @invariant()
    def the_repository_is_sound(self):
        assert_sound(self.world)
        assert not re.search("^[<=>]{7}", "".join(files_in(self.world.repo).values()), re.M)

    @invariant()
    def each_job_has_a_way_out(self):
        if IS_LONG or next(self.states) % 8 == 0:
            assert_way_out(self.world, [job.id for job in self.jobs])


def run_machine(make, quick, long):
    """Each size is a number of histories, and of steps in one.

    A quick run is always the same. A long one is new each time, or set by --hypothesis-seed.
    """
    histories, steps = long if IS_LONG else quick
    run_state_machine_as_test(
        make,
        settings=settings(
            max_examples=histories,
            stateful_step_count=steps,
            derandomize=not IS_LONG,
            phases=[Phase.generate],  # each step costs too much for shrinking
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.timeout(4 * 3600 if IS_LONG else 600)
def test_no_history_loses_work(either_world):
    seen = set()
    run_machine(lambda: History(either_world, seen), quick=(3, 15), long=(100, 30))
    print(seen)
