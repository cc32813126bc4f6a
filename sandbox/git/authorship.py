"""Commits that are the user's own: their name, and their signature if they sign."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from sandbox.git.client import Git, GitError, GitTimeout

SIGNING_SECONDS = 30.0


@dataclass(frozen=True)
class Author:
    """`missing` lists the settings without which git would guess who they are."""

    git: Git
    missing: list[str]
    signs: bool

    @classmethod
    def of(cls, git: Git) -> "Author":
        """`git` is that of their checkout, as settings may depend on the folder and the branch."""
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
