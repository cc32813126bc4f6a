"""Choosing a git remote, pushing to it and fetching from it."""

import os
import re
import shlex
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from orchestrator.errors import SidebranchError
from sandbox.git.client import Git, GitError
from sandbox.git.repository import Repository
from sandbox.git.secrets import without_secrets

_SECONDS = 600
_LOGIN = "A login must work without a prompt, through a credential helper or ssh-agent."
_SSH_SECONDS = 10
_SSH_ONLY = {
    "ssh.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
    "altssh.bitbucket.org": "bitbucket.org",
}
_SCP_FORM = re.compile(r"(?:[^/@]+@)?([^/:]+):(?!//)(.+)")


@dataclass(frozen=True)
class Forge:
    """A repository's web address, without any credentials."""

    host: str
    path: str
    scheme: str = "https"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.host}/{self.path}"


def forge_of(url: str, real_host: Callable[[str], str] = str) -> Forge | None:
    """Parse a remote's URL, or return None for a local path. `real_host` resolves SSH aliases."""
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
    host = real_host(parts.hostname) if "ssh" in parts.scheme else parts.hostname
    return Forge(_SSH_ONLY.get(host, host), path)  # an SSH port is not the web's


def _ssh_host(repository: Repository, alias: str) -> str:
    """Resolve an alias with `ssh -G`, which reads the user's config and connects to nothing."""
    own = os.environ.get("GIT_SSH_COMMAND") or _setting(repository, "core.sshCommand")
    for ssh in filter(None, (own, "ssh")) if alias[0].isalnum() else ():
        with suppress(subprocess.TimeoutExpired):
            settings = subprocess.run(
                ["sh", "-c", f'{ssh} -G "$1"', "sh", alias],
                cwd=repository.root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SSH_SECONDS,
            ).stdout.decode(errors="replace")
            if found := re.search(r"^hostname ([\w.-]+)$", settings, re.MULTILINE):
                # A tunnel or a bare address is only the way in to a host that has a name.
                is_way_in = "." in alias and re.fullmatch(r"localhost|[\d.]+", found[1])
                return alias if is_way_in else found[1]
    return alias


@dataclass(frozen=True)
class GitRemote:
    repository: Repository
    name: str

    def forge(self, *, for_pushing: bool) -> Forge | None:
        repository, options = self.repository, ["--push"] * for_pushing
        expanded = _git(repository).text("remote", "get-url", *options, "--", self.name)
        keys = [f"remote.{self.name}.{key}" for key in (*["pushurl"] * for_pushing, "url")]
        urls = [expanded, *(_setting(repository, key) for key in keys)]
        forges = (forge_of(url, partial(_ssh_host, repository)) for url in urls)
        return next(filter(None, forges), None)

    def upstream(self, target: str | None) -> "GitRemote":
        """Return the remote that this one is a fork of, or else this one."""
        repository = self.repository
        names = _git(repository).text("remote").split()
        chosen = [
            name
            for name in names
            for tool in ("gh", "glab")
            if _setting(repository, f"remote.{name}.{tool}-resolved") == "base"
        ]
        tracked = _setting(repository, f"branch.{target}.remote")
        wanted = [*chosen, *([tracked] if tracked != self.name else []), "upstream"]
        for other in (GitRemote(repository, name) for name in wanted if name in names):
            ours, theirs = self.forge(for_pushing=True), other.forge(for_pushing=False)
            is_fetched = repository.refs(f"refs/remotes/{other.name}/")
            lacks_target = target and is_fetched and not other.tip(other.name_for(target))
            if ours and theirs and ours.host == theirs.host and not lacks_target:
                return other
        return self

    def name_for(self, branch: str) -> str:
        if _setting(self.repository, f"branch.{branch}.remote") != self.name:
            return branch
        upstream = _setting(self.repository, f"branch.{branch}.merge")
        return upstream.removeprefix("refs/heads/") or branch

    def tip(self, branch: str) -> str | None:
        """Return the branch's commit as of the last fetch."""
        return self.repository.resolve(f"refs/remotes/{self.name}/{branch}")

    def fetch(self, branch: str) -> str:
        """Fetch one branch from where pushes go, and return its commit."""
        source = _setting(self.repository, f"remote.{self.name}.pushurl") or self.name
        options = ("--no-tags", "--no-prune", "--no-write-fetch-head", "--recurse-submodules=no")
        refspec = f"+refs/heads/{branch}:refs/remotes/{self.name}/{branch}"
        try:
            _git(self.repository).run("fetch", *options, "--", source, refspec, timeout=_SECONDS)
        except GitError as error:
            message = (
                f"{branch} can't be fetched from {self.name}: {error.reason}\nIf it was deleted"
                f" there, publish again. {_LOGIN}"
            )
            raise SidebranchError("GIT_FAILED", message) from error
        return str(self.tip(branch))

    def pre_push(self, commit: str, branch: str) -> tuple[str, str]:
        """Return the arguments and the input that git gives its hook before this push."""
        url = _git(self.repository).text("remote", "get-url", "--push", "--", self.name)
        ref, old = f"refs/heads/{branch}", self.tip(branch) or "0" * len(commit)
        return shlex.join([self.name, without_secrets(url)]), f"{ref} {commit} {ref} {old}"

    def push(self, commit: str, branch: str, *, replacing: str | None) -> None:
        """Push `commit`. Only `replacing` may be overwritten, and "" requires a new branch."""
        git, ref = _git(self.repository), f"refs/heads/{branch}"
        options = ["--no-follow-tags", "--recurse-submodules=no"]
        if replacing == "" or (replacing and not self.repository.is_ancestor(replacing, commit)):
            options.append(f"--force-with-lease={ref}:{replacing}")
        try:
            if (self.repository.common_dir / "lfs" / "objects").is_dir():
                # Git LFS uploads from a hook, which would have no login where hooks run.
                git.run("lfs", "push", "--", self.name, commit, timeout=_SECONDS)
            git.run("push", *options, "--", self.name, f"{commit}:{ref}", timeout=_SECONDS)
        except GitError as error:
            reason = "\n".join(
                each for each in error.reason.splitlines() if not each.startswith("hint:")
            )
            if replacing == "" and "stale info" in reason:
                message = f"{self.name} has a branch {branch} already. Choose another name."
                raise SidebranchError("INVALID_ARGUMENT", message) from error
            raise SidebranchError(
                "GIT_FAILED",
                f"The push to {self.name} failed: {reason}\nIf {branch} has new commits there,"
                f" bring them in with `sidebranch follow-up --feedback`, then publish. {_LOGIN}",
            ) from error


def choose_remote(repository: Repository, chosen: str | None, target: str | None) -> GitRemote:
    """Return the `chosen` remote, or else the one that `git push` would use on the target."""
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
    return GitRemote(repository, chosen)


def _git(repository: Repository) -> Git:
    # Not in the git directory: a remote's URL may be a path from the top of the checkout.
    return Git(repository.root)


def _setting(repository: Repository, key: str) -> str:
    return _git(repository).text("config", "--get", key, ok=(0, 1))
