"""Several real CLIs working as a team, directed through MCP."""

from tests.support.agents import RECORDED
from tests.support.mcp import connect
from tests.support.real_clis import changed_files, completed, follow_up, run, script, start


def test_attempts_a_dependency_and_a_conflict(confined_world):
    world = confined_world
    with connect(world) as client:
        # All get the same script, so gemini's attempt differs by the variable that it sets.
        task = script('RUN: echo "answer${GEMINI_CLI:+ gone wrong}" > answer.txt')
        attempts = client.ok(
            "start_attempts", prompt=task, agents=RECORDED, checks=["grep -qx answer answer.txt"]
        )["jobs"]
        ids = [completed(client, client.wait(job["id"]))["id"] for job in attempts]
        compared = client.ok("compare_jobs", job_ids=ids)["jobs"]
        assert [job["checks_passed"] for job in compared] == [True, True, False]
        best, _, worst = compared
        assert worst["agent"] == "gemini"
        assert client.error("merge_job", job_id=worst["id"])["code"] == "CHECKS_FAILED"

        dependent = run(client, "claude", "RUN: cp answer.txt copy.txt", after=[best["id"]])
        assert changed_files(client, completed(client, dependent)) == ["copy.txt"]
        assert client.error("merge_job", job_id=dependent["id"])["code"] == "DEPENDENCY_UNMERGED"
        client.ok("merge_job", job_id=best["id"], discard_other_attempts=True)
        assert sorted(world.job(id).review for id in ids) == ["discarded", "discarded", "merged"]
        client.ok("merge_job", job_id=dependent["id"])

        rivals = [
            start(client, agent, f"RUN: echo {agent} > answer.txt") for agent in ("codex", "claude")
        ]
        first, second = (completed(client, client.wait(job["id"])) for job in rivals)
        forecast = client.ok("review_job", job_id=first["id"])["conflicts_with"]
        assert [(each["job_id"], each["paths"]) for each in forecast] == [
            (second["id"], ["answer.txt"])
        ]
        client.ok("merge_job", job_id=first["id"])
        assert client.error("merge_job", job_id=second["id"])["code"] == "MERGE_CONFLICT"
        resolve = "RUN: sed -i '/^[<=>|]/d' answer.txt && sort -o answer.txt answer.txt"
        completed(client, follow_up(client, second, resolve, update=True))
        client.ok("merge_job", job_id=second["id"])
        client.ok("prune_jobs")

    assert (world.read("answer.txt"), world.read("copy.txt")) == ("claude\ncodex\n", "answer\n")
    assert world.git("rev-list", "--count", "main") == "5"
    assert world.git("status", "--porcelain", "--ignored") == ""
    world.assert_nothing_left()


def test_a_rate_limit_falls_back_on_another_agent(confined_world):
    world = confined_world
    with connect(world) as client:
        job = run(
            client,
            "codex",
            "RUN: mktemp -p . try.XXXX",
            "FAIL: 429 /responses",
            "SAY: Finished.",
            fallback=["claude"],
        )
        assert (completed(client, job)["agent"], job["summary"]) == ("claude", "Finished.")
        assert len(changed_files(client, job)) == 1  # it began from the same base
        limited, second = job["runs"]
        assert (limited["agent"], limited["error"]["code"]) == ("codex", "RATE_LIMITED")
        assert "try." in world.git("ls-tree", "--name-only", limited["head_commit"])
        assert job["cost_usd"] > max(limited["cost_usd"], second["cost_usd"])
        client.ok("merge_job", job_id=job["id"])
    world.assert_nothing_left()
