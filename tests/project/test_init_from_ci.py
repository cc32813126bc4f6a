import tomllib

import pytest

from orchestrator.project.ci_commands import read_ci
from orchestrator.project.init import initialize
from sandbox.git.repository import find_checkout

pytestmark = pytest.mark.quick

WORKFLOW = ".github/workflows/ci.yml"


def workflow(*steps, on="pull_request", job="", others=""):
    listed = ", ".join(each if each[0] == "{" else f"{{run: {each!r}}}" for each in steps)
    return f"on: {on}\njobs:\n  a: {{{job and job + ', '}steps: [{listed}]}}\n  {others}\n"


def checks_in(folder, text, name=WORKFLOW):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text, encoding="utf-8")
    return [each.text for each in read_ci(folder).checks]


def test_only_what_every_pull_request_runs_without_a_credential_is_read(tmp_path):
    def step(fields):
        return workflow(f"{{run: make test, {fields}}}")

    for text in [
        workflow("make test", on="[push, release]"),
        workflow("make test", on="{pull_request: {types: [opened, synchronize]}}"),
        workflow("make test", job="permissions: {checks: write, contents: read}"),
        workflow("make test", "{uses: codecov, with: {token: '${{ secrets.A }}'}}", "make lint"),
        workflow("{uses: protoc, with: {token: '${{ secrets.GITHUB_TOKEN }}'}}", "make test"),
        step("if: \"${{ github.event_name == 'push' || github.event_name == 'pull_request' }}\""),
        step("if: \"runner.os == 'Linux' && !cancelled()\""),
    ]:
        assert checks_in(tmp_path, text) == ["make test"], text
    for text in [
        workflow("make test", on="release"),
        workflow("make test", on="pull_request_target"),
        workflow("make test", on="{push: {tags: [v*]}}"),
        workflow("make test", on="{push: {branches: [main]}}"),
        workflow("make test", on="{pull_request: {types: [closed]}}"),
        workflow("make test", job="environment: production"),
        workflow("make test", job="permissions: {id-token: write}"),
        workflow("make test", job="permissions: write-all"),
        workflow("make test", job="runs-on: [self-hosted]"),
        workflow("make test", job="services: {db: {image: postgres}}"),
        workflow("make test", job="env: {TOKEN: '${{ secrets.NPM }}'}"),
        workflow("make test", job="needs: b", others="b: {if: \"github.ref == 'main'\"}"),
        workflow("make test", job="needs: a"),
        workflow("{uses: login, with: {password: \"${{ secrets['A'] }}\"}}", "make test"),
        workflow("{uses: actions/checkout@v4, with: {repository: a/b}}", "make test"),
        step("if: \"startsWith(github.ref, 'refs/tags/')\""),
        step("if: \"github.event_name != 'pull_request'\""),
        step('if: "inputs.release && (false || always() || false)"'),
        step("env: {GH_TOKEN: '${{ github.token }}'}"),
        step("continue-on-error: true"),
        step("shell: pwsh"),
        step("working-directory: ../other"),
        *("", "[", "- a", "on: push\njobs: [1]", "on: push\njobs: {a: {steps: [[]]}}", "\0"),
    ]:
        assert checks_in(tmp_path, text) == [], text


def test_a_command_is_taken_only_if_it_is_known_to_be_a_check(tmp_path):
    for command in [
        *("npm run test:unit", "pnpm -r lint", "yarn tsc --noEmit", "make -j4 lint test"),
        *("uv run --group dev tox run -e typing", "python -m pytest -k deploy", "./ci.sh"),
        *("cargo test --release", "mvn -B package --file pom.xml", "bundle exec rake test"),
    ]:
        assert checks_in(tmp_path, workflow(command)) == [command]
    for command in [
        *("npm publish", "npx semantic-release", "./ship.sh", "make test deploy", "make install"),
        *("npm run build-and-ship", "npm run build -- --publish always", "make test PUSH=1"),
        *("npm test && npm publish", "pytest; twine upload", "pytest $(./ship.sh)", "tox"),
        *("mvn verify deploy", "cargo publish --dry-run", "pip install pytest", "npm i -g jest"),
        *(
            "uv run --with pytest twine upload",
            "cmake --build . --target install",
            "pytest || true",
        ),
        *("tox -e ${{ matrix.env }}", "npx " + "-p npx " * 100),
    ]:
        assert checks_in(tmp_path, workflow(command)) == [], command


def test_a_called_workflow_and_gitlabs_jobs_are_read(tmp_path):
    called = ".github/workflows/shared.yml"
    assert checks_in(tmp_path, workflow("make lint", on="workflow_call"), called) == []
    assert checks_in(tmp_path, f"on: push\njobs: {{a: {{uses: ./{called}}}}}") == ["make lint"]
    gitlab = """
        stages: [test]
        variables: {A: b}
        .tags: &tags {only: [tags]}
        .requests: {rules: [{if: '$CI_PIPELINE_SOURCE == "merge_request_event"'}]}
        a: {script: [npm ci, npm test]}
        b: {extends: .requests, script: make check}
        c: {<<: *tags, script: make build}
        d: {rules: [{if: $CI_COMMIT_TAG}], script: make build}
        e: {when: manual, script: make build}
        f: {environment: production, script: make build}
        g: {extends: .elsewhere, script: make build}
        h: {script: [!reference [.a, script], make build]}
    """
    assert checks_in(tmp_path, gitlab, ".gitlab-ci.yml") == ["make lint", "npm test", "make check"]


def test_the_config_has_cis_checks_and_the_installs_that_they_need(world):
    def proposed(*steps):
        world.write({WORKFLOW: workflow(*steps)})
        text = initialize(find_checkout(world.repo), dry_run=True).files[0].content
        return tomllib.loads(text)["setup"], tomllib.loads(text)["checks"]

    world.write({"pyproject.toml": "[tool.pytest]\n[tool.ruff]"})
    assert proposed("./unknown")[1].keys() == {"tests", "lint"}
    assert proposed("uv sync --all-extras", "uv run --extra a mypy", "uv run mypy docs") == (
        "uv sync --all-extras",
        {
            "tests": "uv run pytest -q",
            "mypy": "uv run --extra a mypy",
            "mypy-2": "uv run mypy docs",
        },
    )
    assert proposed("pip install -U pip && pip install -e .[test]", "pytest") == (
        "python3 -m venv .venv && echo '*' > .venv/.gitignore"
        " && . .venv/bin/activate && pip install -e .[test]",
        {"pytest": ". .venv/bin/activate && pytest"},
    )
    web = "{run: npm ci && npm test, working-directory: web, env: {TZ: a b, N: '${{ matrix.n }}'}}"
    assert proposed(web) == (
        "uv sync && (cd web && npm ci)",
        {"tests": "uv run pytest -q", "web-test": "cd web && TZ='a b' npm test"},
    )
