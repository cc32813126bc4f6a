"""SIGKILL, and a full disk, between every two steps of each method."""

import os
import subprocess
import sys
from functools import partial

import pytest

from tests.proofs import scenes
from tests.proofs.faults import faults_in
from tests.support.tools import ROOT, require

# These write their intent to the operation log, and must be whole or nothing after any step.
JOURNALLED = [scenes.merge, scenes.discard, scenes.prune, scenes.undo_merge, scenes.undo_discard]
# Most steps of these are a merge's or an undo's.
VARIANTS = [scenes.apply, scenes.queue, scenes.undo_apply, scenes.undo_queue]
RUNS = [scenes.start, scenes.settle, scenes.settle_empty, scenes.follow_up, scenes.take_spare]
SMALL_DISK_BYTES = 16 << 20
each_scene = pytest.mark.parametrize("scene", [*JOURNALLED, *VARIANTS, *RUNS])
pytestmark = pytest.mark.timeout(1800)


@each_scene
def test_after_a_kill_the_next_command_finishes_or_rolls_back(world, tmp_path, scene):
    scene(world, partial(faults_in, world, tmp_path), every=1 if scene in JOURNALLED else 14)


@each_scene
def test_the_same_confined(confined_world, tmp_path, scene):
    scene(confined_world, partial(faults_in, confined_world, tmp_path), every=80)


@each_scene
def test_after_a_full_disk_too(tmp_path, scene):
    """Only a namespace of its own can have a small disk, so the scene runs in a pytest there."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mounts = ["--dev-bind", "/", "/", "--size", str(SMALL_DISK_BYTES), "--tmpfs", disk]
    test = f"tests/proofs/on_small_disk.py::test_scene[{scene.__name__}]"
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'notes'}"]
    result = subprocess.run(
        [require("bwrap"), *mounts, sys.executable, "-m", "pytest", *options, "-s", test],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(disk)},
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-3000:]
