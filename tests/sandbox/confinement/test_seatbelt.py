"""The back end for macOS, whose library enforces the same grants with Landlock here."""

import os
import subprocess
import sys

import pytest

from sandbox.confinement import back_ends, bubblewrap, landlock, seatbelt
from sandbox.confinement.policy import Policy

AS_ON_A_MAC = """\
from sandbox.confinement import back_ends, seatbelt
back_ends.BACK_ENDS[:] = [seatbelt]
"""


@pytest.fixture(autouse=True)
def _only_seatbelt(landlock_world, monkeypatch):
    monkeypatch.setattr(back_ends, "BACK_ENDS", [seatbelt])


def test_the_deepest_rule_decides_whatever_the_names(world):
    names = ("open/a", "open/secret/a", "closed/a", "closed/shown/a", 'a "b": (c)/a', "Icon\r")
    world.write(dict.fromkeys(names, "text\n"), world.home)
    (world.home / "link").symlink_to("closed")
    (world.home / "broken").symlink_to("nowhere")
    policy = Policy(
        writable=(world.home / "open", world.home / 'a "b": (c)'),
        readable=(world.home / "closed/shown",),
        hidden=(world.home / "closed", world.home / "open/secret"),
    )
    script = 'for f; do grep -q . "$f" && printf r; (echo >> "$f") && printf w; printf ,; done'
    argv = back_ends.confine(policy, ["sh", "-c", script, "sh", *names[:5], "link/a"], world.home)
    assert subprocess.run(argv, cwd=world.home, capture_output=True).stdout == b"rw,,,r,rw,,"


@pytest.mark.cold
def test_a_job_commits_is_checked_and_lands(world, monkeypatch):
    world.write({"site/sitecustomize.py": AS_ON_A_MAC, ".ssh/id": "made up"}, world.home)
    monkeypatch.setenv("PYTHONPATH", str(world.home / "site"))
    task = (
        f"echo 1 > new.txt; git add .; git commit -qm New; touch ~/out '{world.repo}/out';"
        " cat ~/.ssh/id; mktemp > /dev/null && echo Done"
    )
    job = world.run(task, checks=["test -f new.txt"])
    assert (job.confinement, job.summary, job.checks[0].passed) == ("seatbelt", "Done", True)
    world.api.merge_job(job.id)
    assert world.read("new.txt") == "1\n" and not list(world.root.glob("*/out"))


def test_what_needs_namespaces_is_refused_with_a_reason():
    assert back_ends.probe() is None and "bubblewrap" in back_ends.probe(needs_namespaces=True)


@pytest.mark.parametrize("back_end", [bubblewrap, landlock, seatbelt])
@pytest.mark.parametrize(
    ("argv", "words"), [(None, "write outside"), (["true"], "status 0"), (["/none"], "No such")]
)
def test_a_back_end_that_fails_its_trial_counts_as_absent(monkeypatch, back_end, argv, words):
    monkeypatch.setattr(back_ends, "BACK_ENDS", [back_end])
    monkeypatch.setattr(back_end, "wrap", lambda _, command, cwd: argv or command)
    assert words in back_ends.probe()


def test_nono_accepts_the_rules_for_a_mac_whose_temporary_folder_is_open(world, monkeypatch):
    (temporary := world.root / "T").mkdir()
    policy = Policy(open_to_links=(world.root / 'a "(b',))
    with monkeypatch.context() as mac:
        mac.setattr(sys, "platform", "darwin")
        mac.setattr(os, "confstr", lambda _: f"{temporary}/")
        argv = seatbelt.wrap(policy, ["mktemp"], world.home)
    assert any("vnode-type SYMLINK" in each for each in argv)
    made = subprocess.check_output(argv, env={"PATH": os.defpath}, text=True)
    assert made.startswith(f"{temporary}/")
