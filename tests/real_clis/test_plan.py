"""A plan lands by itself through the real CLIs, past a conflict, a limit and its server's death."""

import signal

from tests.support.mcp import connect
from tests.support.real_clis import requests_with, script
from tests.support.world import signal_all, wait_until

RESOLVE = "RESOLVE: sed -i '/^[<=>]\\{7\\}/d' CHANGES"


def task(name, agent, *first, **arguments):
    lines = (*first, f"RUN: echo {name} >> CHANGES", RESOLVE)
    return {"name": name, "agent": agent, "prompt": f"Add {name}\n{script(*lines)}", **arguments}


def test_a_plan_lands_with_no_server(confined_world):
    world, checked = confined_world, confined_world.share_folder() / "checked"
    world.commit({"CHANGES": ""})
    tasks = [
        task("a", "codex"),
        task("b", "claude"),
        task("c", "gemini", "RUN: touch c", f"LIMIT: 5 {world.root.name}", after=["a", "b"]),
    ]
    checks = [f"git rev-parse HEAD^{{tree}} >> {checked}"]
    with connect(world) as client:
        started = client.ok("start_jobs", tasks=tasks, checks=checks, auto_merge=True)["jobs"]
        signal_all(wait_until(lambda: world.processes("serve")), signal.SIGKILL)
    wait_until(lambda: "c" in world.read("CHANGES"), "the plan to land", timeout=280)

    a, b, c = (world.wait(job["id"]) for job in started)
    assert sorted(run.kind for run in (*a.runs, *b.runs)) == ["first", "first", "fix"]
    assert (c.runs[0].error.code, c.review) == ("RATE_LIMITED", "merged")
    assert requests_with("A usage limit ended your last turn")
    assert sorted(world.git("log", "-3", "--format=%B").split("\n\n")) == [
        "Add a",
        "Add b",
        "Add c",
    ]
    assert sorted(world.read("CHANGES").split()) == ["a", "b", "c"]
    assert set(world.git("log", "-3", "--format=%T").split()) <= set(world.read(checked).split())
