import pytest

from tests.support.jobless import JoblessWorktree


@pytest.fixture(params=[False, True], ids=["unconfined", "confined"])
def jobless(request, world):
    return JoblessWorktree(world, request.param)


@pytest.fixture
def plain_jobless(world):
    return JoblessWorktree(world, confined=False)


@pytest.fixture
def confined_jobless(world):
    return JoblessWorktree(world, confined=True)
