"""Installed as a user would install it, away from the checkout, the demo runs."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.tools import ROOT

# Taken before a world replaces them: they say where packages come from.
INSTALLER_ENV = dict(os.environ)


def run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, encoding="utf-8", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def uv(*args):
    return run(sys.executable, "-m", "uv", *args, env=INSTALLER_ENV)


@pytest.fixture
def clone(empty_world):
    """A repository of the files that git would commit here, uncommitted edits included."""
    clone = empty_world.root / "clone"
    listed = run(
        "git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard", env=INSTALLER_ENV
    )
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    for step in (["init", "-q", "--object-format=sha1"], ["add", "."], ["commit", "-qm", "All"]):
        empty_world.git(*step, cwd=clone)
    return clone


def install_and_run_demo(world, clone, requirement):
    venv = world.root / "venv"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "--constraints", clone / "constraints.txt", requirement)
    shutil.rmtree(clone)

    where = "import orchestrator; print(orchestrator.__file__)"
    assert run(venv / "bin/python", "-c", where, cwd=world.home).startswith(str(venv))
    assert "merge_job" in run(venv / "bin/sidebranch", "demo", cwd=world.home)


def test_from_a_wheel(empty_world, clone):
    uv("build", "--python", sys.executable, "--out-dir", empty_world.root, clone)
    [wheel] = empty_world.root.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packaged = set(archive.namelist())
    # Templates, styles and policies too: the demo would not miss those.
    assert (
        set(empty_world.git("ls-files", "orchestrator", "sandbox", cwd=clone).split()) <= packaged
    )

    install_and_run_demo(empty_world, clone, wheel)


def test_from_a_git_url(empty_world, clone):
    install_and_run_demo(empty_world, clone, f"git+{clone.as_uri()}")
