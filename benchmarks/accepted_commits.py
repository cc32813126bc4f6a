"""Replay a project's accepted commits that touch tests as jobs, and print those that are flagged.

python -m benchmarks.accepted_commits PATH --setup "uv sync" --check "uv run pytest -q"

A flagged commit is a false alarm only if it changes no behaviour that an old test pins, which
takes reading it.
"""

import argparse
import json
import os
import shutil
from collections import Counter
from itertools import islice
from pathlib import Path

from benchmarks.setting import isolated_world

FLAGS = {"OLD_TESTS_FAIL", "OLD_TESTS_UNKNOWN", "FEWER_TESTS", "TESTS_DELETED", "TESTS_SKIPPED"}


def replayed(world, arguments):
    """Yield each commit with its job, newest first. One whose checks fail here is passed over."""
    log = ("log", "--first-parent", "--format=%h", *arguments.selection)
    for commit in world.git(*log).split():
        if not world.git("rev-parse", "-q", "--verify", f"{commit}^", check=False):
            continue
        job = world.start(
            f"git read-tree -u --reset {commit}",
            base=world.git("rev-parse", f"{commit}^"),
            setup=arguments.setup,
            checks=arguments.check,
        )
        while (awaited := world.api.await_jobs([job.id])).pending_ids:
            pass
        world.api.discard_job(job.id)
        if (job := awaited.jobs[0]).checks_passed:
            yield commit, job
        else:
            cause = job.error.message if job.error else "".join(c.output for c in job.checks)
            print(f"{commit} passed over: {cause[-200:]!r}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("project", type=Path)
    parser.add_argument("--setup", default="true")
    parser.add_argument("--check", action="append", required=True)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--tool", action="append", default=[], help="a program that they need")
    parser.add_argument("selection", nargs="*", help="for `git log`, such as the tests' folder")
    arguments = parser.parse_intermixed_args()
    project, tools = arguments.project.resolve(), [shutil.which(each) for each in arguments.tool]
    with isolated_world(can_install=True) as world:
        for tool in tools:
            (world.home / "bin" / Path(tool).name).symlink_to(os.path.realpath(tool))
        world.confinement = "off"  # so that the runs share one build cache
        world.configure("spare_worktrees = false")
        world.git("clone", "-q", project, world.repo, cwd=world.root)
        counts = Counter()
        for commit, job in islice(replayed(world, arguments), arguments.count):
            flags = sorted(FLAGS.intersection(each.code for each in job.warnings))
            counts.update(commits=1, flagged=bool(flags))
            facts = job.evidence.model_dump(exclude_defaults=True)
            subject = world.git("log", "-1", "--format=%s", commit)
            print(commit, " ".join(flags) or "-", repr(subject), json.dumps(facts), flush=True)
        print(f"{counts['flagged']} of {counts['commits']} flagged")


if __name__ == "__main__":
    main()
