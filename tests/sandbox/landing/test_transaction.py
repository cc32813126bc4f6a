"""Moving a branch with its checkout, with a person who acts just before a step."""

import os

import pytest

from sandbox.git.repository import find_checkout
from sandbox.landing.checkout_update import TreeChange, plan_update
from sandbox.landing.transaction import ConcurrentChange, LandingTransaction, RefMove
from tests.support.meddling import before


class Planned:
    """A landing on main that changes app.txt and adds new.txt."""

    def __init__(self, world):
        old = world.git("rev-parse", "main")
        self.move = RefMove(old, world.commit({"app.txt": "job\n", "new.txt": "job\n"}))
        world.git("reset", "-q", "--hard", old)
        checkout = find_checkout(world.repo)
        self.repository = checkout.repository
        step = TreeChange(*self.repository.trees(*self.move))
        self.update = plan_update(checkout, step, step)
        self.landing = LandingTransaction.on("test", "main", checkout)

    def carry_out(self):
        self.landing.carry_out(self.repository, self.move, self.update, "test")

    def lose_the_race(self):
        with pytest.raises(ConcurrentChange):
            self.carry_out()
        self.landing.roll_back()
        self.landing.finish()
        assert self.repository.resolve("main") == self.move.old


@pytest.fixture
def planned(world):
    return Planned(world)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("add mine", "## main\nA  mine"),
        ("symbolic-ref HEAD refs/heads/side", "## side\n?? mine"),
        ("bisect start", "## main\n?? mine"),
    ],
    ids=["stages", "switches", "bisects"],
)
def test_a_git_command_just_before_the_lock_stops_a_landing(
    world, planned, monkeypatch, command, status
):
    world.git("branch", "side")
    world.write({"mine": "staged\n"})
    before(monkeypatch, LandingTransaction, "lock_index", lambda: world.git(*command.split()))
    planned.lose_the_race()
    assert world.git("status", "--porcelain", "-b") == status


def test_an_index_that_changed_since_the_plan_is_a_race_and_no_failure(world, planned):
    world.write({"app.txt": "mine\n"})
    world.git("add", "app.txt")
    planned.lose_the_race()
    assert world.git("show", ":app.txt") == "mine"


@pytest.mark.quick
@pytest.mark.parametrize("name", ["app.txt", "new.txt"])
def test_a_file_saved_as_the_old_ones_leave_is_kept(world, planned, monkeypatch, name):
    def is_leaving(source, _):
        return source == world.repo / "app.txt"

    before(monkeypatch, os, "rename", lambda: world.write({name: "mine\n"}), is_leaving)
    planned.lose_the_race()
    assert world.read(name) == "mine\n"
    assert world.git("status", "--porcelain") in (" M app.txt", "?? new.txt")


def test_a_file_deleted_since_the_plan_is_a_race_and_no_failure(world, planned):
    (world.repo / "app.txt").unlink()
    planned.lose_the_race()
    assert world.git("status", "--porcelain") == " D app.txt"


def test_a_landing_whose_target_has_gone_on_knows_from_which_side(world, planned):
    move, has_landed = planned.move, planned.landing.has_landed
    for start in move:
        world.git("reset", "-q", "--hard", start)
        world.commit({"later": ""})
        assert has_landed(planned.repository, move) == (start == move.new)
        assert has_landed(planned.repository, RefMove(move.new, move.old)) == (start == move.old)


def test_a_change_of_files_alone_knows_that_it_has_landed(planned):
    planned.landing.carry_out(planned.repository, None, planned.update, "test")
    assert planned.landing.has_landed(planned.repository, None)


def test_the_locks_of_another_git_are_left(world, planned, monkeypatch):
    monkeypatch.setattr("sandbox.landing.transaction._DYING_SECONDS", 0)
    locks = dict.fromkeys((".git/index.lock", ".git/refs/heads/main.lock"), "theirs\n")
    if (world.repo / ".git/reftable").exists():
        del locks[".git/refs/heads/main.lock"]
    world.write(locks)
    assert not planned.landing.has_landed(planned.repository, planned.move)
    planned.landing.finish()
    assert {name: world.read(name) for name in locks} == locks
