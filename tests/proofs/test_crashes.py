"""SIGKILL between every two steps of each verb."""

from functools import partial

import pytest

from tests.proofs import scenes
from tests.proofs.faults import faults_in

SCENES = [
    "start",
    "settle",
    "settle_empty",
    "follow_up",
    "merge",
    "apply",
    "discard",
    "prune",
    "undo_merge",
    "undo_apply",
    "undo_discard",
]

pytestmark = pytest.mark.timeout(1800)


@pytest.mark.parametrize("scene", SCENES)
def test_the_next_command_finishes_or_rolls_back(world, tmp_path, scene):
    getattr(scenes, scene)(world, partial(faults_in, world, tmp_path), 1)
