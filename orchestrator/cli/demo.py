"""The `demo` command: a real MCP client takes jobs through the loop, in a temporary folder."""

import asyncio
import json
import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from orchestrator.cli import views
from orchestrator.cli.invocation import CommandCall
from orchestrator.cli.layout import fit, terminal_size
from orchestrator.cli.text import TICK, bold, cyan, diff_line, dim, safe
from orchestrator.errors import SidebranchError
from orchestrator.jobs.models import Job
from orchestrator.review.results import Review
from sandbox.git.client import Git
from sandbox.system.process import end_marked, python_command

_FILES = {
    "greet.sh": 'echo "Helo, $1!"\n',
    "test.sh": 'test "$(sh greet.sh world)" = "Hello, world!"\n',
    "NOTES.md": "# Notes\n",
    "CHANGES.md": "# Changes\n",
    # Stands in for the agents of the plan. Sent back with a conflict, it keeps both sides.
    "add.sh": """if grep -q '^<<<<<<<' CHANGES.md; then
    grep -v '^[<=>]' CHANGES.md > resolved && mv resolved CHANGES.md
else
    echo "echo $2" > "$1.sh" && echo "- $1.sh" >> CHANGES.md
    echo "<commit-message>Add $1.sh</commit-message>"
fi
""",
}
_PLAN = [
    {"name": "bye", "prompt": "sh add.sh bye Goodbye"},
    {"name": "thanks", "prompt": "sh add.sh thanks Thanks"},
    {"name": "welcome", "prompt": "echo 'QUESTION: In English or in French?'"},
    {"name": "all", "prompt": "sh add.sh all $(sh welcome.sh)", "after": ["welcome"]},
]
_GIT_SETTINGS = {"user.name": "Demo", "user.email": "demo@example.invalid", "commit.gpgSign": "no"}
_TASK = "Fix the typo in greet.sh, so that test.sh passes."
_SHELL_TASK = """echo 'echo "Hello, $1!"' > greet.sh && echo 'Fixed the typo in the greeting.'"""

Step = dict[str, Any]  # a tool call or a git command, with its result


def run_demo(call: CommandCall, agent: str) -> None:
    with tempfile.TemporaryDirectory(prefix="sidebranch-demo-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        try:
            outcome = asyncio.run(_play_with_server(call, folder, agent))
        finally:
            end_marked("SIDEBRANCH_HOME", str(folder / "home"))  # jobs outlive their server
    if isinstance(outcome, SidebranchError):
        raise outcome
    call.result({"steps": outcome})
    call.say("", f"{TICK} That was the whole loop. The temporary repository is gone.")
    call.say(
        *views.steps(
            ("install claude", "offer these tools to claude, codex or gemini"),
            ('run "…"', "start a job in your own repository"),
        )
    )


def _make_repository(path: Path) -> Git:
    path.mkdir()
    git = Git(path)
    git.run("init", "--initial-branch=main")
    for key, value in _GIT_SETTINGS.items():
        git.run("config", key, value)
    for name, content in _FILES.items():
        (path / name).write_text(content, encoding="utf-8")
    git.run("add", "--force", ".")
    git.run("commit", "--message=Add a greeting")
    (path / "NOTES.md").write_text("# Notes\nHalf a thought\n", encoding="utf-8")
    return git


async def _play_with_server(
    call: CommandCall, folder: Path, agent: str
) -> list[Step] | SidebranchError:
    """Return the demo's steps, or its error, which the client would wrap in a group if raised."""
    git = _make_repository(folder / "greeter")
    env = {key: value for key, value in os.environ.items() if not key.startswith("MCP_")}
    env["SIDEBRANCH_HOME"] = str(folder / "home")
    env["SIDEBRANCH_CONFIG"] = str(folder / "config.toml")
    program, *arguments = python_command("orchestrator.cli", "serve", "--tools", "core")
    server = StdioServerParameters(command=program, args=arguments, env=env, cwd=git.directory)
    with (folder / "server.log").open("w", encoding="utf-8") as log:
        async with Client(stdio_client(server, log)) as client:
            try:
                return await Demo(call, git, client).play(agent)
            except SidebranchError as error:
                return error


def _outcome(job: Job) -> str:
    resolved = "after resolving a conflict" * any(run.kind == "fix" for run in job.runs)
    return views.facts(bold(job.name), views.state(job), safe(job.question or resolved))


class Demo:
    def __init__(self, call: CommandCall, git: Git, client: Client) -> None:
        self._call, self._repository, self._client = call, git, client
        self._steps: list[Step] = []
        self._headings = 0

    async def play(self, agent: str) -> list[Step]:
        self._heading("A repository with a typo, and an edit that is not committed")
        self._git("status", "--short")

        self._heading("An MCP client hands the fix to an agent")
        prompt = _SHELL_TASK if agent == "shell" else _TASK
        job = await self._run_job("fix-typo", agent, prompt)

        self._heading("It reviews the result")
        review = Review.model_validate(await self._tool("review_job", job_id=job.id))
        self._show(*views.review(review, job.name, with_prompt=False), "")
        if not job.checks_passed:
            message = f"{agent} did not fix the typo. Its summary: {job.summary}"
            raise SidebranchError("CHECKS_FAILED", message)
        diff = await self._tool("get_job_diff", job_id=job.id)
        self._show(*map(diff_line, safe(diff["diff"]).splitlines()))

        self._heading("Only a merge changes the checkout, and the uncommitted edit stays")
        merge = {"job_id": job.id, "message": "Fix the greeting"}
        while (await self._tool("merge_job", **merge))["pending"]:
            pass
        self._git("log", "--oneline", "--no-decorate")
        self._git("status", "--short")

        self._heading("A job that goes wrong is discarded")
        job = await self._run_job("bad-idea", "shell", "rm greet.sh")
        await self._tool("discard_job", job_id=job.id)

        await self._play_plan()

        self._heading("Nothing is left behind")
        await self._tool("prune_jobs")
        self._git("branch")
        self._git("worktree", "list")
        return self._steps

    async def _play_plan(self) -> None:
        self._heading("One call starts a plan, which lands by itself or stops with a question")
        options = {"agent": "shell", "checks": ["sh test.sh"], "fix_attempts": 2}
        started = await self._tool("start_jobs", auto_merge=True, **options, tasks=_PLAN)
        ids = [job["id"] for job in started["jobs"]]
        jobs = await self._await(ids)
        self._show(*map(_outcome, jobs))

        self._heading("The answer lets that job go on, and the one that waited for it")
        await self._tool("follow_up_job", job_id="welcome", prompt="sh add.sh welcome Bienvenue")
        jobs = await self._await(ids)
        self._show(*map(_outcome, jobs))
        if stuck := [job for job in jobs if job.review != "merged"]:
            message = f"{stuck[0].name} did not land: {', '.join(stuck[0].reasons)}."
            raise SidebranchError("JOB_INCOMPLETE", message)
        self._git("log", "--oneline", "--no-decorate")
        self._git("show", "main:CHANGES.md")

    async def _await(self, ids: list[str]) -> list[Job]:
        while (waited := await self._tool("await_jobs", job_ids=ids))["pending_ids"]:
            pass
        return [Job.model_validate(job) for job in waited["jobs"]]

    async def _run_job(self, name: str, agent: str, prompt: str) -> Job:
        arguments = {"name": name, "agent": agent, "checks": ["sh test.sh"], "prompt": prompt}
        [job] = await self._await([(await self._tool("start_job", **arguments))["job"]["id"]])
        if job.error:
            raise SidebranchError(job.error.code, job.error.message)
        self._show(views.facts(views.state(job), job.branch or ""))
        return job

    async def _tool(self, tool: str, **arguments: Any) -> dict[str, Any]:
        words = " ".join(f"{name}={json.dumps(value)}" for name, value in arguments.items())
        call = f"{cyan(f'→ {tool}')} {dim(fit(words, terminal_size().columns - len(tool) - 6))}"
        self._show(call)
        answer = await self._client.call_tool(tool, arguments)
        result: dict[str, Any] = answer.structured_content or {}
        if answer.is_error:
            raise SidebranchError(**result["error"])
        self._steps.append({"tool": tool, "arguments": arguments, "result": result})
        return result

    def _git(self, *arguments: str) -> None:
        command, output = shlex.join(("git", *arguments)), self._repository.text(*arguments)
        self._steps.append({"command": command, "output": output})
        self._show(cyan(f"$ {command}"), *safe(output).splitlines())

    def _heading(self, heading: str) -> None:
        self._headings += 1
        self._call.say(*[""] * (self._headings > 1), bold(f"{self._headings}. {heading}"))

    def _show(self, *lines: str) -> None:
        self._call.say(*(f"   {each}".rstrip() for each in lines))
