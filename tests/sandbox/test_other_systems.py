"""What differs on macOS, WSL and NFS, as far as Linux can show it."""

import fcntl
import os
import subprocess
import sys
import threading

import psutil
import pytest

from orchestrator.jobs.home import Home, default_home
from orchestrator.jobs.settings import load_settings
from orchestrator.tasks.waiting import Watcher
from sandbox.git.repository import find_checkout
from sandbox.system.locks import locked
from sandbox.system.paths import sync
from sandbox.worktree.scan import GitStatus, add_case_renames, stage
from sandbox.worktree.scratch_index import scratch_index
from tests.support.world import wait_until

LIBRARY = "Library/Application Support/sidebranch"


def test_the_documented_folders_hold_on_a_mac_and_so_do_the_earlier_ones(empty_world, monkeypatch):
    home = empty_world.home
    monkeypatch.delenv("SIDEBRANCH_CONFIG")
    empty_world.write({f"{LIBRARY}/config.toml": "max_running = 2"}, home)
    assert (load_settings().max_running, default_home()) == (2, home / ".local/state/sidebranch")
    files = {".config/sidebranch/config.toml": "max_running = 3", f"{LIBRARY}/sidebranch.db": ""}
    empty_world.write(files, home)
    assert (load_settings().max_running, default_home()) == (3, home / LIBRARY)


def test_an_exclusive_lock_is_on_a_file_that_is_open_for_writing(tmp_path):
    with locked(tmp_path / "lock"):
        [file] = [each for each in psutil.Process().open_files() if each.path.endswith("/lock")]
    assert file.mode == "r+"


def test_the_drive_is_flushed_where_fsync_leaves_that_out(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    (tmp_path / "a").touch(), (tmp_path / "b").touch()
    sync([tmp_path / "a", tmp_path / "b"])
    assert asked == [51]


def test_two_changes_in_one_second_both_wake_a_waiter_under_wsl(tmp_path, monkeypatch):
    monkeypatch.setenv("WATCHFILES_FORCE_POLLING", "1")
    home, woken, is_watching = Home(tmp_path), threading.Event(), threading.Event()
    home.signal_change()
    signal = tmp_path / "signals/changed"
    os.utime(signal, (100.1, 100.1))
    with Watcher(home, is_watching.set).subscribe(woken.set):
        assert is_watching.wait(20)
        woken.clear()
        os.utime(signal, (100.2, 100.2))
        assert woken.wait(20)


def test_an_orphan_whose_variables_are_hidden_ends_with_its_command(tmp_path):
    def orphan(cwd, env):
        script = "setsid sleep 99 > /dev/null 2>&1 & echo $!"
        output = subprocess.check_output(["/bin/sh", "-c", env + script], cwd=cwd)
        process = psutil.Process(int(output))
        wait_until(lambda: process.name() == "sleep")
        return process

    (own := tmp_path / "own").mkdir()
    script = (
        "import sys, pathlib; from sandbox.system.command import Leftovers\n"
        f"leftovers = Leftovers(pathlib.Path({str(own)!r})); print(flush=True); input()\n"
        "leftovers.end()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as runner:
        runner.stdout.readline()
        ours, *others = orphan(own, "env -i "), orphan(own, ""), orphan(tmp_path, "env -i ")
        try:
            if ours.ppid() != 1:
                pytest.skip("a process above the tests adopts orphans")
            runner.communicate(b"\n")
            wait_until(lambda: not ours.is_running() or ours.status() == "zombie", "its end", 10)
            assert [each.status() for each in others] == ["sleeping"] * 2
        finally:
            subprocess.run(["kill", *(str(each.pid) for each in (ours, *others))], check=False)


@pytest.mark.parametrize(
    ("tracked", "on_disk"),
    [
        (["button.txt", "same.txt"], ["Button.txt", "same.txt"]),
        (["src/a/one", "src/two"], ["Src/a/One", "Src/two"]),
        (["\u00e4.txt"], ["\u00c4.txt"]),
    ],
)
def test_a_rename_that_changes_only_case_is_seen(world, tracked, on_disk):
    assert files_after_scan(world, tracked, on_disk) == {"README.md", "app.txt", *on_disk}


def test_names_that_only_the_index_tells_apart_are_no_rename(world):
    tracked = ["Docs/a", "docs/b", "X", "x"]
    assert files_after_scan(world, tracked, ["Docs/a", "Docs/b", "X"]) >= set(tracked)


def files_after_scan(world, tracked, on_disk):
    """On a disk that ignores case, `.GIT` is found, and git's status is empty."""
    world.commit(dict.fromkeys(tracked, "text"))
    for name in {path.split("/")[0] for path in tracked}:
        (world.repo / name).rename(world.root / name)
    world.write(dict.fromkeys([*on_disk, ".GIT"], "text"))
    with scratch_index(find_checkout(world.repo), None) as scratch:
        add_case_renames(scratch, status := GitStatus())
        stage(scratch, status, status.untracked)
        return set(scratch.git.fields("ls-files", "-z"))
