"""Measure sidebranch beside its baselines, and print the rows of docs/performance.md."""

import argparse
import os
from importlib import import_module
from pathlib import Path

from benchmarks import real_project
from benchmarks.releases import LAST_RELEASE, add_release
from benchmarks.setting import HEADING, isolated_world

GROUPS = {
    "large": "loop",
    "small": "loop",
    "many": "loop",
    "history": "history",
    "start_up": "footprint",
    "footprint": "footprint",
    "queue": "footprint",
    "huge": "loop",
    "growth": "footprint",
    "replies": "replies",
    "confinement": "confinement",
    "review_page": "review_page",
    "cluster": "cluster",
}
OPTIONAL = ("review_page", "cluster")  # they need Chromium and Temporal

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("groups", nargs="*", help=f"{', '.join(GROUPS)}. Default: all but the last two")
parser.add_argument("--rounds", type=int, default=7)
parser.add_argument(
    "--project", type=Path, action="append", default=[], help="measure this npm or uv repository"
)
parser.add_argument(
    "--check", action="append", default=[], help="with --project: time a landing with this check"
)
parser.add_argument("--setup", help="with --project: in place of the one that init proposes")
parser.add_argument("--beside", default=LAST_RELEASE, help="the release to run too, or none")
arguments = parser.parse_args()
if unknown := set(arguments.groups) - set(GROUPS):
    parser.error(f"no such group: {', '.join(unknown)}")

if arguments.beside != "none":
    add_release(arguments.beside)
print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n")
print(HEADING)
for source in arguments.project:
    with isolated_world(can_install=True) as world:
        real_project.measure(
            world, arguments.rounds, source.resolve(), arguments.setup, arguments.check
        )
usual = [] if arguments.project else [each for each in GROUPS if each not in OPTIONAL]
for name in arguments.groups or usual:
    measure = getattr(import_module(f"benchmarks.{GROUPS[name]}"), name)
    with isolated_world() as world:
        measure(world, arguments.rounds)
