import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox.confinement.back_ends import confine, probe
from sandbox.confinement.policy import Policy
from sandbox.worktree.private_git import close_private_git, open_private_git
from tests.support.tools import require

pytestmark = pytest.mark.quick


@pytest.fixture
def run(empty_world):
    require("bwrap")

    def run(confinement, script):
        argv = confine(confinement, ["sh", "-ec", script], Path("/"))
        env = confinement.environment(os.environ)
        result = subprocess.run(argv, env=env, capture_output=True, encoding="utf-8")
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run


def test_probe_passes_where_bubblewrap_works():
    require("bwrap")
    assert probe() is None


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
def test_probe_names_the_fault_and_the_next_step(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install bubblewrap" in probe()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    assert "No permissions. Allow unprivileged user namespaces" in probe()


def test_only_what_is_named_can_be_written(empty_world, run):
    home = empty_world.home
    empty_world.write({"open/a": "", "closed/a": "kept"}, cwd=home)
    run(
        Policy(writable=(home / "open", home / "missing")),
        "cd; echo 1 > open/a; grep -q kept closed/a; (echo 1 > closed/a) || echo > open/refused;"
        f"echo 1 > {empty_world.root}/temporary; grep -q '^CapEff:.0*$' /proc/self/status",
    )
    assert (home / "open/a").read_text() == "1\n"
    assert (home / "closed/a").read_text() == "kept"
    assert (home / "open/refused").exists()
    assert not (empty_world.root / "temporary").exists()


def test_paths_inside_a_hidden_folder_can_be_shown(empty_world, run):
    state = empty_world.home / "state"
    empty_world.write({"token": "", "mine/a": "", "read/a": "text"}, cwd=state)
    confinement = Policy((state / "mine",), (state / "read",), (state,))
    script = "cd ~/state; ls; cat read/a; touch mine/b; touch other read/b || true; ls . read"
    assert run(confinement, script).split() == [
        *("mine", "read", "text.:", "mine", "read", "read:", "a")
    ]
    assert (state / "mine/b").exists()


def test_credentials_are_hidden_unless_the_user_lists_them(empty_world, run):
    home = empty_world.home
    names = (".ssh/id", ".aws/credentials", ".config/gcloud/db", ".git-credentials")
    empty_world.write(dict.fromkeys(names, "made up\n"), cwd=home)
    script = f"cd; cat {' '.join(names)} 2>/dev/null || true"
    assert run(Policy(), script) == ""
    assert run(Policy(writable=(home,)), script) == ""
    assert run(Policy(writable=(home / ".aws",)), script) == "made up"


@pytest.mark.parametrize("variable", ["SSH_AUTH_SOCK", "DOCKER_HOST", "XDG_RUNTIME_DIR"])
def test_sockets_and_their_variables_are_gone(empty_world, run, monkeypatch, variable):
    path = empty_world.home / "runtime/socket"
    path.parent.mkdir()
    script = f'test -S {path} && echo there; echo "${{{variable}-unset}}"'
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        assert run(Policy(), script) == "there\nunset"
        values = {"DOCKER_HOST": f"unix://{path}", "XDG_RUNTIME_DIR": path.parent}
        monkeypatch.setenv(variable, str(values.get(variable, path)))
        assert run(Policy(), script) == "unset"


def test_a_setting_that_is_switched_off_does_not_break_the_null_device(run, monkeypatch):
    for variable in ("GIT_CONFIG_GLOBAL", "KUBECONFIG"):
        monkeypatch.setenv(variable, os.devnull)
    assert run(Policy(), "echo lost > /dev/null; echo shown") == "shown"


def test_the_network_stays_on(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()}).send(b'hi')"
        run(Policy(), f'{sys.executable} -c "{connect}"')
        with server.accept()[0] as connection:
            assert connection.recv(2) == b"hi"


def test_programs_in_a_temporary_folder_stay_in_reach(empty_world, run, monkeypatch):
    tool = empty_world.root / "tool"
    empty_world.write({"bin/greet": f"#!/bin/sh\ncat {tool}/share/text", "share/text": "hi"}, tool)
    (tool / "bin/greet").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool}/bin{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(empty_world.home))
    assert run(Policy(), "greet; mktemp > /dev/null") == "hi"


def test_a_protected_file_can_not_be_changed_or_moved_away(empty_world, run):
    folder = empty_world.home / "cli"
    empty_world.write({"login": "old", "deep/settings": "kept"}, cwd=folder)
    run(
        Policy(writable=(folder,), protected=(folder / "deep/settings",)),
        "cd ~/cli; echo new > login.tmp; mv login.tmp login; touch deep/other;"
        "(echo 1 > deep/settings) || rm deep/settings || mv deep/settings x || mv deep y || true",
    )
    assert (folder / "deep/settings").read_text() == "kept"
    assert (folder / "login").read_text() == "new\n"


def test_a_protected_link_is_put_back(world, confined_jobless, run):
    jobless, folder = confined_jobless, world.home / "cli"
    world.write({"dotfiles/settings": "kept", "cli/login": ""}, cwd=world.home)
    (folder / "settings").symlink_to("../dotfiles/settings")
    worktree = jobless.create()
    confinement = jobless.confinement.plus(writable=[folder], protected=[folder / "settings"])
    inside = open_private_git(worktree, jobless.private, confinement)
    run(inside, "cd ~/cli; echo changed > new; mv new settings")
    close_private_git(worktree, jobless.private, jobless.confinement)
    assert (folder / "settings").read_text() == "kept"
    assert [path.read_text() for path in folder.glob("settings.rejected-*")] == ["changed\n"]


def test_a_checkout_inside_a_writable_folder_stays_read_only(empty_world, run):
    home = empty_world.home
    repo = empty_world.make_repo(home / "code/project")
    run(
        Policy(writable=(home,), readable=(repo,)),
        "cd; touch fine; touch code/project/new || mv code elsewhere || true;"
        "git config --global core.pager planted || true",
    )
    assert "planted" not in (home / ".gitconfig").read_text()
    assert (home / "fine").exists()
    assert sorted(os.listdir(repo)) == [".git", "README.md", "app.txt"]
