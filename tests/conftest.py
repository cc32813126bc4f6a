"""Every test gets a HOME of its own, and an environment with no agent CLI or key in it."""

import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from sandbox.confinement import landlock
from tests.support import fork_client, forks
from tests.support.tools import IS_LONG, require
from tests.support.world import World

AGENT_CLIS = {
    *("codex", "claude", "gemini", "agy", "opencode", "copilot", "qwen", "kimi"),
    *("gh", "glab"),
}
CONFINED = os.environ.get("SIDEBRANCH_TEST_CONFINED")
KEPT_VARIABLES = ("CI", "TMPDIR", "PYTEST_", "SIDEBRANCH_TEST_", "COVERAGE_")


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage walks all that was imported


@pytest.fixture(scope="session")
def path_without_agents(tmp_path_factory):
    """PATH, with each folder that holds an agent CLI replaced by links to its other programs."""
    folders = []
    for folder in map(Path, dict.fromkeys(os.environ["PATH"].split(os.pathsep))):
        if any((folder / name).exists() for name in AGENT_CLIS):
            links = tmp_path_factory.mktemp("bin")
            for program in folder.iterdir():
                if program.name not in AGENT_CLIS:
                    (links / program.name).symlink_to(program)
            folder = links
        folders.append(str(folder))
    return os.pathsep.join(folders)


@pytest.fixture(scope="session")
def fork_server():
    forks.replace_spawn_detached()
    with forks.fork_server() as folder:
        yield folder


@pytest.fixture
def empty_world(request, monkeypatch, path_without_agents):
    """A world with no repository yet. `real_cli` tests keep the harness's environment."""
    world = World(Path(tempfile.mkdtemp(prefix="world-")).resolve())
    world.home.mkdir()
    if request.node.get_closest_marker("real_cli"):
        for name in (".codex", ".claude", ".gemini"):
            shutil.copytree(Path.home() / name, world.home / name)
        shutil.copy(Path.home() / ".claude.json", world.home)
    else:
        for name in [name for name in os.environ if not name.startswith(KEPT_VARIABLES)]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PATH", path_without_agents)
    for name, value in world.variables().items():
        monkeypatch.setenv(name, value)
    if sys.platform == "linux" and not (IS_LONG or request.node.get_closest_marker("cold")):
        monkeypatch.setenv(fork_client.FOLDER, request.getfixturevalue("fork_server"))
    world.furnish()
    yield world
    world.clear_away()


@pytest.fixture
def world(empty_world, monkeypatch):
    """A world whose jobs run unconfined, unless SIDEBRANCH_TEST_CONFINED is set."""
    empty_world.make_repo()
    if CONFINED == "landlock":
        _use_landlock(empty_world, monkeypatch)
    return _confine(empty_world, bool(CONFINED))


@pytest.fixture(params=["bubblewrap", "landlock"])
def back_end(request, empty_world, monkeypatch):
    """Runs the test twice: what is confined is so under each back end."""
    require("bwrap")
    if request.param == "landlock":
        _use_landlock(empty_world, monkeypatch)
    return request.param


@pytest.fixture
def landlock_world(confined_world, monkeypatch):
    _use_landlock(confined_world, monkeypatch)
    return confined_world


def _use_landlock(world, monkeypatch):
    """As where user namespaces are forbidden."""
    require("bwrap")  # before the stand-in can be taken for it
    if fault := landlock.probe():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(fault)
    bwrap = world.root / "no-namespaces/bwrap"
    world.write({bwrap: "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n"})
    bwrap.chmod(0o755)
    monkeypatch.setenv("PATH", str(bwrap.parent), prepend=os.pathsep)


@pytest.fixture
def confined_world(world):
    return _confine(world, True)


@pytest.fixture
def unconfined_world(world):
    return _confine(world, False)


def _confine(world, is_confined):
    if is_confined:
        require("bwrap")
    world.confinement = "required" if is_confined else "off"
    world.configure()
    return world


@pytest.fixture(params=["confined"] if CONFINED else ["unconfined", "confined"])
def either_world(request):
    """Runs the test twice. It is for one that touches a policy or the private git folder."""
    return request.getfixturevalue(f"{request.param}_world")


@pytest.fixture
def edit_line():
    """Replace one numbered line of app.txt."""

    def edit(world, number, text, cwd=None):
        lines = world.read("app.txt", cwd).splitlines()
        lines[number - 1] = text
        world.write({"app.txt": "\n".join(lines) + "\n"}, cwd)

    return edit
