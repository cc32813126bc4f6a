"""This checkout and an earlier release, each with a server, a state and a repository of its own."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.mcp import connect
from tests.support.world import SIDEBRANCH

LAST_RELEASE = "e434631"
ROOT = Path(__file__).resolve().parent.parent
programs = [SIDEBRANCH]


def add_release(revision):
    """Install a commit of this repository below `.tools`, to be measured beside this checkout."""
    name = ["git", "rev-parse", "--verify", f"{revision}^{{commit}}"]
    commit = subprocess.check_output(name, cwd=ROOT, encoding="utf-8").strip()
    if not (folder := ROOT / ".tools/releases" / commit).exists():
        subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, folder], check=True)
    subprocess.run(["git", "checkout", "-q", "--detach", commit], cwd=folder, check=True)
    environment = os.environ | {"VENV": str(folder / ".venv")}
    subprocess.run([folder / "scripts/setup"], env=environment, check=True)
    programs.append(folder / ".venv/bin/sidebranch")


class Release:
    def __init__(self, world, program, repo, state):
        self.world, self.program, self.repo = world, program, repo
        self.variables, self.server = {"SIDEBRANCH_HOME": str(state)}, None

    def cli(self, *words):
        command, variables = [self.program, *words], os.environ | self.variables
        subprocess.run(command, cwd=self.repo, env=variables, check=True, capture_output=True)

    def git(self, *words):
        return self.world.git(*words, cwd=self.repo)

    def commit(self, files):
        self.world.commit(files, cwd=self.repo)


@contextmanager
def side_by_side(world, make_repository):
    """Yield a `Release` for each program. The first is this checkout's, in `world.repo`."""
    with ExitStack() as servers:
        releases = []
        for number, program in enumerate(programs):
            repo, state = (Path(f"{each}{number or ''}") for each in (world.repo, world.state))
            make_repository(repo)
            releases.append(each := Release(world, program, repo, state))
            each.server = servers.enter_context(
                connect(world, cwd=repo, env=each.variables, program=program)
            )
        yield releases
