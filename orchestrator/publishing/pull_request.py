"""Opening a pull request, through the forge's own command or by a URL."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode

from orchestrator.jobs.records import JobRecord
from orchestrator.publishing.remote import Forge
from sandbox.git.client import REPOSITORY_VARIABLES

_SECONDS = 120


class NotOpened(Exception):
    """The forge's command ran, and opened nothing."""


@dataclass(frozen=True)
class PullRequest:
    forge: Forge | None
    branch: str
    base: str | None
    title: str
    body: str
    draft: bool

    @property
    def _host(self) -> str:
        return self.forge.host if self.forge else ""

    def open(self, checkout: Path) -> str | None:
        """Its URL, or None if no command for this forge is installed."""
        commands = {"github": self._gh(), "gitlab": self._glab()}
        # A host's name need not say what it runs; then each command can judge for itself.
        fitting = [argv for forge, argv in commands.items() if forge in self._host]
        faults = []
        for argv in fitting or commands.values():
            if shutil.which(argv[0]):
                try:
                    return _create(argv, checkout)
                except NotOpened as fault:
                    faults.append(str(fault))
        if faults:
            raise NotOpened("\n".join(faults))
        return None

    def _gh(self) -> list[str]:
        argv = ["gh", "pr", "create", "--head", self.branch]
        argv += ["--base", self.base] if self.base else []
        return [*argv, "--body", self.body, *self._shared_options()]

    def _glab(self) -> list[str]:
        argv = ["glab", "mr", "create", "--yes", "--source-branch", self.branch]
        argv += ["--target-branch", self.base] if self.base else []
        return [*argv, "--description", self.body, *self._shared_options()]

    def _shared_options(self) -> list[str]:
        repository = ["--repo", self.forge.url] if self.forge else []
        return ["--title", self.title, *repository, *(["--draft"] if self.draft else [])]

    @property
    def form_url(self) -> str | None:
        """The page on which a person can open it."""
        if self.forge is None:
            return None
        if "gitlab" in self._host:
            title = f"Draft: {self.title}" if self.draft else self.title
            fields = {"source_branch": self.branch, "target_branch": self.base, "title": title}
            query = {f"merge_request[{name}]": value for name, value in fields.items() if value}
            return f"{self.forge.url}/-/merge_requests/new?{urlencode(query)}"
        if self._host == "bitbucket.org":
            query = {"source": self.branch, **({"dest": self.base} if self.base else {})}
            return f"{self.forge.url}/pull-requests/new?{urlencode(query)}"
        span = f"{self.base}...{self.branch}" if self.base else self.branch
        query = {"expand": "1", "title": self.title}
        return f"{self.forge.url}/compare/{quote(span)}?{urlencode(query)}"


def _create(argv: list[str], checkout: Path) -> str:
    try:
        result = subprocess.run(
            argv,
            cwd=checkout,
            env={
                key: value for key, value in os.environ.items() if key not in REPOSITORY_VARIABLES
            },
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise NotOpened(f"{argv[0]} gave no answer within {_SECONDS} s.") from None
    # Where the branch has a request already, gh fails and names it.
    urls = re.findall(
        r"https?://\S+/(?:pull|merge_requests)/\d+", f"{result.stderr}\n{result.stdout}"
    )
    if urls and (result.returncode == 0 or "already exists" in result.stderr):
        return str(urls[-1])
    raise NotOpened(f"{argv[0]} said: {(result.stderr or result.stdout).strip()[-1000:]}")


def describe(job: JobRecord) -> str:
    """The request's text. In a code block, an agent's words can't mention people, close issues
    or run GitLab's quick actions."""
    checks = [
        f"{'passed' if each.passed else 'FAILED'}: {each.name}" for each in job.current_checks
    ]
    parts = {"Task": job.prompt, "Summary": job.run.summary or "", "Checks": "\n".join(checks)}
    return "\n\n".join(f"### {name}\n\n{_fenced(text)}" for name, text in parts.items() if text)


def _fenced(text: str) -> str:
    # GitLab knows only fences of three backticks, so the text gives way and not the fence.
    quoted = re.sub("`{3,}", lambda run: "'" * len(run[0]), text.replace("\0", "").strip())
    return f"```text\n{quoted}\n```"
