"""Making commits in the user's name, signed if they sign."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sandbox.git.client import Git, GitError, GitTimeout
from sandbox.git.repository import OWN_AUTHOR, Repository
from sandbox.git.restack import Commit, read_commits

SIGNING_SECONDS = 30.0


@dataclass(frozen=True)
class Author:
    """The user as a committer. `missing` lists the settings without which git would guess."""

    git: Git
    missing: list[str]
    signs: bool

    @classmethod
    def of(cls, git: Git) -> "Author":
        """Read the user's settings. Pass their checkout's git, as settings may vary by folder."""
        pattern = r"^((user|author|committer)\.(name|email)|commit\.gpgsign)$"
        settings = {}
        for entry in git.fields("config", "-z", "--get-regexp", pattern, ok=(0, 1)):
            key, has_value, value = entry.partition("\n")
            settings[key] = value if has_value else "true"

        def is_set(role: str, part: str) -> bool:
            variables = (f"GIT_{role}_{part}".upper(), *(["EMAIL"] if part == "email" else []))
            keys = (f"user.{part}", f"{role}.{part}")
            return any(map(os.environ.get, variables)) or any(map(settings.get, keys))

        missing = [
            f"user.{part}"
            for part in ("name", "email")
            if not (is_set("author", part) and is_set("committer", part))
        ]
        signs = settings.get("commit.gpgsign", "").lower() not in ("", "false", "no", "off", "0")
        return cls(git, missing, signs)

    @cached_property
    def _committer(self) -> tuple[str, str]:
        name, _, rest = self.git.text("var", "GIT_COMMITTER_IDENT").partition(" <")
        return name, rest.partition(">")[0]

    def adopt(
        self,
        repository: Repository,
        head: str,
        known: Sequence[str],
        reword: Callable[[Commit], str],
    ) -> str:
        """Rewrite the commits of `head` that `known` lacks as the user's, and return the new tip.

        A commit that is already theirs stays. An author who differs from the committer was named on
        purpose and is kept, as is the author of a commit merged in from the user's branches.
        """
        span = (head, "--not", *known)
        made_here = set(
            repository.git.text("rev-list", *span, *repository.users_refs(), "--").split()
        )
        new: dict[str, str] = {}
        for commit in read_commits(repository, "--topo-order", "--reverse", *span):
            identity, message = commit.identity, reword(commit)
            parents = [new.get(each, each) for each in commit.parents]
            author, committer = (
                (identity[f"GIT_{role}_NAME"], identity[f"GIT_{role}_EMAIL"])
                for role in ("AUTHOR", "COMMITTER")
            )
            is_merged_in = commit.id not in made_here
            is_ours = OWN_AUTHOR in (author, committer)
            is_theirs = not is_ours and (is_merged_in or committer == self._committer)
            is_unchanged = is_theirs and (parents, message) == (commit.parents, commit.message)
            if is_unchanged and (is_merged_in or not self.signs or self._is_signed(commit)):
                continue
            keeps_author = is_theirs or author not in (committer, OWN_AUTHOR)
            kept = {
                name: value
                for name, value in identity.items()
                if name.endswith("DATE") or (keeps_author and "AUTHOR" in name)
            }
            with_old_dates = replace(self, git=self.git.with_env(**kept))
            new[commit.id] = with_old_dates.commit(commit.tree, parents, message)
        return new.get(head, head)

    def _is_signed(self, commit: Commit) -> bool:
        header = self.git.run("cat-file", "commit", commit.id).stdout.partition(b"\n\n")[0]
        return b"\ngpgsig" in header

    def commit(self, tree: str, parents: Sequence[str], message: str) -> str:
        arguments = [part for parent in parents for part in ("-p", parent)]
        text = message.strip().encode(errors="replace") + b"\n"
        git = self.git.with_options("-c", "i18n.commitEncoding=UTF-8")
        if not self.signs:
            return git.text("commit-tree", "--no-gpg-sign", *arguments, tree, stdin=text)
        try:
            output = git.run(
                "commit-tree", "-S", *arguments, tree, stdin=text, timeout=SIGNING_SECONDS
            )
        except GitTimeout:
            fault = (
                f"signing (commit.gpgsign) got no answer within {SIGNING_SECONDS:g} s."
                " Unlock your key, for instance by signing something in a terminal."
            )
            raise GitError("commit-tree", fault) from None
        return output.stdout.decode().strip()
