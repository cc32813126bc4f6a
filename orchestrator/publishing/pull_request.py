"""Opening a pull request, through the forge's own command or by a URL."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode

from orchestrator.jobs.commit_message import private_files
from orchestrator.jobs.evidence import in_words
from orchestrator.jobs.records import SUMMARY_CHARS, JobRecord
from orchestrator.publishing.remote import Forge
from sandbox.git.client import REPOSITORY_VARIABLES
from sandbox.git.secrets import without_secrets

_TIMEOUT_SECONDS = 120
_PROMPT_CHARS = 200  # that a record holds


class ForgeFailed(Exception):
    @classmethod
    def of(cls, result: subprocess.CompletedProcess[str]) -> "ForgeFailed":
        return cls(f"{result.args[0]} said: {(result.stderr or result.stdout).strip()[-1000:]}")


@dataclass(frozen=True)
class PullRequest:
    """A request in `forge` for a branch in `source`, which is the same repository or a fork."""

    forge: Forge | None
    source: Forge | None
    branch: str
    base: str | None
    title: str
    body: str
    draft: bool

    @property
    def _host(self) -> str:
        return self.forge.host if self.forge else ""

    @property
    def _fork(self) -> Forge | None:
        source = self.source
        is_fork = source and self.forge and source.path.lower() != self.forge.path.lower()
        return source if is_fork else None

    @property
    def _head(self) -> str:
        return f"{self._fork.path.partition('/')[0]}:{self.branch}" if self._fork else self.branch

    def open(self, checkout: Path) -> str | None:
        """Open the request and return its URL, or None if the forge has no CLI installed."""
        commands = {"github": self._gh(), "gitlab": self._glab()}
        # A host's name need not say what it runs; then each command can judge for itself.
        fitting = [argv for forge, argv in commands.items() if forge in self._host]
        faults = []
        for argv in fitting or commands.values():
            if shutil.which(argv[0]):
                try:
                    return _create(argv, checkout)
                except ForgeFailed as fault:
                    faults.append(str(fault))
        if faults:
            raise ForgeFailed("\n".join(faults))
        return None

    def _gh(self) -> list[str]:
        argv = ["gh", "pr", "create", "--head", self._head]
        argv += ["--base", self.base] if self.base else []
        return [*argv, "--body", self.body, *self._shared_options()]

    def _glab(self) -> list[str]:
        argv = ["glab", "mr", "create", "--yes", "--source-branch", self.branch]
        argv += ["--target-branch", self.base] if self.base else []
        argv += ["--head", self.source.url] if self.source else []
        return [*argv, "--description", self.body, *self._shared_options()]

    def _shared_options(self) -> list[str]:
        repository = ["--repo", self.forge.url] if self.forge else []
        return ["--title", self.title, *repository, *(["--draft"] if self.draft else [])]

    @property
    def form_url(self) -> str | None:
        """Return the URL of the form in which a person can open the request."""
        if self.forge is None:
            return None
        source = self._fork or self.forge  # these two forms begin where the branch is
        if "gitlab" in self._host:
            title = f"Draft: {self.title}" if self.draft else self.title
            fields = {"source_branch": self.branch, "target_branch": self.base, "title": title}
            query = {f"merge_request[{name}]": value for name, value in fields.items() if value}
            return f"{source.url}/-/merge_requests/new?{urlencode(query)}"
        if self._host == "bitbucket.org":
            query = {"source": self.branch, **({"dest": self.base} if self.base else {})}
            return f"{source.url}/pull-requests/new?{urlencode(query)}"
        span = f"{self.base}...{self._head}" if self.base else self._head
        query = {"expand": "1", "title": self.title}
        return f"{self.forge.url}/compare/{quote(span, safe='/:')}?{urlencode(query)}"


def run_forge_command(argv: list[str], checkout: Path) -> subprocess.CompletedProcess[str]:
    unwanted = (*REPOSITORY_VARIABLES, "CLICOLOR_FORCE", "GH_FORCE_TTY")  # these colour gh's JSON
    try:
        return subprocess.run(
            argv,
            cwd=checkout,
            env={key: value for key, value in os.environ.items() if key not in unwanted},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ForgeFailed(f"{argv[0]} gave no answer within {_TIMEOUT_SECONDS} s.") from None


def _create(argv: list[str], checkout: Path) -> str:
    result = run_forge_command(argv, checkout)
    # Where the branch has a request already, gh fails and names it.
    urls = re.findall(
        r"https?://\S+/(?:pull|merge_requests)/\d+", f"{result.stderr}\n{result.stdout}"
    )
    if urls and (result.returncode == 0 or "already exists" in result.stderr):
        return str(urls[-1])
    raise ForgeFailed.of(result)


def request_body(job: JobRecord, change: str) -> str:
    """Return the request's description.

    Each part is a code block, so that an agent's text can't mention people, close issues or run
    GitLab's quick actions.
    """
    checks = [f"{'passed' if each.passed else 'FAILED'}: {each.name}" for each in job.checks]
    parts = {
        "Change": change[:SUMMARY_CHARS],
        "Task": _drop_cut_word(job.prompt) if len(job.prompt) >= _PROMPT_CHARS else job.prompt,
        "Summary": job.run.summary or "",
        "Checks": "\n".join(checks),
        "Evidence": "\n".join(in_words(job.current_evidence)) if job.checks_passed else "",
    }
    body = "\n\n".join(f"### {name}\n\n{_fenced(text)}" for name, text in parts.items() if text)
    return without_secrets(body, private_files(job))


def _drop_cut_word(cut: str) -> str:
    """Drop the last word of a truncated text, since half a secret would not be redacted."""
    return re.sub(r"\S*\Z", "…", cut, count=1)


def _fenced(text: str) -> str:
    text = without_secrets(text)
    # GitLab knows only fences of three backticks, so the text gives way and not the fence.
    quoted = re.sub("`{3,}", lambda run: "'" * len(run[0]), text.replace("\0", "").strip())
    return f"```text\n{quoted}\n```"
