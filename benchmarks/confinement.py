"""What the layered home, the private network and Landlock add to the start of a command."""

import os
import statistics
import subprocess
import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from benchmarks.setting import isolated_world, report
from sandbox.confinement import bubblewrap, landlock
from sandbox.confinement.allowed_hosts import Destinations
from sandbox.confinement.gateway import Gateway
from sandbox.confinement.home_layers import layered_home
from sandbox.confinement.policy import Policy


def confinement(world, rounds):
    """Each is set up, runs `sh -c echo` and is taken down, in turn with bubblewrap alone."""
    world.make_repo()
    files = (".bashrc", ".profile", ".local/bin/tool", ".cargo/bin/cargo", ".config/git/ignore")
    world.write(dict.fromkeys(files, "\n"), world.home)
    os.environ["PATH"] += f"{os.pathsep}{world.home / '.cargo/bin'}"
    plain, shared = Policy(writable=(world.repo,)), world.state / "shared"
    shared.mkdir(parents=True)

    @contextmanager
    def with_home():
        (own := world.state / os.urandom(4).hex()).mkdir()
        with layered_home(plain, own, shared) as home:
            yield replace(plain, home=home)

    @contextmanager
    def with_network():
        with Gateway(Destinations(), {}) as gateway:
            yield replace(plain, network=gateway.network)

    def alone():
        return nullcontext(plain)

    measures = {
        "what the layered home adds": (with_home, bubblewrap, 25),
        "what the private network adds": (with_network, bubblewrap, 100),
        "Landlock, over bubblewrap": (alone, landlock, None),
    }
    for title, (setting, back_end, target) in measures.items():
        pairs = [(_run(setting, back_end), _run(alone, bubblewrap)) for _ in range(rounds * 5)]
        for part, (name, most) in enumerate((("A start", target), ("An end", None))):
            added = statistics.median(ours[part] - usual[part] for ours, usual in pairs)
            report(f"{name}: {title}", added * 1000, "ms", most)


def _run(setting, back_end):
    """The seconds until the command has printed, and from then until all is taken down."""
    began = time.perf_counter()
    with setting() as policy:
        argv = back_end.wrap(policy, ["sh", "-c", "echo"], Path("/"))
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline()
            started = time.perf_counter()
    return started - began, time.perf_counter() - started


if __name__ == "__main__":
    with isolated_world() as own_world:
        confinement(own_world, 7)
