"""A real CLI on a real Temporal worker."""

from contextlib import closing

from tests.support.cluster import Cluster, temporal_server
from tests.support.mcp import connect
from tests.support.real_clis import completed, follow_up, run
from tests.support.tools import require


def test_a_worker_runs_codex_with_its_own_key_and_resumes_it(world, monkeypatch):
    with temporal_server(world.root, require("temporal")) as address:
        monkeypatch.setenv("TEMPORAL_ADDRESS", address)
        with closing(Cluster(world)) as cluster:
            cluster.add_worker("one", 'confinement = "required"')
            monkeypatch.delenv("OPENAI_API_KEY")
            with connect(world) as client:
                directives = ("WRITE: one.txt first", "SAY: Wrote it.")
                job = completed(client, run(client, "codex", *directives, runner="cluster"))
                assert (job["summary"], job["confinement"]) == ("Wrote it.", "bubblewrap")
                again = completed(client, follow_up(client, job, "WRITE: two.txt second"))
                assert again["cost_usd"] > job["cost_usd"] > 0
                assert "recap" not in client.ok("get_job_log", job_id=job["id"])["text"]
                client.ok("merge_job", job_id=job["id"])
                client.ok("prune_jobs")
            assert cluster.remote_refs() == ["refs/heads/main"]
    assert (world.read("one.txt"), world.read("two.txt")) == ("first\n", "second\n")
    world.assert_nothing_left()
