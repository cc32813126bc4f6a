import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox.confinement.back_ends import confine, in_use, probe
from sandbox.confinement.policy import Policy
from sandbox.confinement.programs import restrict
from sandbox.confinement.protected import restore_protected, save_protected
from sandbox.worktree.private_git import close_private_git, open_private_git
from tests.support.jobless import files_under

pytestmark = pytest.mark.quick


@pytest.fixture
def run(back_end):
    def run(confinement, script):
        argv = confine(confinement, ["sh", "-ec", script], Path("/"))
        env = confinement.environment(os.environ)
        result = subprocess.run(argv, env=env, capture_output=True, encoding="utf-8")
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run


def test_the_best_back_end_that_works_is_used(back_end):
    assert (probe(), in_use().NAME) == (None, back_end)


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
def test_probe_names_the_fault_and_the_next_step(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install bubblewrap" in probe(needs_namespaces=True)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    assert "No permissions. Allow unprivileged user namespaces" in probe(needs_namespaces=True)
    monkeypatch.setattr(restrict, "version", lambda: 2)
    assert "No permissions" in probe() and "Linux 6.2" in probe()


def test_only_what_is_named_can_be_written(empty_world, run):
    home = empty_world.home
    empty_world.write({"open/a": "", "closed/a": "kept"}, cwd=home)
    run(
        Policy(writable=(home / "open", home / "missing")),
        "cd; echo 1 > open/a; grep -q kept closed/a; (echo 1 > closed/a) || echo > open/refused;"
        f"(echo 1 > {empty_world.root}/temporary) || true;"
        "grep -q '^CapEff:.0*$' /proc/self/status",
    )
    assert (home / "open/a").read_text() == "1\n"
    assert (home / "closed/a").read_text() == "kept"
    assert (home / "open/refused").exists()
    assert not (empty_world.root / "temporary").exists()


def test_paths_inside_a_hidden_folder_can_be_shown(empty_world, run):
    state = empty_world.home / "state"
    empty_world.write({"token": "made up", "mine/a": "", "read/a": "text"}, cwd=state)
    confinement = Policy((state / "mine",), (state / "read",), (state,))
    script = "cd ~/state; cat read/a token || true; touch mine/b; touch other read/b || true"
    assert run(confinement, script) == "text"
    assert sorted(str(path.relative_to(state)) for path in state.rglob("?")) == [
        *("mine/a", "mine/b", "read/a")
    ]
    assert not (state / "other").exists()


def test_credentials_are_hidden_unless_the_user_lists_them(empty_world, run):
    home = empty_world.home
    names = (".ssh/id", ".aws/credentials", ".config/gcloud/db", ".git-credentials")
    empty_world.write(dict.fromkeys(names, "made up\n"), cwd=home)
    script = f"cd; cat {' '.join(names)} 2>/dev/null || true"
    assert run(Policy(), script) == ""
    assert run(Policy(writable=(home,)), script) == ""
    assert run(Policy(writable=(home / ".aws",)), script) == "made up"
    shown = Policy(readable=(home / ".aws",))
    assert run(shown, f"(echo new > ~/.aws/credentials) || true; {script}") == "made up"


@pytest.mark.parametrize("variable", ["SSH_AUTH_SOCK", "DOCKER_HOST", "XDG_RUNTIME_DIR"])
def test_sockets_and_their_variables_are_gone(empty_world, run, monkeypatch, variable):
    path = empty_world.home / "runtime/socket"
    path.parent.mkdir()
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')"
    script = f'{sys.executable} -ISc "{connect}" && echo there; echo "${{{variable}-unset}}"'
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        assert run(Policy(), script) == "there\nunset"
        values = {"DOCKER_HOST": f"unix://{path}", "XDG_RUNTIME_DIR": path.parent}
        monkeypatch.setenv(variable, str(values.get(variable, path)))
        is_held = in_use().HAS_NAMESPACES or restrict.version() >= 9
        assert run(Policy(), script) == ("unset" if is_held else "there\nunset")
        opened = Policy(readable=(path.parent, path))
        assert run(opened, script) == f"there\n{os.environ[variable]}"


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
    policy = Policy(writable=(folder,), protected=(folder / "deep/settings",))
    (notes := empty_world.root / "notes").mkdir()
    save_protected(policy, notes)
    run(
        policy,
        "cd ~/cli; echo new > login.tmp; mv login.tmp login; touch deep/other;"
        "(echo 1 > deep/settings) || rm deep/settings || mv deep/settings x || mv deep y || true",
    )
    restore_protected(notes)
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
    (home / "other").mkdir()
    run(
        Policy(writable=(home,), readable=(repo,)),
        "cd; touch other/fine; touch code/project/new || mv code elsewhere || true;"
        "git config --global core.pager planted || true",
    )
    assert "planted" not in (home / ".gitconfig").read_text()
    assert (home / "other/fine").exists()
    assert sorted(os.listdir(repo)) == [".git", "README.md", "app.txt"]


def test_a_device_can_be_opened_once_it_is_named(empty_world, run):
    if os.geteuid():
        pytest.skip("only root can make a device")
    device = empty_world.home / "device"
    os.mknod(device, stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
    script = f"(echo > {device} && echo opened) || echo closed"
    assert (run(Policy(), script), run(Policy(writable=(device,)), script)) == ("closed", "opened")


def test_a_broken_pipe_ends_a_command_as_usual(run):
    assert run(Policy(), "(yes 2>&3 | head -1) 3>&1") == "y"


def test_a_protected_folder_is_put_back_also_for_runs_that_overlap(landlock_world):
    root, folder = landlock_world.root, landlock_world.home / "cli"
    landlock_world.write({"hooks/old": "kept", "hooks/gone": "kept", "settings": "kept"}, folder)
    policy = Policy(writable=(folder,), protected=(folder / "hooks", folder / "settings"))
    before = files_under(folder)
    first, second = root / "first", root / "second"
    first.mkdir(), second.mkdir()

    save_protected(policy, first)
    landlock_world.write({"hooks/old": "edit", "hooks/deep/new": "new", "settings": "edit"}, folder)
    (folder / "hooks/gone").unlink()
    save_protected(policy, second)
    kept = restore_protected(first)
    assert restore_protected(second) == {}

    assert {k: v for k, v in files_under(folder).items() if "rejected" not in k} == before
    assert files_under(kept[folder / "hooks"]) == {"old": b"edit", "deep/new": b"new"}
    assert kept[folder / "settings"].read_text() == "edit"
