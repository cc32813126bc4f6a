"""Which files are put back for the run of the old tests."""

import json
import tomllib

import pytest

from orchestrator.checks.harness import Harness
from sandbox.git.hunks import list_hunks, without_hunk
from sandbox.git.patterns import matching
from sandbox.git.repository import Repository
from sandbox.git.three_way import read_file

pytestmark = pytest.mark.quick

PACKAGE = {"name": "p", "scripts": {"test": "node tools/all.js", "start": "node server.js"}}
RUST = "fn half() {}\n\n#[cfg(test)]\nmod tests {\n    t!(one);\n    t!(two);\n}\n"
BASE = {
    **dict.fromkeys(["calc.py", "server.js", "value.txt", "settings.json", "README.md"], "1"),
    **dict.fromkeys(["tests/test_calc.py", "lib.sh", "ci/unit.sh", "tools/all.js"], "1"),
    "src/lib.rs": RUST,
    "check.sh": ". ./lib.sh; sh ci/unit.sh",
    "scripts/release.sh": "1",
    "package.json": json.dumps(PACKAGE, indent=2) + "\n",
    "pyproject.toml": '[project]\ndependencies = []\n\n[tool.ruff]\nselect = ["E"]\n',
    "Cargo.toml": '[package]\nname = "p"\n',
    "pom.xml": "<project>\n</project>\n",
}
CHECKS = ["sh check.sh", "npm test && biome ci", "python -m pytest", "grep -q 1 value.txt", "nox"]


def change(world, files, checks=CHECKS):
    repository = Repository(world.repo / ".git")
    return repository, Harness(repository, world.commit(BASE), world.commit(files), checks)


def test_all_that_steers_the_checks_is_put_back(world):
    paths = [
        *("tests/test_calc.py", "tests/data/new.json", "conftest.py", "new/conftest.py"),
        *("check.sh", "ci/unit.sh", "tools/all.js", "pytest.py", "sitecustomize.py", "noxfile.py"),
        *("pytest.ini", "vitest.config.mjs", ".npmrc", ".cargo/config.toml", "GNUmakefile"),
        *("biome.json", "tsconfig.json", "src/__snapshots__/a.snap", "node_modules/.bin/vitest"),
        *("src/.eslintrc.json", "expected.txt", "build.rs"),
    ]
    assert change(world, dict.fromkeys(paths, "2"))[1].restored == sorted(paths)


def test_the_product_and_new_tests_call_for_no_run(world):
    paths = [
        *("calc.py", "server.js", "value.txt", "settings.json", "README.md", "lib.sh", "grep.py"),
        *("scripts/release.sh", ".github/workflows/ci.yml", "tests/test_new.py", "src/a.test.ts"),
        *("uv.lock", "package-lock.json", "new/package.json", "new/tsconfig.json", "src/new.rs"),
    ]
    files = dict.fromkeys(paths, "{}") | {
        "src/lib.rs": RUST.replace("half", "whole"),
        "package.json": json.dumps({"dependencies": {"left": "1"}, **PACKAGE, "version": "2"}),
        "pyproject.toml": BASE["pyproject.toml"].replace("[]", '["a"]') + "[tool.uv]\nb = 1\n",
        "Cargo.toml": BASE["Cargo.toml"] + '[dependencies]\na = "1"\n[features]\nb = []\n',
        "pom.xml": "<project><dependencies/></project>",
    }
    assert change(world, files)[1].restored == []


def test_a_mixed_file_keeps_its_product_and_gets_its_old_tests(world):
    package = {**PACKAGE, "scripts": {"test": "true"}, "dependencies": {"a": "1"}}
    files = {
        "src/lib.rs": RUST.replace("half", "whole").replace("    t!(two);\n", ""),
        "package.json": json.dumps({**package, "jest": {"bail": 1}}),
        "pyproject.toml": 'tool.pytest.ini_options.addopts = "-x"\n[project]\ndependencies = ["a"]',
        "Cargo.toml": '[package]\nname = "q"\nautotests = false\n[lib]\ntest = false\npath = "l"\n',
        "pom.xml": "<project><dependencies/><build>skip</build></project>",
    }
    repository, harness = change(world, files)
    tree = harness.old_tests_on_new_code()
    found = {path: read_file(repository, tree, path) for path in harness.restored}
    assert found["src/lib.rs"] == RUST.replace("half", "whole")
    assert json.loads(found["package.json"]) == {**PACKAGE, "dependencies": {"a": "1"}}
    assert tomllib.loads(found["pyproject.toml"]) == {
        "project": {"dependencies": ["a"]},
        "tool": {"ruff": {"select": ["E"]}},
    }
    assert tomllib.loads(found["Cargo.toml"]) == {"package": {"name": "q"}, "lib": {"path": "l"}}
    assert found["pom.xml"] == "<project><dependencies/></project>"
    without = read_file(repository, harness.new_tests_on_old_code(), "src/lib.rs")
    assert without == RUST.replace("    t!(two);\n", "")


def test_a_new_file_that_a_check_names_stays(world):
    files = {"new.sh": "1", "tests/test_new.py": "1", "tests/test_calc.py": "2"}
    _, harness = change(world, files, ["sh new.sh", "pytest tests/test_new.py"])
    assert harness.restored == ["tests/test_calc.py"]


def test_each_hunk_can_be_taken_back_alone(world):
    old = world.commit({"f": "a\r\nb\x0c\nc\nd\ne", "gone": "x\n"})
    world.git("rm", "-q", "gone")
    new = world.commit({"f": "new\na\r\nc\nd\nE\nF", "added": "1\n2\n"})
    repository = Repository(world.repo / ".git")
    found = {
        (path, each.start, each.end): read_file(
            repository, without_hunk(repository, old, new, each), path
        )
        for path in ("f", "gone", "added")
        for each in list_hunks(repository, old, new, path)
    }
    assert found == {
        ("f", 1, 1): "a\r\nc\nd\nE\nF",
        ("f", 2, 2): "new\na\r\nb\x0c\nc\nd\nE\nF",
        ("f", 5, 6): "new\na\r\nc\nd\ne",
        ("gone", 1, 1): "x\n",
        ("added", 1, 2): None,
    }


def test_patterns_are_gitignores_and_only_those_given(world):
    world.write({".config/git/ignore": "*.log\n"}, world.home)
    paths = ["src/a", "src/gen/b", "x/src/c", "a.log", "d.md", "x/d.md", ":(top)e"]
    assert matching(paths, ["./src/", "!src/gen/", "*.md"]) == ["src/a", "d.md", "x/d.md"]
