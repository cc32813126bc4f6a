import pytest

from tests.support.jobless import JoblessWorktree


@pytest.fixture
def jobless(world):
    """Unconfined on the system's git, and confined in the pass on the newest."""
    return JoblessWorktree(world, confined=world.confinement != "off")


@pytest.fixture
def plain_jobless(world):
    return JoblessWorktree(world, confined=False)


@pytest.fixture
def confined_jobless(world):
    return JoblessWorktree(world, confined=True)
