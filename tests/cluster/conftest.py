import pytest

from tests.support.cluster import Cluster, temporal_server
from tests.support.tools import require


@pytest.fixture(scope="module")
def temporal(tmp_path_factory):
    with temporal_server(tmp_path_factory.mktemp("temporal"), require("temporal")) as address:
        yield address


@pytest.fixture
def cluster(temporal, world, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal)
    cluster = Cluster(world)
    yield cluster
    cluster.close()
