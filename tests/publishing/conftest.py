import pytest


@pytest.fixture
def origin(world):
    path = world.root / "origin.git"
    world.git("init", "-q", "--bare", path)
    world.git("remote", "add", "origin", "../origin.git")
    world.git("push", "-q", "-u", "origin", "main")
    return path
