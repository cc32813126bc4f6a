"""Finding a repository, and reading and writing its refs and commits."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandbox.git.client import Git, GitError

HIDDEN_BRANCHES = "refs/sidebranch/heads/"
OWN_AUTHOR = ("sidebranch", "sidebranch@localhost")
_JOB_SUFFIX = "-" + "[0-9a-f]" * 8  # how a job's branch ends, as a pattern
# Leaves out every job's branch with no call to git, and with them any that only looks like one.
USERS_REFS = (f"--exclude=*{_JOB_SUFFIX}", "--branches", "--tags", "--remotes")
_OWN_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in zip(("NAME", "EMAIL"), OWN_AUTHOR, strict=True)
}
_OBJECT_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_TREE_CACHE_SIZE = 10_000
_tree_cache: dict[str, str] = {}  # by object id, so none goes stale


def is_object_id(text: str) -> bool:
    return bool(_OBJECT_ID.fullmatch(text))


def branch_ref(branch: str) -> str:
    """Return a branch's full ref name. A hidden branch's name is already full."""
    return branch if branch.startswith(HIDDEN_BRANCHES) else f"refs/heads/{branch}"


def _commit(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    arguments = [part for parent in dict.fromkeys(parents) for part in ("-p", parent)]
    text = os.fsencode(message.replace("\0", "").rstrip("\n") + "\n")
    commit = git.text("commit-tree", "--no-gpg-sign", *arguments, f"{tree}^{{tree}}", stdin=text)
    if known := _tree_cache.get(tree):
        _tree_cache[commit] = known
    return commit


@dataclass(frozen=True)
class Repository:
    """A repository, identified by the git directory that all of its worktrees share."""

    common_dir: Path

    @property
    def git(self) -> Git:
        """Return a git for objects and refs, which has no work tree."""
        return Git.at(self.common_dir).with_options("-c", "core.bare=true")

    @property
    def exists(self) -> bool:
        return (self.common_dir / "objects").is_dir()

    @property
    def root(self) -> Path:
        """Return the main checkout's folder, or the git directory if that is not a `.git`."""
        return self.common_dir.parent if self.common_dir.name == ".git" else self.common_dir

    @property
    def pins_folder(self) -> Path:
        """Return the folder with a file for each job that keeps objects here."""
        return self.common_dir / "sidebranch/pins"

    def resolve(self, revision: str) -> str | None:
        arguments = ("--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        return self.git.text("rev-parse", *arguments, ok=(0, 1)) or None

    def trees(self, *revisions: str) -> list[str]:
        trees = {each: _tree_cache.get(each, "") for each in revisions}
        if unknown := [each for each, tree in trees.items() if not tree]:
            found = self.git.text("rev-parse", *(f"{each}^{{tree}}" for each in unknown)).split()
            trees.update(zip(unknown, found, strict=True))
            if len(_tree_cache) > _TREE_CACHE_SIZE:
                _tree_cache.clear()
            _tree_cache.update({each: trees[each] for each in unknown if is_object_id(each)})
            _tree_cache.update(zip(found, found, strict=True))
        return [trees[each] for each in revisions]

    def empty_tree(self) -> str:
        return self.git.text("mktree")

    def is_branch_name(self, name: str) -> bool:
        is_reserved = name.startswith("-") or name == "HEAD" or len(name) > 1000
        return not is_reserved and self.git.holds("check-ref-format", f"refs/heads/{name}")

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        return ancestor == descendant or self.git.holds(
            "merge-base", "--is-ancestor", ancestor, descendant
        )

    def users_refs(self) -> list[str]:
        """Return the arguments that name every tag, remote branch and branch that is no job's."""
        ids = {ref[-8:] for ref in self.refs(f"refs/heads/**/*{_JOB_SUFFIX}")}
        jobs = (f"--exclude=*-{each}" for each in ids if (self.pins_folder / each).exists())
        return [*jobs, "--branches", "--tags", "--remotes"]

    def is_on_users_ref(self, commit: str) -> bool:
        """Return whether a tag, remote branch or branch that is no job's contains `commit`."""
        return not self.git.text("rev-list", "-1", commit, "--not", *self.users_refs(), "--")

    def newest_shared(self, commits: list[str], *others: str) -> list[str]:
        """Return the newest of `commits` and their ancestors that the `others` have too."""
        query = ("--boundary", "--ignore-missing", *commits, "--not", *others, "--")
        listing = self.git.text("rev-list", *query).split()
        return sorted({*commits, *(each[1:] for each in listing if each[0] == "-")} - {*listing})

    def merge_base(self, one: str, other: str) -> str | None:
        if one == other:
            return one
        return self.git.text("merge-base", one, other, ok=(0, 1)) or None

    def commit(self, tree: str, parents: Sequence[str], message: str, **identity: str) -> str:
        """Make an unsigned commit in sidebranch's name, and return its id.

        `tree` may be a commit. `identity` takes `GIT_AUTHOR_*` and `GIT_COMMITTER_*` variables.
        """
        return _commit(self.git.with_env(**_OWN_IDENTITY | identity), tree, parents, message)

    def commit_work(self, tree: str, parents: Sequence[str], message: str) -> str:
        """Make an unsigned commit in the user's name, or in ours if they have set none."""
        try:
            return _commit(self.git, tree, parents, message)
        except GitError:
            return self.commit(tree, parents, message)

    def refs(self, *prefixes: str) -> dict[str, str]:
        listing = self.git.text("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
        return dict(line.split(" ") for line in listing.split("\n") if line)

    def swap_ref(self, ref: str, old: str | None, new: str | None) -> bool:
        """Compare and swap a ref, where None is no ref. Return False if another moved it."""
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
        """Write or, for None, delete refs atomically, provided each has its `expected` value."""
        script = ""
        for ref, value in values.items():
            old = (expected or {}).get(ref, "")
            script += f"update {ref}\0{value}\0{old}\0" if value else f"delete {ref}\0{old}\0"
        if script:
            self.git.run("update-ref", "--no-deref", "-z", "--stdin", stdin=os.fsencode(script))


@dataclass(frozen=True)
class Checkout:
    """A folder's git context. `root` is None if it is bare, and `head` before a first commit."""

    repository: Repository
    git_dir: Path
    root: Path | None
    subfolder: str
    head: str | None
    branch: str | None

    @property
    def git(self) -> Git:
        if self.root is None:
            return Git.at(self.git_dir)
        return Git(self.root, (f"--git-dir={self.git_dir}", f"--work-tree={self.root}"))


def _rev_parse(folder: Path, *questions: str) -> list[str] | None:
    if not folder.is_dir():
        return None
    try:
        return Git(folder).text("rev-parse", "--path-format=absolute", *questions).split("\n")
    except GitError as error:
        if "not a git repository" in error.reason:
            return None
        raise


def find_repository(folder: Path) -> Repository | None:
    answer = _rev_parse(folder, "--git-common-dir")
    return Repository(Path(answer[0])) if answer else None


def find_checkout(folder: Path) -> Checkout | None:
    questions = ("--git-common-dir", "--git-dir", "--is-inside-work-tree", "--show-prefix")
    # `--revs-only` prints nothing for a HEAD that has no commit yet.
    answer = _rev_parse(folder, *questions, "--revs-only", "HEAD")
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
