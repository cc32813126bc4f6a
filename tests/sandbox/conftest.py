import pytest

from tests.support.site import Site


@pytest.fixture(params=[False, True], ids=["unconfined", "confined"])
def site(request, world):
    return Site(world, request.param)


@pytest.fixture
def plain_site(world):
    return Site(world, confined=False)


@pytest.fixture
def confined_site(world):
    return Site(world, confined=True)
