"""What a confined job can read of the user's home, checkout and variables. All is made up."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator.agents import BUILT_IN
from orchestrator.agents.hosts import is_own_credential
from orchestrator.agents.shell import CustomCommand
from orchestrator.checkouts.credentials import (
    allowed_variables,
    secret_dot_files,
    without_credentials,
)
from orchestrator.jobs.database import connect
from orchestrator.jobs.home import Home
from tests.cli.support import stand_in
from tests.support.commands import follow_up, trust
from tests.support.world import codes, messages

SECRETS = {
    **dict.fromkeys((".pypirc", ".netrc", ".pgpass", ".cargo/credentials.toml"), "LEAK"),
    **dict.fromkeys((".gem/credentials", ".bash_history", "other-project/.env"), "LEAK"),
    **dict.fromkeys(("notes.txt", "code/sibling/app.py", "go/src/other/main.go"), "LEAK"),
    **dict.fromkeys((".local/share/fish/fish_history", ".cache/huggingface/token"), "LEAK"),
    **dict.fromkeys((".config/new/profiles/api_key", ".codex/auth.json", ".env"), "LEAK"),
    **dict.fromkeys((".config/browser/Local State", ".config/browser/Default/Web Data"), "LEAK"),
    ".npmrc": "registry=https://npm.invalid/\n//npm.invalid/:_authToken=LEAK\n",
    ".config/pip/pip.conf": "[global]\nindex-url = https://me:LEAK@pip.invalid/simple\n",
    ".my.cnf": "[client]\npassword=LEAK\n",
    ".zshrc": "export SOME_API_KEY='LEAK'\n",
    ".config/rclone/rclone.conf": "[box]\npass = LEAK\n",
    ".newtool/state.json": '{"accessToken": "LEAK"}',
}


@pytest.fixture
def world(confined_world, back_end, monkeypatch):
    """As a user has it: the checkout, the state and the worktrees lie in the home."""
    monkeypatch.delenv("SIDEBRANCH_HOME")
    confined_world.repo = confined_world.make_repo(confined_world.home / "code/app")
    return confined_world


def reading(*paths):
    return "".join(f'cat "{path}" 2>&-;' for path in paths) + "true"


def add_tool(world, path, script):
    world.write({path: f"#!/bin/sh\n{script}\n"}, world.home)
    (world.home / path).chmod(0o755)


@pytest.mark.quick
def test_no_secret_is_read_and_settings_are(world, monkeypatch):
    world.write(SECRETS | {".config/tool/settings.toml": "max_tokens = 100\n"}, world.home)
    world.commit({".gitignore": ".env*\nprivate/\n", ".worktreeinclude": ".env.test\n", "a/b": ""})
    ignored = (".env.production", "a/.env", "private/dump.sql")
    world.write(dict.fromkeys(ignored, "LEAK") | {".env.test": "included\n"})
    for name in ("GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "CLAUDE_CODE_MESSAGING_SOCKET"):
        monkeypatch.setenv(name, "LEAK")
    monkeypatch.setenv("OLDPWD", str(world.home / "other-project"))
    monkeypatch.setenv("PROJECTS", str(world.home / "code"))
    monkeypatch.setenv("HISTFILE", str(world.home / ".bash_history"))
    script = "env;" + reading(
        *(world.home / name for name in (*SECRETS, ".config/tool/settings.toml")),
        *(world.repo / name for name in ignored),
        *(".env.test", "$NPM_CONFIG_USERCONFIG", "$PIP_CONFIG_FILE"),
    )
    job = world.run(f"{script}; cat $SIDEBRANCH_CHECKOUT/README.md", access="read")
    checked = world.run("touch new", checks=[script])
    for output in (world.api.get_job_log(each.id).text for each in (job, checked)):
        assert "LEAK" not in output
        for kept in ("max_tokens", "included", "=https://npm.invalid/", "https://pip.invalid/"):
            assert kept in output
    assert job.summary.endswith("# Example")


def test_tools_and_dependencies_stay(world, monkeypatch):
    add_tool(world, "sdk/bin/one", "cat ~/sdk/share/text")
    add_tool(world, "apps/two/bin/two", "cat ~/apps/two/text")
    add_tool(world, "bin/three", "cat $TOOL_HOME/text ~/.toolrc")
    texts = ("sdk/share/text", "apps/two/text", "opt/tool/text", "dotfiles/toolrc", "code/lib/text")
    world.write({name: f"{number}\n" for number, name in enumerate(texts)}, world.home)
    world.write(dict.fromkeys(("apps/other", "dotfiles/other", "code/docs/a"), "LEAK"), world.home)
    world.write({"code/lib/Cargo.toml": "", "git/me": "[user]\nname = Me\n"}, world.home)
    (world.home / "bin/two").symlink_to("../apps/two/bin/two")
    (world.home / ".toolrc").symlink_to("dotfiles/toolrc")
    world.git("config", "--global", "include.path", "~/git/me")
    world.commit({"Cargo.toml": 'lib = { path = "../lib" }\n# see ../docs\n'})
    monkeypatch.setenv("PATH", f"{world.home}/sdk/bin:{world.home}/bin", prepend=os.pathsep)
    monkeypatch.setenv("TOOL_HOME", str(world.home / "opt/tool"))
    world.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    world.write({"vault/app.env": "5\n", "xdg/tool/token": "LEAK"}, world.home)
    (world.repo / ".env").symlink_to(world.home / "vault/app.env")
    monkeypatch.setenv("XDG_DATA_HOME", str(world.home / "xdg"))
    others = reading(
        "$HOME/xdg/tool/token", "$HOME/apps/other", "$HOME/dotfiles/other", "$HOME/code/docs/a"
    )
    job = world.run(f"one; two; three; cat ~/code/lib/text .env; git config user.name; {others}")
    assert job.summary.split() == [*"012345", "Me"]


def test_the_hint_names_a_setting_that_works(world, monkeypatch):
    world.write({"data/set": "1\n", ".pgpass": "2\n"}, world.home)
    world.commit({".gitignore": "local\n"})
    world.write({"local": "3\n"})
    monkeypatch.setenv("MY_TOKEN", "made-up")
    script = "cat ~/data/set ~/.pgpass $SIDEBRANCH_CHECKOUT/local; echo ${MY_TOKEN?not set}"
    hint = messages(world.run(script).warnings)["PATH_BLOCKED"]
    for part in ("~/data/set", "~/.pgpass", "`readable`", ".worktreeinclude", "`pass_env`"):
        assert part in hint
    opened = f'["~/data", "~/.pgpass", "{world.repo}/local"]'
    world.configure(f'readable = {opened}\npass_env = ["MY_TOKEN"]')
    assert world.run(script).summary.split() == [*"123", "made-up"]


def test_a_registrys_token_goes_to_setup_alone(world, monkeypatch, back_end):
    world.write({".npmrc": "_authToken=LEAK\n_auth=${CI_SECRET}\n", ".netrc": "LEAK\n"}, world.home)
    for name in ("CI_SECRET", "UV_INDEX_CORP_PASSWORD", "GITHUB_TOKEN"):
        monkeypatch.setenv(name, "LEAK")
    count = "(env; cat ~/.npmrc ~/.netrc) 2>&- | grep -c LEAK"
    edit = "; echo fund=false >> ~/.npmrc" * (back_end == "bubblewrap")
    trust(world, f'setup = "{count} > seen{edit}"\n[checks]\nt = "! {count}"')
    job = world.run(f"cat seen; {count}; touch a")
    assert (job.summary.split(), job.checks_passed) == (["4", "0"], True)


def test_what_setup_links_is_open_and_what_a_job_links_is_not(world):
    world.write({"other/.env": "LEAK"}, world.home)
    world.commit({".gitignore": "media\n", "link.sh": 'ln -s "$SIDEBRANCH_CHECKOUT/media" .\n'})
    world.write({"media/a": "picture\n"})
    look = reading("media/a", "stolen/.env", "$HOME/other/.env")
    trust(world, f"setup = 'sh link.sh'\n[checks]\nt = '{look}'")
    job = world.run(f"echo 'ln -s ~/other stolen' >> link.sh; {look}")
    assert (job.summary, job.checks[0].output) == ("picture", "picture\n")
    assert follow_up(world, job, f"ln -s ~/other stolen; {look}").summary == "picture"


def test_a_jobs_code_opens_nothing_through_setup_or_a_variable(world, monkeypatch):
    world.write({"other/.env": "LEAK"}, world.home)
    world.commit({".gitignore": "*.env\n", "install.sh": "", "src/a": ""})
    world.write({"named.env": "named\n", "production.env": "LEAK"})
    monkeypatch.setenv("PYTHONPATH", str(world.repo / "src"))
    setup = "cat $SIDEBRANCH_CHECKOUT/n*.env > seen; sh install.sh >> seen; true"
    trust(world, f"setup = '{setup}'\n[checks]\nt = '{reading('seen', 'src/.env')}'")
    steal = "echo 'cat $SIDEBRANCH_CHECKOUT/production.env' > install.sh"
    job = world.run(f"{steal}; rm -r src; ln -s ~/other src")
    assert job.checks[0].output == "named\n"


def test_an_agent_keeps_its_own_login_and_key(world, monkeypatch):
    files = {".claude.json": "own\n", ".claude/.credentials.json": "own\n"}
    world.write(files | {".codex/auth.json": "LEAK"}, world.home)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "own")
    for name in ("OPENAI_API_KEY", "CLAUDE_CODE_MESSAGING_TOKEN"):
        monkeypatch.setenv(name, "LEAK")
    look = reading(*(world.home / name for name in (*files, ".codex/auth.json")))
    keys = "$ANTHROPIC_API_KEY $OPENAI_API_KEY $CLAUDE_CODE_MESSAGING_TOKEN"
    result = '{"type":"result","result":"Done"}'
    stand_in(world, monkeypatch, "claude", f"({look}; echo {keys}) > seen; echo '{result}'")
    assert world.read("seen", world.run("Work", agent="claude").worktree).split() == ["own"] * 3


def test_a_job_that_ran_unconfined_says_so_unless_that_was_chosen(empty_world, monkeypatch):
    (world := empty_world).make_repo()
    assert (job := world.run("touch a")).warnings == []
    world.configure('confinement = "auto"')
    assert "UNCONFINED" in codes(follow_up(world, job).warnings)
    monkeypatch.setattr("orchestrator.checkouts.admission.probe", lambda **_: "None works.")
    assert "None works." in messages(world.run("true").warnings)["UNCONFINED"]


def test_variables_are_judged_by_name_and_by_value(empty_world):
    kept = {"GIT_AUTHOR_NAME": "Me", "MAX_THINKING_TOKENS": "900", "USE_AUTH": "true"}
    kept |= {"GIT_CONFIG_KEY_0": "http.extraheader", "https_proxy": "http://me:pw@proxy.invalid"}
    names = ("PGPASSWORD", "MYSQL_PWD", "SENTRY_DSN", "stripe_api_key", "GH_PAT", "TWINE_PASSWORD")
    env = kept | dict.fromkeys(names, "made-up") | {"INNOCENT": "ghp_" + "a" * 36}
    env |= {"DB": "postgres://me:pw@db.invalid/a", "GIT_CONFIG_VALUE_0": "Authorization: Basic a"}
    changed = {"DB": "postgres://me@db.invalid/a", "GIT_CONFIG_VALUE_0": ""}
    assert allowed_variables(env, lambda _: False, None, for_setup=True) == kept | changed


def test_an_agents_own_credentials_follow_its_settings(tmp_path):
    (tmp_path / "config.toml").write_text('env_key = "CORP_KEY"')
    env = {"HOME": str(tmp_path), "CODEX_HOME": str(tmp_path), "CLAUDE_CODE_USE_BEDROCK": "1"}
    names = ("CORP_KEY", "OPENAI_API_KEY", "AWS_SESSION_TOKEN", "MINE_TOKEN", "GITHUB_TOKEN")

    def own(agent):
        return list(filter(is_own_credential(agent, env), names))

    assert own(BUILT_IN["codex"]) == ["CORP_KEY", "OPENAI_API_KEY"]
    assert own(BUILT_IN["claude"]) == ["AWS_SESSION_TOKEN"]
    assert own(CustomCommand("mine", ["run"])) == ["OPENAI_API_KEY", "MINE_TOKEN"]
    assert own(BUILT_IN["shell"]) == own(None) == []


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("<id>a</id><password>pw</password>", "<id>a</id><password></password>"),
        ('r = { url = "https://a/", token = "t0" }', 'r = { url = "https://a/", token = "" }'),
        ('key="ClearTextPassword" value="pw" />', 'key="ClearTextPassword" value="" />'),
        (
            "always-auth=true\n_authToken=${NPM_TOKEN}\n",
            "always-auth=true\n_authToken=${NPM_TOKEN}\n",
        ),
        (
            'npmAuthToken: "${NPM_TOKEN}"\npassword = ""\n',
            'npmAuthToken: "${NPM_TOKEN}"\npassword = ""\n',
        ),
        ("token = $A\nauth = true\n", "token = $A\nauth = true\n"),
    ],
)
def test_settings_keep_their_form_without_their_credentials(text, public):
    assert without_credentials(text) == public


def test_the_search_for_credentials_leaves_our_database_locked(empty_world):
    """With no lock, the next command deletes the log into which a job goes on writing."""

    def locks():
        lines = Path("/proc/locks").read_text(encoding="utf-8").splitlines()
        return sorted(each.split()[5] for each in lines if f" {os.getpid()} " in each)

    with closing(connect(Home(empty_world.home / ".local/state/sidebranch"))):
        before = locks()
        list(secret_dot_files(empty_world.home))
        assert before and locks() == before
