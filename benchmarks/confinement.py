"""What the layered home, the private network and Landlock add to the start of a command."""

import os
import statistics
import subprocess
from dataclasses import replace
from pathlib import Path

from benchmarks.setting import isolated_world, report, timed
from sandbox.confinement import bubblewrap, landlock
from sandbox.confinement.destinations import Destinations
from sandbox.confinement.gateway import Gateway
from sandbox.confinement.home_layers import layered_home
from sandbox.confinement.home_settings import tidy
from sandbox.confinement.policy import Policy


def confinement(world, rounds):
    """Each is set up, runs `sh -c :` and is taken down, in turn with bubblewrap alone."""
    world.make_repo()
    files = (".bashrc", ".profile", ".local/bin/tool", ".cargo/bin/cargo", ".config/git/ignore")
    world.write(dict.fromkeys(files, "\n"), world.home)
    os.environ["PATH"] += f"{os.pathsep}{world.home / '.cargo/bin'}"
    plain, shared = Policy(writable=(world.repo,)), world.state / "shared"

    def run(policy, back_end=bubblewrap):
        argv = back_end.wrap(policy, ["sh", "-c", ":"], Path("/"))
        subprocess.run(argv, check=True, pass_fds=policy.network[:1] if policy.network else ())

    def with_home():
        tidy(shared)
        with layered_home(plain, shared, world.state / os.urandom(4).hex()) as home:
            run(replace(plain, home=home))

    def with_network():
        with Gateway(Destinations(), {}) as gateway:
            run(replace(plain, network=gateway.network))

    measures = {
        "A start: what the layered home adds": (with_home, 25),
        "A start: what the private network adds": (with_network, 100),
        "A start: Landlock, over bubblewrap": (lambda: run(plain, landlock), None),
    }
    for title, (action, target) in measures.items():
        added = [timed(action) - timed(lambda: run(plain)) for _ in range(rounds * 5)]
        report(title, statistics.median(added) * 1000, "ms", target)


if __name__ == "__main__":
    with isolated_world() as own_world:
        confinement(own_world, 7)
