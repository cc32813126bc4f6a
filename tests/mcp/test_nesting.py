import json
import sys

CLIENT = """
import json, os, sys, anyio
from mcp import Client, StdioServerParameters

async def main():
    # Like codex, the SDK gives a server only a few basic variables.
    env = {"SIDEBRANCH_HOME": sys.argv[1]}
    command = os.path.join(os.path.dirname(sys.executable), "sidebranch")
    async with Client(StdioServerParameters(command=command, args=["serve"], env=env)) as client:
        tools = (await client.list_tools()).tools
        result = await client.call_tool("find_jobs", {})
    print(json.dumps([len(tools), result.structured_content.get("error", {}).get("code")]))

anyio.run(main)
"""


def seen_from_a_job(world, home):
    world.commit({"client.py": CLIENT})
    job = world.run(f"{sys.executable} client.py {home}")
    assert job.status == "completed", world.api.get_job_log(job.id).text
    return json.loads(job.summary)


def test_a_server_inside_a_job_offers_no_tools(either_world):
    assert seen_from_a_job(either_world, either_world.state) == [0, "ACCESS_DENIED"]


def test_a_server_with_a_home_of_its_own_works_inside_a_job(world):
    assert seen_from_a_job(world, world.root / "own") == [30, None]
