"""A check tests the job's code, or a warning names the way to other code."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.commands import Counter, trust
from tests.support.world import codes

SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
input()
"""


def warning(job):
    return " ".join(each.message for each in job.warnings if each.code == "TESTS_MAIN_CHECKOUT")


@contextmanager
def serving(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", SERVER], cwd=folder, **pipes) as server:
        yield int(server.stdout.readline())


def test_a_server_in_the_checkout_costs_no_warning_and_no_second_run(world):
    runs = Counter(world, "runs")
    with serving(world.repo):
        job = world.run("touch a", checks=[runs.command])
        assert world.api.merge_job(job.id).commit
    assert (job.warnings, runs.count) == ([], 1)


@pytest.mark.parametrize("by", ["variable", "config"])
def test_each_job_has_its_own_build_folder(either_world, monkeypatch, by):
    world = either_world
    if by == "variable":
        monkeypatch.setenv("CARGO_TARGET_DIR", str(world.home / "target"))
    else:
        world.write({".cargo/config.toml": '[build]\ntarget-dir = "target"\n'}, world.home)
    check = (
        'mkdir -p "$CARGO_TARGET_DIR"; cp -n new.txt "$CARGO_TARGET_DIR"; cat "$CARGO_TARGET_DIR"/*'
    )
    jobs = [world.run(f"echo {n} > new.txt", checks=[check]) for n in "12"]
    assert [job.checks[0].output for job in jobs] == ["1\n", "2\n"]
    world.api.discard_job(jobs[0].id)
    assert not (world.state / "data" / jobs[0].id / "environment").exists()


def test_variables_and_included_files_name_the_jobs_copy(either_world, monkeypatch):
    world = either_world
    world.commit({".gitignore": ".env\nlink\n", ".worktreeinclude": ".env\nlink\n"})
    world.write({".env": f'APP="{world.repo}/app.txt"\n'})
    (world.repo / "link").symlink_to(world.repo / "app.txt")
    monkeypatch.setenv("APP_ROOT", str(world.repo))
    monkeypatch.setenv("APP_URL", f"file://{world.repo}/app.txt")
    check = '. ./.env; cat "$APP" "$APP_ROOT/app.txt" "${APP_URL#file://}" link'
    job = world.run("echo job > app.txt", checks=[check])
    assert (job.checks[0].output, job.warnings) == ("job\n" * 4, [])


@pytest.mark.parametrize("how", ["a folder of the checkout", "a link"])
def test_a_program_that_the_job_deleted_is_not_found_in_the_checkout(
    either_world, monkeypatch, how
):
    world = either_world
    world.write({"bin/tool": "#!/bin/sh\necho user\n"})
    (world.repo / "bin/tool").chmod(0o755)
    world.commit({"bin/tool": world.read("bin/tool")})
    folder = world.repo / "bin"
    if how == "a link":
        (folder := world.home / "bin").mkdir()
        (folder / "tool").symlink_to(world.repo / "bin/tool")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    assert world.run("sed -i s/user/job/ bin/tool", checks=["tool"]).checks[0].output == "job\n"
    assert world.run("rm -r bin", checks=["tool"]).checks_passed is False


def test_what_cannot_be_redirected_is_named(unconfined_world, monkeypatch):
    world = unconfined_world
    world.commit({".gitignore": "out/\n", "jest.config.js": f"root = '{world.repo}/src'\n"})
    world.write({"out/tool": ""})
    monkeypatch.setenv("PATH", f"{world.repo}/out:{os.environ['PATH']}")
    told = warning(world.run("touch a", setup=f"ls '{world.repo}'", checks=["true"]))
    assert all(each in told for each in ("PATH leads to out", "jest.config.js", "the setup"))


@pytest.fixture
def site(either_world, monkeypatch):
    """That of an active virtualenv in the checkout, which has a dependency with a script."""
    world, venv = either_world, either_world.repo / ".venv"
    world.commit({".gitignore": ".venv\n__pycache__\n", "src/pkg.py": "WHOSE = 'main'\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    monkeypatch.setenv("PATH", f"{venv / 'bin'}:{os.environ['PATH']}")
    [site] = venv.glob("lib/*/site-packages")
    start = f"#!/bin/sh\n'''exec' '{venv}/bin/python' \"$0\"\n' '''\n"
    script = f"{start}import dep, pkg\nprint(pkg.WHOSE)\n"
    world.write({site / "dep.py": "", venv / "bin/runner": script})
    (venv / "bin/runner").chmod(0o755)
    return site


def test_an_editable_install_does_not_stand_in_for_a_deleted_module(either_world, site):
    world = either_world
    world.write({site / "pkg.pth": f"{world.repo / 'src'}\n"})
    job = world.run("echo \"WHOSE = 'job'\" > src/pkg.py", checks=["runner"])
    assert (job.checks[0].output, job.warnings) == ("job\n", [])
    job = world.run("rm src/pkg.py", checks=["python -c 'import pkg'"])
    assert "No module named 'pkg'" in job.checks[0].output


def test_an_installed_copy_of_the_checkout_is_passed_over_and_named(either_world, site):
    world = either_world
    origin = f'{{"url": "{world.repo.as_uri()}", "dir_info": {{}}}}'
    world.write(
        {site / "pkg.py": "WHOSE = 'copy'\n", site / "pkg-1.dist-info/direct_url.json": origin}
    )
    job = world.run("echo broken > src/pkg.py", checks=["python -c 'import pkg'"])
    assert job.checks_passed is False and "pkg is installed" in warning(job)


def test_what_a_job_installs_stays_out_of_the_users_environment(either_world, site):
    world = either_world

    install = "import sysconfig; open(sysconfig.get_path('purelib') + '/new.py', 'w')"
    check = "python -c 'import new, dep'"
    job = world.run(f'python -c "{install}"; touch a; {check}', checks=[check])
    assert (job.status, job.checks_passed) == ("completed", False)
    assert not (site / "new.py").exists()


def test_an_environment_from_setup_comes_first(either_world, site):
    trust(either_world, f'setup = "{sys.executable} -m venv --without-pip .venv"\n')
    job = either_world.run("touch a; python -c 'import sys; print(sys.prefix)'")
    assert (Path(job.summary), codes(job.warnings)) == (Path(job.worktree, ".venv"), [])


def test_other_spellings_of_the_checkout_are_seen(empty_world, monkeypatch):
    world = empty_world
    world.repo = world.make_repo(world.home / "repo")
    (world.home / "alias").symlink_to(world.repo)
    (world.repo / "link").symlink_to(world.repo / "app.txt")
    world.git("add", "link")
    world.git("commit", "-qm", "Link")
    monkeypatch.setenv("CFLAGS", f"-O2 -I{world.repo}/include")
    monkeypatch.setenv("ROOT", str(world.home / "alias"))
    job = world.run("touch a; echo $CFLAGS $ROOT", checks=["cd ~/repo && test -e a"])
    assert job.summary == f"-O2 -I{job.worktree}/include {job.worktree}"
    assert job.checks_passed and "link names" in warning(job)
