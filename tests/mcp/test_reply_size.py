"""A reply about many jobs stays small, and one about a job that runs again has nothing old."""

from orchestrator.errors import SidebranchError
from orchestrator.mcp.reply_size import MOST_BYTES, fitted
from orchestrator.mcp.results import as_json
from orchestrator.review.results import AwaitedReviews, Landed, Queued
from tests.support.mcp import connect


def test_a_hundred_jobs_fit_and_a_follow_up_repeats_no_old_output(world):
    red = world.run("seq 500 > a; seq 500", checks=["cat a; test -e b"])
    [brief] = world.api.await_jobs([red.id], with_review=True).reviews.values()
    ready = {"ready": True, "reasons": [], "needs_someone": False}
    for name, reds in (("task", {70}), ("報告" * 50, set(range(100)))):
        jobs = [
            red.model_copy(update={"id": f"{n:08}", "name": name, **({} if n in reds else ready)})
            for n in range(100)
        ]
        awaited = AwaitedReviews(jobs=jobs, pending_ids=[], reviews={j.id: brief for j in jobs})
        error = SidebranchError("CHECKS_FAILED", "It fails.", checks=[dict(red.checks[0])])
        landed = {"commit": "c" * 64, "operation_id": "0" * 19}
        results = [
            Landed(job_id=job.id, name=name, **(landed if job.ready else error.to_json()))
            for job in jobs
        ]
        for is_lean in (False, True):
            shown = fitted(awaited, is_lean=is_lean)
            merged = fitted(Queued(results=results, pending=False), is_lean=is_lean)
            assert max(len(as_json(each).encode()) for each in (shown, merged)) <= MOST_BYTES
            assert [(j["id"], j["ready"]) for j in shown["jobs"]] == [(j.id, j.ready) for j in jobs]
            assert [bool(each.get("commit")) for each in merged["results"]] == [
                job.ready for job in jobs
            ]
            urgent = shown["jobs"][min(reds)]
            assert urgent["checks"] and shown["reviews"][urgent["id"]]["blockers"]

    with connect(world) as server:
        queued = server.ok("follow_up_job", job_id=red.id, prompt="true")["job"]
        assert (queued["checks"], queued["checks_passed"], queued["summary"]) == ([], None, None)
        world.wait(red.id)
        done = server.ok("follow_up_job", job_id=red.id, prompt="touch b", wait_seconds=100)
        assert done["job"]["ready"] and [each["path"] for each in done["files"]] == ["a", "b"]
