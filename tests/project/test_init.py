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


@pytest.mark.parametrize(
    ("declared", "setup", "command"),
    [
        ('[dependency-groups]\ndev = ["pre-commit>=4"]', "uv sync", "uv run pre-commit"),
        (
            '[dependency-groups]\ndev = [{include-group = "a"}]\na = ["pre-commit"]',
            "uv sync",
            "uv run pre-commit",
        ),
        (
            '[dependency-groups]\nlint = ["pre-commit"]',
            "uv sync --group lint",
            "uv run --group lint pre-commit",
        ),
        (
            '[project.optional-dependencies]\nqa = ["pre-commit"]',
            "uv sync --extra qa",
            "uv run --extra qa pre-commit",
        ),
        ("", "uv sync", "uv run --with pre-commit pre-commit"),
    ],
)
def test_a_tool_is_run_from_where_the_project_declares_it(world, declared, setup, command):
    world.write(
        {"pyproject.toml": f'[project]\nname = "p"\n{declared}', ".pre-commit-config.yaml": ""}
    )
    assert "commit it" in world.cli("init").stdout
    written = tomllib.loads(world.read(".sidebranch.toml"))
    assert (written["setup"], written["checks"]) == (
        setup,
        {"pre-commit": f"{command} run --all-files"},
    )
    assert "uv.lock" in written["setup_inputs"]


@pytest.mark.parametrize("ignored", [".claude/settings.local.json", ".claude/"])
def test_the_agents_own_local_files_reach_a_job(world, ignored):
    files = [".claude/settings.local.json", ".env", "CLAUDE.local.md", "sub/CLAUDE.local.md"]
    world.commit({".gitignore": f".env\nCLAUDE.local.md\n{ignored}\n", "sub/a": ""})
    world.write(dict.fromkeys([*files, ".claude/.credentials.json"], "x"))
    world.git("config", "core.excludesFile", world.root / "exclude")
    world.write({"exclude": ".credentials.json\n"}, world.root)
    world.cli("init")
    assert world.run("git ls-files --others --ignored --exclude-standard").summary.split() == files


@pytest.mark.parametrize(("prepare", "has_inputs"), [("husky", True), ("tsc", False)])
def test_no_inputs_are_proposed_for_an_install_that_builds(world, prepare, has_inputs):
    world.write({"package.json": f'{{"scripts": {{"prepare": "{prepare}"}}}}'})
    world.cli("init")
    assert ("setup_inputs" in tomllib.loads(world.read(".sidebranch.toml"))) == has_inputs
