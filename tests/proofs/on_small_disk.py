"""Run by `test_crashes`, with TMPDIR on a small disk. That holds all: repository, state, HOME."""

import shutil
import tempfile
from functools import partial

import pytest

from tests.proofs.faults import faults_in
from tests.proofs.test_crashes import SMALL_DISK_BYTES, each_scene


@each_scene
@pytest.mark.cold  # a fork server's notes would be on the full disk
@pytest.mark.timeout(1800)
def test_scene(world, tmp_path, scene):
    disk = tempfile.gettempdir()
    assert shutil.disk_usage(disk).total == SMALL_DISK_BYTES, "this would fill a real disk"
    scene(world, partial(faults_in, world, tmp_path, f"{disk}/ballast"), every=40)
