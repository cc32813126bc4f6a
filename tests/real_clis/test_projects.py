"""Real projects go through setup, a failing check, the agent's fix and a merge, confined."""

import json
import subprocess

from tests.support.mcp import connect
from tests.support.real_clis import changed_files, completed, log, run
from tests.support.world import wait_until

# uv has this backend built in, so the install needs no network.
PYPROJECT = """\
[project]
name = "calc"
version = "1"

[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
"""
PYTHON_TEST = """\
import unittest

import calc


class Test(unittest.TestCase):
    def test_double(self):
        self.assertEqual(calc.double(4), 8, "{hint}")
"""
NODE_TEST = """\
const assert = require("node:assert");
require("node:test")("double", () => assert.equal(require("./calc")(4), 8, "{hint}"));
"""


def hint(command):
    """The model learns its fix from the failing check's output, as a real one would."""
    return f"\\nHINT RUN: {command}\\nHINT SAY: Fixed.\\n"


def fail_fix_and_merge(world, agent, first_try, source):
    assert world.cli("trust", "--yes").returncode == 0
    with connect(world) as client:
        job = completed(client, run(client, agent, f"RUN: {first_try}", fix_attempts=1))
        assert [each["kind"] for each in job["runs"]] == ["first", "fix"], log(client, job)
        assert (job["summary"], job["checks_passed"]) == ("Fixed.", True), job["checks"]
        assert changed_files(client, job) == [source]
        client.ok("merge_job", job_id=job["id"])
    assert world.git("status", "--porcelain") == ""
    world.api.prune_jobs()  # the pool's checkouts stay until then
    wait_until(lambda: not world.processes(), "background work to end")
    world.assert_nothing_left()


def test_a_python_project_with_an_editable_install(confined_world, monkeypatch):
    world, source = confined_world, "src/calc/__init__.py"
    setup = "uv venv -q && uv pip install -q --offline -e ."
    world.commit(
        {
            "pyproject.toml": PYPROJECT,
            source: "",
            "test_calc.py": PYTHON_TEST.format(hint=hint(f"sed -i s/3/2.0/ {source}")),
            ".gitignore": ".venv/\n__pycache__/\n",
            ".sidebranch.toml": f'setup = "{setup}"\n[checks]\nt = ".venv/bin/python -m unittest"',
        }
    )
    # The caller works in a virtualenv that has the main checkout installed.
    subprocess.run(setup, shell=True, cwd=world.repo, check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(world.repo / ".venv"))
    monkeypatch.setenv("PATH", str(world.repo / ".venv/bin"), prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(world.repo / "src"))

    fail_fix_and_merge(world, "claude", f"echo 'def double(n): return 3 * n' > {source}", source)

    subprocess.run([world.repo / ".venv/bin/python", "-m", "unittest"], cwd=world.repo, check=True)


def test_an_npm_project(confined_world):
    world = confined_world
    world.write(
        {
            "package/package.json": json.dumps({"name": "times", "version": "1.0.0"}),
            "package/index.js": "module.exports = (a, b) => a * b;\n",
        },
        world.root,
    )
    subprocess.run(["npm", "pack", world.root / "package"], cwd=world.repo, check=True)
    package = {"scripts": {"test": "node test.js"}, "dependencies": {"times": "./times-1.0.0.tgz"}}
    world.commit(
        {
            "times-1.0.0.tgz": (world.repo / "times-1.0.0.tgz").read_bytes(),
            "package.json": json.dumps(package),
            "test.js": NODE_TEST.format(hint=hint("sed -i s/3/2/ calc.js")),
            ".gitignore": "node_modules/\n",
            ".sidebranch.toml": 'setup = "npm install --offline"\n[checks]\ntests = "npm test"',
        }
    )
    first_try = "echo 'module.exports = n => require(\"times\")(3, n);' > calc.js"

    fail_fix_and_merge(world, "codex", first_try, "calc.js")

    assert "(2, n)" in world.read("calc.js")
