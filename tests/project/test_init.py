import tomllib

import pytest

from orchestrator.project.init import initialize
from sandbox.git.repository import find_checkout
from tests.cli.support import as_json
from tests.support.world import refused

pytestmark = pytest.mark.quick

NPM_DEFAULT = '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}'


@pytest.mark.parametrize(
    ("files", "setup", "checks"),
    [
        ({}, None, {}),
        (
            {"uv.lock": "", "pyproject.toml": "[tool.ruff]\n[tool.mypy]", "tests/test_a.py": ""},
            "uv sync",
            {"tests": "uv run pytest -q", "lint": "uv run ruff check", "types": "uv run mypy ."},
        ),
        ({"pyproject.toml": "[tool.poetry]"}, None, {}),
        ({"package.json": NPM_DEFAULT, "package-lock.json": ""}, "npm ci", {}),
        ({"package.json": "not json"}, "npm install", {}),
        (
            {"package.json": '{"scripts": {"test": "x", "lint": "y"}}', "pnpm-lock.yaml": ""},
            "pnpm install --frozen-lockfile",
            {"tests": "pnpm test", "lint": "pnpm run lint"},
        ),
        (
            {"Cargo.toml": "", "go.mod": ""},
            "cargo fetch && go mod download",
            {"cargo-tests": "cargo test", "go-tests": "go test ./...", "vet": "go vet ./..."},
        ),
        ({".pre-commit-config.yaml": ""}, None, {"pre-commit": "pre-commit run --all-files"}),
    ],
)
def test_proposes_from_what_the_repository_has(world, files, setup, checks):
    world.write(files)
    initialize(find_checkout(world.repo), dry_run=False)
    written = tomllib.loads(world.read(".sidebranch.toml"))
    assert (written.get("setup"), written["checks"]) == (setup, checks)


def test_local_settings_reach_a_job_but_productions_do_not(world):
    world.commit({".gitignore": ".env*\nnode_modules/\n", "[app]/main.js": ""})
    world.write(dict.fromkeys((".env", "[app]/.env.local", ".env.production"), "A=1"))
    world.write({"node_modules/x/.env": ""})
    assert world.cli("init", cwd=world.repo / "[app]").returncode == 0
    assert world.run("find . -name '.env*' | sort").summary.split() == [
        "./.env",
        "./[app]/.env.local",
    ]


def test_overwrites_nothing_and_trusts_nothing(world):
    world.write({"go.mod": ""})
    assert "go test" in world.cli("init", "--dry-run").stdout
    assert not (world.repo / ".sidebranch.toml").exists()
    world.cli("init")
    with refused("CONFIG_NOT_TRUSTED"):
        world.start("true")
    world.write({".sidebranch.toml": "# mine"})
    assert [file["written"] for file in as_json(world, "init")["files"]] == [False]
    assert world.read(".sidebranch.toml") == "# mine"
