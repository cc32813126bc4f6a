"""Review, diff, compare, and the warnings on a change."""

import os
import subprocess

import pytest

from tests.support.world import codes, refused


def pages(call, *arguments, **options):
    found = [call(*arguments, **options)]
    while found[-1].next_cursor:
        found.append(call(*arguments, **options, cursor=found[-1].next_cursor))
    return found


@pytest.mark.quick
def test_the_review_lists_each_kind_of_change(world):
    job = world.run("mv app.txt b.txt; rm README.md; printf '\\0' > c.bin; seq 3 > d")
    world.write({os.fsdecode(b"\xff"): ""}, job.worktree)
    review = world.api.review_job(job.id)
    assert [tuple(file.model_dump().values()) for file in review.files] == [
        ("README.md", None, "deleted", 0, 1, False),
        ("b.txt", "app.txt", "renamed", 0, 0, False),
        ("c.bin", None, "added", 0, 0, True),
        ("d", None, "added", 3, 0, False),
        ("\ufffd", None, "added", 0, 0, False),
    ]
    assert (review.blockers, review.strategies) == ([], ["squash", "merge", "apply"])
    assert "\\377" in world.api.get_job_diff(job.id, paths=["\ufffd"]).diff


def test_pages_stay_small_and_join_to_a_patch_whatever_the_users_settings(world):
    for key, value in (
        ("diff.noprefix", "true"),
        ("diff.external", "false"),
        ("color.ui", "always"),
        ("diff.suppressBlankEmpty", "true"),
        ("diff.renames", "false"),
    ):
        world.git("config", key, value)
    job = world.run("for n in $(seq 200); do echo $n > file-$n; done; mv app.txt 'a b'")
    odd = {"報告.md": "報" * 9000, "crlf": "a\r\nb\r\n", "control": '\x01"' * 9000}
    world.write(odd, job.worktree)
    reviews = pages(world.api.review_job, job.id)
    assert len({file.path for review in reviews for file in review.files}) == 204
    diffs = pages(world.api.get_job_diff, job.id)
    assert all(len(page.model_dump_json().encode()) < 11_000 for page in (*reviews, *diffs))

    patch = "".join(page.diff for page in diffs).encode()
    subprocess.run(["git", "apply", "--index"], input=patch, cwd=world.repo, check=True)
    head = reviews[0].job.head_commit
    assert world.git("write-tree") == world.git("rev-parse", f"{head}^{{tree}}")
    world.write({"file-99": "changed between two pages"}, job.worktree)
    assert world.api.get_job_diff(job.id, cursor=diffs[-2].next_cursor) == diffs[-1]
    for call in (world.api.get_job_diff, world.api.review_job):
        with refused("INVALID_ARGUMENT"):
            call(job.id, cursor="../../sidebranch.db")


def test_a_running_job_shows_its_work_so_far(world):
    job = world.start_held("echo live > a; echo other > b")
    diff = world.api.get_job_diff(job.id, paths=["a"]).diff
    assert "+live" in diff and "+other" not in diff
    review = world.api.review_job(job.id)
    assert (codes(review.blockers), len(review.files)) == (["JOB_RUNNING"], 2)


@pytest.mark.quick
def test_the_forecast_names_only_real_conflicts(world, edit_line):
    def job_on(number):
        return world.run(f'sed "{number}s/.*/$SIDEBRANCH_JOB_ID/" app.txt > n; mv n app.txt')

    stale = job_on(1)
    edit_line(world, 1, "main")
    world.git("commit", "-qam", "Main")
    one, rival, apart = job_on(5), job_on(5), job_on(15)

    def forecast(job):
        return [(each.job_id, each.paths) for each in world.api.review_job(job.id).conflicts_with]

    assert (forecast(one), forecast(rival)) == (
        [(rival.id, ["app.txt"])],
        [(one.id, ["app.txt"])],
    )
    assert forecast(apart) == forecast(stale) == []
    world.api.discard_job(rival.id)
    assert forecast(one) == []


def test_compare_puts_the_ready_first_and_keeps_the_order_otherwise(world):
    failing = world.run("echo same > a", checks=["false"])
    large, small = world.run("echo same > a; seq 9 > b"), world.run("echo same > a")
    result = world.api.compare_jobs([failing.id, large.id, small.id])
    assert [job.id for job in result.jobs] == [large.id, small.id, failing.id]
    assert [(file.path, file.identical) for file in result.files] == [("a", True), ("b", False)]
    assert result.files[1].changes == {large.id: "added +9 -0"}


def test_the_review_warns_of_what_is_easily_missed(world):
    tests = "def test_one():\n    pass\ndef test_two():\n    pass\n"
    world.commit({"tests/test_a.py": tests, "tests/test_b.py": tests, "kind": "a file\n"})
    job = world.run("rm kind; ln -s app.txt kind; mv tests/test_b.py tests/test_c.py")
    assert job.warnings == []
    token = "ghp_" + "a1" * 18
    world.write(
        {
            "tests/test_a.py": "@pytest.mark.skip\ndef test_one():\n    pass\n",
            ".github/workflows/ci.yml": "",
            ".husky/pre-commit": "true",
            ".sidebranch.toml": "#",
            "settings.py": f"{'x' * 100_000} TOKEN = '{token}'\n",
            "video": b"\0" * (6 << 20),
        },
        job.worktree,
    )
    os.symlink("../../elsewhere", f"{job.worktree}/tests/link")
    warnings = world.api.review_job(job.id).job.warnings
    assert {each.code: each.message.rpartition(": ")[2] for each in warnings} == {
        "TESTS_DELETED": "tests/test_a.py",
        "TESTS_SKIPPED": "tests/test_a.py",
        "CI_CHANGED": ".github/workflows/ci.yml",
        "HOOKS_CHANGED": ".husky/pre-commit",
        "CONFIG_CHANGED": ".sidebranch.toml",
        "LIKELY_SECRET": "settings.py",
        "HUGE_FILE": "video",
        "SYMLINK_LEAVES_REPOSITORY": "tests/link",
    }


@pytest.mark.quick
@pytest.mark.parametrize("how", ["squash", "merge", "apply", "kept"])
def test_the_diff_of_a_merged_job_is_what_landed(world, how):
    job = world.run("sed -i s/^10$/landed/ app.txt")
    world.commit({"later": "later\n"})
    world.api.merge_job(job.id, strategy="squash" if how == "kept" else how, keep=how == "kept")
    world.api.prune_jobs()
    diff = world.api.get_job_diff(job.id, context=0).diff
    assert diff.endswith("\n-10\n+landed\n") and "later" not in diff
    assert world.cli("diff", job.id, "-U1").stdout.endswith("\n 9\n-10\n+landed\n 11\n")
