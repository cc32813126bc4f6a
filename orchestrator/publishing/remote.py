"""Choosing a git remote, and pushing to it."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from orchestrator.errors import SidebranchError
from sandbox.git.client import Git, GitError
from sandbox.git.repository import Repository

_PUSH_SECONDS = 600
_SCP_FORM = re.compile(r"(?:[^/@]+@)?([^/:]+):(?!//)(.+)")


@dataclass(frozen=True)
class Forge:
    """Where a repository is on the web. It never holds the credentials of its URL."""

    host: str
    path: str
    scheme: str = "https"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.host}/{self.path}"


def forge_of(url: str) -> Forge | None:
    """None for a folder on this machine."""
    if short := _SCP_FORM.fullmatch(url):
        url = f"ssh://{short[1]}/{short[2]}"
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    path = parts.path.strip("/").removesuffix(".git")
    if not parts.hostname or not path:
        return None
    if parts.scheme in ("http", "https"):
        return Forge(parts.netloc.rpartition("@")[2], path, parts.scheme)
    return Forge(parts.hostname, path)  # an SSH port is not the web's


@dataclass(frozen=True)
class Remote:
    repository: Repository
    name: str

    @property
    def forge(self) -> Forge | None:
        expanded = _git(self.repository).text("remote", "get-url", "--push", "--", self.name)
        return forge_of(expanded) or forge_of(_setting(self.repository, f"remote.{self.name}.url"))

    def name_for(self, branch: str) -> str:
        """What a local branch is called here."""
        if _setting(self.repository, f"branch.{branch}.remote") != self.name:
            return branch
        upstream = _setting(self.repository, f"branch.{branch}.merge")
        return upstream.removeprefix("refs/heads/") or branch

    def tip(self, branch: str) -> str | None:
        """As of the last fetch."""
        return self.repository.resolve(f"refs/remotes/{self.name}/{branch}")

    def push(self, commit: str, branch: str, *, replacing: str | None) -> None:
        """Only `replacing`, which we pushed ourselves, may be overwritten."""
        git, ref = _git(self.repository), f"refs/heads/{branch}"
        options = ["--no-follow-tags", "--recurse-submodules=no"]
        if replacing and not self.repository.is_ancestor(replacing, commit):
            options.append(f"--force-with-lease={ref}:{replacing}")
        try:
            if (self.repository.common_dir / "lfs" / "objects").is_dir():
                # Git LFS uploads from a hook, and we run none.
                git.run("lfs", "push", "--", self.name, commit, timeout=_PUSH_SECONDS)
            git.run("push", *options, "--", self.name, f"{commit}:{ref}", timeout=_PUSH_SECONDS)
        except GitError as error:
            reason = "\n".join(
                each for each in error.reason.splitlines() if not each.startswith("hint:")
            )
            raise SidebranchError(
                "GIT_FAILED",
                f"The push to {self.name} failed: {reason}\nIf {branch} has new commits there,"
                " pull them into the job's worktree. A login must work without a prompt, through"
                " a credential helper or ssh-agent.",
            ) from error


def choose_remote(repository: Repository, chosen: str | None, target: str | None) -> Remote:
    """As `git push` would on the target."""
    names = _git(repository).text("remote").split()
    if not names:
        message = "This repository has no remote. Add one with `git remote add origin URL`."
        raise SidebranchError("INVALID_ARGUMENT", message)
    if chosen is None:
        keys = (f"branch.{target}.pushRemote", "remote.pushDefault", f"branch.{target}.remote")
        wanted = [*(_setting(repository, key) for key in keys), "origin"]
        only = names[0] if len(names) == 1 else None
        chosen = next((name for name in wanted if name in names), only)
    if chosen not in names:
        fault = f"There is no remote {chosen[:100]!r}" if chosen else "There are several remotes"
        message = f"{fault}. Give --remote with one of: {', '.join(names)}."
        raise SidebranchError("INVALID_ARGUMENT", message)
    assert chosen
    return Remote(repository, chosen)


def _git(repository: Repository) -> Git:
    # Not in the git directory: a remote's URL may be a path from the top of the checkout.
    return Git(repository.root)


def _setting(repository: Repository, key: str) -> str:
    return _git(repository).text("config", "--get", key, ok=(0, 1))
