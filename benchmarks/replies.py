"""What an orchestrating agent pays, with `--lean`: calls, and their structured results."""

from benchmarks.setting import report
from orchestrator.mcp.results import as_json
from tests.support.mcp import connect


class _Counting:
    def __init__(self, server):
        self._server, self.calls, self.size = server, 0, 0

    def __call__(self, tool, **arguments):
        reply = self._server.ok(tool, **arguments)
        self.calls, self.size = self.calls + 1, self.size + len(as_json(reply).encode())
        return reply

    def report(self, title, calls, kilobytes):
        report(title, self.calls, "calls", calls)
        report(title, self.size / 1000, "KB", kilobytes)


def _task(number, **arguments):
    prompt = f"sed 's/^{number}$/edited/' app.txt > new; cat new > app.txt; rm new; echo {_REPORT}"
    return {"name": f"task-{number}", "prompt": prompt, **arguments}


_REPORT = "I changed the line as asked, and ran the tests, which pass. Nothing else was touched."


def replies(world, _rounds):
    world.make_repo()
    with connect(world, "--lean") as server:
        call = _Counting(server)
        started = call("start_job", **_task(1), agent="shell", wait_seconds=45)
        assert "+edited" in started["diff"]
        assert call("merge_job", job_id=started["job"]["id"])["commit"]
        call.report("a one-line change: start, see its diff, merge", 2, 1.5)

        call = _Counting(server)
        tasks = [_task(number) for number in (4, 7, 10, 13)]
        tasks += [_task(16, after=["task-4"]), _task(19, after=["task-16"])]
        planned = call("start_jobs", tasks=tasks, agent="shell", checks=["true"])
        ids = [job["id"] for job in planned["jobs"]]
        reviews = call("await_jobs", job_ids=ids, with_review=True)["reviews"]
        assert all("+edited" in reviews[each]["diff"] for each in ids)
        assert all(each["commit"] for each in call("merge_jobs", job_ids=ids)["results"])
        call.report("six small tasks, two of them dependent: start, review, land", 3, 10)

        for title in ("the list of tools", "the same with `publish_job`"):
            options = {"mode": "json", "by_alias": True, "exclude_none": True}
            listed = [tool.model_dump(**options) for tool in server.tools().values()]
            report(title, len(as_json(listed).encode()) / 1000, "KB", 15)
            world.configure("allow_publish = true")
    _hundred_jobs(world)


def _hundred_jobs(world):
    """Report the largest reply of each tool, without `--lean`. A tenth of the jobs fail."""
    work = f"yes | head -50 > $SIDEBRANCH_JOB_ID; echo {_REPORT}"
    tasks = [{"name": f"many-{n}", "prompt": f"{work}; test {n % 10} != 0"} for n in range(100)]
    largest = {}
    with connect(world) as server:

        def call(tool, **arguments):
            reply = server.ok(tool, **arguments)
            largest[tool] = max(largest.get(tool, 0), len(as_json(reply).encode()))
            return reply

        ids = [job["id"] for job in call("start_jobs", tasks=tasks, agent="shell")["jobs"]]
        while server.ok("await_jobs", job_ids=ids[-1:])["pending_ids"]:
            pass
        while call("await_jobs", job_ids=ids, with_review=True)["pending_ids"]:
            pass
        assert call("find_jobs")["jobs"][0]["reasons"] == ["failed"]
        assert sum("commit" in each for each in call("merge_jobs", job_ids=ids)["results"]) == 90
        assert len(call("undo_operation")["jobs"]) == 90
    for tool, size in largest.items():
        report(f"100 jobs: `{tool}`", size / 1000, "KB", 20)
