"""A throw-away HOME with a repository in it, and the moves that tests make there."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from orchestrator.errors import SidebranchError
from orchestrator.jobs.home import JobFiles
from sandbox.system.deletion import delete_folder
from tests.support import forks

SIDEBRANCH = forks.SIDEBRANCH
GIT_CONFIG = "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
if os.environ.get("SIDEBRANCH_TEST_NEW_FORMATS"):
    GIT_CONFIG += "defaultRefFormat = reftable\ndefaultObjectFormat = sha256\n"
KERNEL_THREADS = Path("/proc/2/task/2")  # their parent


def wait_until(condition, what="the condition", timeout=60):
    """Return the first true value of `condition`."""
    deadline, pause = time.monotonic() + timeout, 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.1)  # asking has a cost too
    return value


@contextmanager
def refused(code):
    with pytest.raises(SidebranchError) as caught:
        yield caught
    assert caught.value.code == code, caught.value


def codes(problems):
    return [problem.code for problem in problems]


def messages(problems):
    return {problem.code: problem.message for problem in problems}


def signal_all(processes, *numbers):
    """All get one signal before any gets the next. Any may end by itself meanwhile."""
    for number in numbers:
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)


def user_processes():
    """All but the kernel's threads, which are most, and which every scan would ask in vain."""
    seen = {os.getpid()}
    with suppress(OSError):
        if KERNEL_THREADS.joinpath("comm").read_text() == "kthreadd\n":
            seen |= {2, *map(int, KERNEL_THREADS.joinpath("children").read_text().split())}
    for _ in range(2):  # one may start another and end before it is asked
        for pid in sorted(set(psutil.pids()) - seen):
            seen.add(pid)
            with suppress(psutil.Error):
                yield psutil.Process(pid)


def is_readable_or_gone(process):
    """Amid an exec or an exit, a process shows no environment but still holds its locks."""
    try:
        if process.memory_info().vms or 2 in (process.pid, process.ppid()):  # a kernel thread
            return True
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.Error:
        return True


class World:
    """`repo` has one commit on main: README.md, and app.txt with the lines 1 to 20."""

    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.state = root / "state"
        self.config = root / "config.toml"
        self.repo = root / "my repo"
        self.confinement = "off"

    def variables(self):
        return {
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "SIDEBRANCH_HOME": str(self.state),
            "SIDEBRANCH_CONFIG": str(self.config),
            "TEST_WORLD": str(self.root),
        }

    def furnish(self):
        (self.home / ".gitconfig").write_text(GIT_CONFIG, encoding="utf-8")
        self.configure()

    def clear_away(self):
        def end_processes():
            signal_all(processes := self.processes(), signal.SIGKILL)
            return not processes

        wait_until(end_processes, "the world's processes to end")
        for job in self.state.glob("data/*"):
            delete_folder(JobFiles(job).temporary)
        shutil.rmtree(self.root, ignore_errors=True)

    def make_repo(self, path=None, *options):
        path = path or self.repo
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main", *options, cwd=path)
        lines = "".join(f"{number}\n" for number in range(1, 21))
        self.commit({"README.md": "# Example\n", "app.txt": lines}, "Start", cwd=path)
        return path

    def configure(self, text=""):
        """Write the user's config; the world's confinement holds unless `text` sets it."""
        own = "" if "confinement" in text else f'confinement = "{self.confinement}"\n'
        self.config.write_text(own + text, encoding="utf-8")

    def share_folder(self):
        """A folder that the test and its jobs can both write. It holds until `configure`."""
        folder = self.root / "shared"
        if not folder.exists():
            folder.mkdir()
            text = self.config.read_text(encoding="utf-8")
            self.config.write_text(f'writable = ["{folder}"]\n{text}', encoding="utf-8")
        return folder

    def git(self, *args, cwd=None, check=True):
        result = subprocess.run(["git", "-C", cwd or self.repo, *args], capture_output=True)
        assert not check or result.returncode == 0, result.stderr
        return os.fsdecode(result.stdout).rstrip("\n")

    def write(self, files, cwd=None):
        for name, content in files.items():
            path = Path(cwd or self.repo, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name, cwd=None):
        return Path(cwd or self.repo, name).read_text(encoding="utf-8")

    def commit(self, files, message="Change", cwd=None):
        self.write(files, cwd)
        self.git("add", "--", *files, cwd=cwd)
        self.git("commit", "-q", "-m", message, "--", *files, cwd=cwd)
        return self.git("rev-parse", "HEAD", cwd=cwd)

    @property
    def api(self):
        from orchestrator import Orchestrator

        return Orchestrator(self.repo)

    def start(self, command, **arguments):
        return self.api.start_job(command, **{"agent": "shell", **arguments}).job

    def job(self, job_id):
        """The job as it is now."""
        return self.api.await_jobs([job_id], timeout_seconds=0).jobs[0]

    def wait(self, job_id):
        result = self.api.await_jobs([job_id], timeout_seconds=120)
        assert not result.pending_ids, self.api.get_job_log(job_id).text
        return result.jobs[0]

    def run(self, command, **arguments):
        """Run a shell job until it settles."""
        return self.wait(self.start(command, **arguments).id)

    def start_held(self, command="true", **arguments):
        """Start a shell job that runs `command`, then waits for `release`; return it once there."""
        job = self.start(f"{command}\n{HOLD}", **arguments)
        wait_until(lambda: "holding" in self.api.get_job_log(job.id).text, "the job to hold")
        return self.job(job.id)

    def release(self, job):
        self.write({"release": ""}, cwd=job.worktree)
        return self.wait(job.id)

    def release_check(self, job):
        """Let go of a check that holds, which it does in a pooled checkout."""
        for checkout in Path(job.worktree).parent.glob("work-*"):
            self.write({"release": ""}, cwd=checkout)
        return self.wait(job.id)

    def cli(self, *args, cwd=None, stdin=""):
        return subprocess.run(
            [*forks.sidebranch_command(), *map(str, args)],
            cwd=cwd or self.repo,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
        )

    def processes(self, argument=None):
        """The live processes that were started in this world, or those with this argument."""
        found = []
        for process in user_processes():
            wait_until(partial(is_readable_or_gone, process), "a process to start or end")
            with suppress(psutil.Error):
                world, argv = forks.identity(process)
                if world == str(self.root) and (argument is None or argument in argv):
                    found.append(process)
        return found

    def assert_nothing_left(self):
        assert len(self.git("worktree", "list").splitlines()) == 1
        assert self.git("branch", "--list", "sidebranch/*") == ""


HOLD = "echo holding; until [ -e release ]; do sleep 0.05; done; rm release"
