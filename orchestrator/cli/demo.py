"""The whole loop, driven by a real MCP client, in a repository and a home that are thrown away."""

import asyncio
import json
import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from orchestrator.cli import text, views
from orchestrator.cli.invocation import Call
from orchestrator.cli.layout import fit, terminal_size
from orchestrator.cli.text import TICK, bold, cyan, dim, safe
from orchestrator.errors import SidebranchError
from orchestrator.jobs.models import Job
from orchestrator.review.results import Review
from sandbox.git.client import Git
from sandbox.system.process import end_marked, python_command

_FILES = {
    "greet.sh": 'echo "Helo, $1!"\n',
    "test.sh": 'test "$(sh greet.sh world)" = "Hello, world!"\n',
    "NOTES.md": "# Notes\n",
}
_GIT_SETTINGS = {"user.name": "Demo", "user.email": "demo@example.invalid", "commit.gpgSign": "no"}
_TASK = "Fix the typo in greet.sh, so that test.sh passes."
_SHELL_TASK = """echo 'echo "Hello, $1!"' > greet.sh && echo 'Fixed the typo in the greeting.'"""
_DIFF_STYLES = {"+": text.green, "-": text.red, "@": cyan}


def run_demo(call: Call, agent: str) -> None:
    with _temporary_folder() as folder:
        demo = Demo(call, _make_repository(folder / "greeter"))
        outcome = asyncio.run(_as_client(demo, folder, agent))
    if isinstance(outcome, SidebranchError):
        raise outcome
    call.result({"steps": demo.steps})
    call.say("", f"{TICK} That was the whole loop. The temporary repository is gone.")
    call.say(
        *views.steps(
            ("install claude", "offer these tools to claude, codex or gemini"),
            ('run "…"', "start a job in your own repository"),
        )
    )


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="sidebranch-demo-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        try:
            yield folder
        finally:
            end_marked("SIDEBRANCH_HOME", str(folder / "home"))  # jobs outlive their server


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


async def _as_client(demo: "Demo", folder: Path, agent: str) -> SidebranchError | None:
    """A refusal is returned: raised, it would leave the client's task groups inside a group."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MCP_")}
    environment["SIDEBRANCH_HOME"] = str(folder / "home")
    environment["SIDEBRANCH_CONFIG"] = str(folder / "config.toml")
    program, *arguments = python_command("orchestrator.cli", "serve", "--tools", "core")
    server = StdioServerParameters(
        command=program, args=arguments, env=environment, cwd=demo.git.directory
    )
    with (folder / "server.log").open("w", encoding="utf-8") as log:
        async with Client(stdio_client(server, log)) as client:
            try:
                await demo.play(client, agent)
            except SidebranchError as error:
                return error
    return None


class Demo:
    def __init__(self, call: Call, git: Git) -> None:
        self.git = git
        self.steps: list[dict[str, Any]] = []
        self._call = call
        self._headings = 0

    async def play(self, client: Client, agent: str) -> None:
        self._heading("A repository with a typo, and an edit that is not committed")
        self._git("status", "--short")

        self._heading("An MCP client hands the fix to an agent")
        prompt = _SHELL_TASK if agent == "shell" else _TASK
        job = await self._run_job(client, "fix-typo", agent, prompt, checks=["sh test.sh"])

        self._heading("It reviews the result")
        review = Review.model_validate(await self._tool(client, "review_job", job_id=job.id))
        self._show(*views.review(review, with_prompt=False), "")
        if not job.checks_passed:
            message = f"{agent} did not fix the typo. Its summary: {job.summary}"
            raise SidebranchError("CHECKS_FAILED", message)
        diff = await self._tool(client, "get_job_diff", job_id=job.id)
        self._show(*(_DIFF_STYLES.get(e[:1], str)(e) for e in safe(diff["diff"]).splitlines()))

        self._heading("Only a merge changes the checkout, and the uncommitted edit stays")
        merge = {"job_id": job.id, "message": "Fix the greeting"}
        while (await self._tool(client, "merge_job", **merge))["pending"]:
            pass
        self._git("log", "--oneline", "--no-decorate")
        self._git("status", "--short")

        self._heading("A job that goes wrong is discarded")
        job = await self._run_job(client, "bad-idea", "shell", "rm greet.sh", checks=["sh test.sh"])
        await self._tool(client, "discard_job", job_id=job.id)

        self._heading("Nothing is left behind")
        await self._tool(client, "prune_jobs")
        self._git("branch")
        self._git("worktree", "list")

    async def _run_job(
        self, client: Client, name: str, agent: str, prompt: str, checks: list[str]
    ) -> Job:
        arguments = {"name": name, "agent": agent, "checks": checks, "prompt": prompt}
        ids = [(await self._tool(client, "start_job", **arguments))["job"]["id"]]
        while (waited := await self._tool(client, "await_jobs", job_ids=ids))["pending_ids"]:
            pass
        job = Job.model_validate(waited["jobs"][0])
        if job.error:
            raise SidebranchError(job.error.code, job.error.message)
        self._show(views.facts(views.state(job), job.branch or ""))
        return job

    async def _tool(self, client: Client, tool: str, **arguments: Any) -> dict[str, Any]:
        words = " ".join(f"{name}={json.dumps(value)}" for name, value in arguments.items())
        call = f"{cyan(f'→ {tool}')} {dim(fit(words, terminal_size().columns - len(tool) - 6))}"
        self._show(call)
        answer = await client.call_tool(tool, arguments)
        result: dict[str, Any] = answer.structured_content or {}
        if answer.is_error:
            raise SidebranchError(**result["error"])
        self.steps.append({"tool": tool, "arguments": arguments, "result": result})
        return result

    def _git(self, *arguments: str) -> None:
        command, output = shlex.join(("git", *arguments)), self.git.text(*arguments)
        self.steps.append({"command": command, "output": output})
        self._show(cyan(f"$ {command}"), *safe(output).splitlines())

    def _heading(self, heading: str) -> None:
        self._headings += 1
        self._call.say(*[""] * (self._headings > 1), bold(f"{self._headings}. {heading}"))

    def _show(self, *lines: str) -> None:
        self._call.say(*(f"   {each}".rstrip() for each in lines))
