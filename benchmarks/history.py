"""The same calls after 10,000 past jobs and after 10."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial

from benchmarks.loop import Delegated, edit_ten_files
from benchmarks.setting import compare, generate_repository, timed
from orchestrator.jobs.home import Home
from orchestrator.jobs.store import Store
from tests.support.mcp import connect


def _multiply(world, repo, state, count):
    """Copy a real merged job: its rows, its folder and its refs, which stay for 30 days."""
    store = Store(Home(state))
    [(job_id,)] = store.database.execute("SELECT id FROM jobs")
    [(operation_id,)] = store.database.execute("SELECT id FROM operations")
    refs = world.git(
        "for-each-ref", "--format=create %(refname) %(objectname)", "refs/sidebranch", cwd=repo
    )
    commands = []
    with store.transaction() as database:
        tables = {
            name: database.execute(f"SELECT * FROM {name}").fetchone()
            for name in ("jobs", "operations", "spending")
        }
        for number in range(1, count):
            new_job, new_operation = f"{number:08x}", f"{number + count:08x}"

            def renamed(text, job=new_job, operation=new_operation):
                return text.replace(job_id, job).replace(operation_id, operation)

            for table, row in tables.items():
                values = [renamed(each) if isinstance(each, str) else each for each in row]
                if table != "spending":
                    values[0] = None  # the next in sequence
                database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", values)
            shutil.copytree(state / "data" / job_id, state / "data" / new_job, symlinks=True)
            commands.append(renamed(refs) + "\n")
    subprocess.run(
        ["git", "-C", repo, "update-ref", "--stdin"], input="".join(commands).encode(), check=True
    )


def _time_find(server):
    return timed(lambda: [server.ok("find_jobs") for _ in range(20)]) / 20


def _time_start(server):
    ids = []
    seconds = timed(
        lambda: ids.append(server.ok("start_job", prompt="true", agent="shell")["job"]["id"])
    )
    server.wait(ids[0])
    return seconds


def _time_review(server):
    job_id = server.run(edit_ten_files())["id"]
    seconds = timed(lambda: server.ok("review_job", job_id=job_id))
    server.ok("discard_job", job_id=job_id)
    return seconds


def history(world, rounds):
    with ExitStack() as stack:
        servers = []
        for count in (10_000, 10):
            repo, state = world.root / f"repo-{count}", world.root / f"state-{count}"
            generate_repository(world, 1000, repo)
            server = stack.enter_context(connect(world, cwd=repo, env={"SIDEBRANCH_HOME": state}))
            Delegated(server).whole_loop()
            _multiply(world, repo, state, count)
            servers.append(server)
        os.sync()
        calls = {"find_jobs": _time_find, "start_job": _time_start, "review_job": _time_review}
        for name, call in calls.items():
            measures = [partial(call, server) for server in servers]
            compare(world, f"`{name}` with 10,000 past jobs", *measures, 1.2, rounds)
