"""Finding a repository, and reading and writing its refs and commits."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandbox.git.client import Git, GitError
from sandbox.system.paths import sync

HIDDEN_BRANCHES = "refs/sidebranch/heads/"
OWN_AUTHOR = ("sidebranch", "sidebranch@localhost")
USERS_REFS = ("--exclude=*-" + "[0-9a-f]" * 8, "--branches", "--tags", "--remotes")  # no job's
_OWN_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in zip(("NAME", "EMAIL"), OWN_AUTHOR, strict=True)
}
_OBJECT_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_MOST_KNOWN_TREES = 10_000
_known_trees: dict[str, str] = {}  # by object id, so none goes stale


def is_object_id(text: str) -> bool:
    return bool(_OBJECT_ID.fullmatch(text))


def branch_ref(branch: str) -> str:
    """A branch that must stay out of `refs/heads/` is known by its full name."""
    return branch if branch.startswith(HIDDEN_BRANCHES) else f"refs/heads/{branch}"


def _commit(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    arguments = [part for parent in dict.fromkeys(parents) for part in ("-p", parent)]
    text = os.fsencode(message.replace("\0", "").rstrip("\n") + "\n")
    return git.text("commit-tree", "--no-gpg-sign", *arguments, f"{tree}^{{tree}}", stdin=text)


@dataclass(frozen=True)
class Repository:
    """A repository is its common git directory, which all of its worktrees share."""

    common_dir: Path

    @property
    def git(self) -> Git:
        """For objects and refs. It has no files to act on."""
        return Git(self.common_dir, (f"--git-dir={self.common_dir}", "-c", "core.bare=true"))

    @property
    def exists(self) -> bool:
        return (self.common_dir / "objects").is_dir()

    @property
    def root(self) -> Path:
        """The folder by which people know it."""
        return self.common_dir.parent if self.common_dir.name == ".git" else self.common_dir

    def resolve(self, revision: str) -> str | None:
        """The commit that `revision` names, if any."""
        arguments = ("--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        return self.git.text("rev-parse", *arguments, ok=(0, 1)) or None

    def trees(self, *revisions: str) -> list[str]:
        trees = {each: _known_trees.get(each, "") for each in revisions}
        if unknown := [each for each, tree in trees.items() if not tree]:
            found = self.git.text("rev-parse", *(f"{each}^{{tree}}" for each in unknown)).split()
            trees.update(zip(unknown, found, strict=True))
            if len(_known_trees) > _MOST_KNOWN_TREES:
                _known_trees.clear()
            _known_trees.update({each: trees[each] for each in unknown if is_object_id(each)})
        return [trees[each] for each in revisions]

    def empty_tree(self) -> str:
        return self.git.text("mktree")

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        return ancestor == descendant or self.git.holds(
            "merge-base", "--is-ancestor", ancestor, descendant
        )

    def is_on_users_ref(self, commit: str) -> bool:
        """Whether a branch or tag that is no job's has it."""
        return not self.git.text("rev-list", "-1", commit, "--not", *USERS_REFS, "--")

    def merge_base(self, one: str, other: str) -> str | None:
        if one == other:
            return one
        return self.git.text("merge-base", one, other, ok=(0, 1)) or None

    def commit(self, tree: str, parents: Sequence[str], message: str, **identity: str) -> str:
        """Make a commit of our own: never signed, and in no need of the user's identity.

        `tree` may be a commit. `identity` takes `GIT_AUTHOR_*` and `GIT_COMMITTER_*` variables.
        """
        return _commit(self.git.with_env(**_OWN_IDENTITY | identity), tree, parents, message)

    def commit_work(self, tree: str, parents: Sequence[str], message: str) -> str:
        """As `commit`, but in the user's name if they have one: it may enter their history."""
        try:
            return _commit(self.git, tree, parents, message)
        except GitError:
            return self.commit(tree, parents, message)

    def sync(self, refs: str, known: str) -> None:
        """Make the refs below `refs`, and all that they add to `known`, outlast a power cut."""
        query = ("--objects", "--no-object-names", f"--glob={refs}*", "--not", known, "--")
        objects = self.git.text("rev-list", *query).split()
        loose = (self.common_dir / "objects" / each[:2] / each[2:] for each in objects)
        sync([*loose, *self.common_dir.glob(f"{refs}**/*"), *self.common_dir.glob("reftable/*")])

    def refs(self, *prefixes: str) -> dict[str, str]:
        listing = self.git.text("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
        return dict(line.split(" ") for line in listing.split("\n") if line)

    def swap_ref(self, ref: str, old: str | None, new: str | None) -> bool:
        """Compare and swap; None is no ref. False if somebody else has moved it."""
        try:
            self.set_refs({ref: new}, {ref: old or "0" * len(new or "")})
        except GitError:
            if (found := self.resolve(ref)) == old:
                raise
            return found == new
        return True

    def set_refs(
        self, values: Mapping[str, str | None], expected: Mapping[str, str] | None = None
    ) -> None:
        """Write refs, or with None delete them, all or none, if each has its `expected` value."""
        commands = [
            f"update {ref}\0{value}\0" if value else f"delete {ref}\0"
            for ref, value in values.items()
        ]
        olds = [(expected or {}).get(ref, "") for ref in values]
        script = "".join(f"{command}{old}\0" for command, old in zip(commands, olds, strict=True))
        if script:
            self.git.run("update-ref", "--no-deref", "-z", "--stdin", stdin=os.fsencode(script))


@dataclass(frozen=True)
class Checkout:
    """Where a caller stands. `root` is None in a bare repository, `head` before a first commit."""

    repository: Repository
    git_dir: Path
    root: Path | None
    subfolder: str
    head: str | None
    branch: str | None

    @property
    def git(self) -> Git:
        if self.root is None:
            return Git(self.git_dir, (f"--git-dir={self.git_dir}",))
        return Git(self.root, (f"--git-dir={self.git_dir}", f"--work-tree={self.root}"))


def _locate(folder: Path, *questions: str) -> list[str] | None:
    if not folder.is_dir():
        return None
    try:
        return Git(folder).text("rev-parse", "--path-format=absolute", *questions).split("\n")
    except GitError as error:
        if "not a git repository" in error.reason:
            return None
        raise


def find_repository(folder: Path) -> Repository | None:
    answer = _locate(folder, "--git-common-dir")
    return Repository(Path(answer[0])) if answer else None


def find_checkout(folder: Path) -> Checkout | None:
    questions = ("--git-common-dir", "--git-dir", "--is-inside-work-tree", "--show-prefix")
    # `--revs-only` prints nothing for a HEAD that has no commit yet.
    answer = _locate(folder, *questions, "--revs-only", "HEAD")
    if answer is None:
        return None
    common_dir, git_dir, has_files, prefix, *head = answer
    root = folder.resolve()
    for _ in Path(prefix).parts:
        root = root.parent
    ref = Git(folder).text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))
    return Checkout(
        repository=Repository(Path(common_dir)),
        git_dir=Path(git_dir),
        root=root if has_files == "true" else None,
        subfolder=prefix.rstrip("/"),
        head=head[0] if head else None,
        branch=ref.removeprefix("refs/heads/") or None,
    )
