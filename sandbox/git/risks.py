"""Spotting what reviewers miss in a change. These are heuristics: they warn, and never block."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from sandbox.git.changes import ABSENT, GITLINK, SYMLINK, Change, open_patch
from sandbox.git.repository import Repository
from sandbox.git.secrets import KNOWN_KEY

_TEXTS = {
    "TESTS_DELETED": "Tests were deleted",
    "TESTS_SKIPPED": "Tests were marked to be skipped",
    "CI_CHANGED": "The CI configuration changed",
    "HOOKS_CHANGED": "Hooks or agent settings changed, which will run outside any job",
    "CONFIG_CHANGED": "sidebranch's own configuration changed",
    "LIKELY_SECRET": "A key or token seems to have been added",
    "HUGE_FILE": "Files over 5 MiB",
    "SYMLINK_LEAVES_REPOSITORY": "Symbolic links point outside the repository",
    "SUBMODULE_MOVED": "Submodules point to other commits. Check that those were pushed",
}
RISK_CODES = frozenset(_TEXTS)

_HUGE_BYTES = 5 << 20
_LINE_BYTES = 1 << 16
_NAMED = 5

TEST_CASES = re.compile(
    r"(^|/)(test[_-][^/]*|tests?\.\w+)$|[._-](test|spec)(-d)?\.\w+$|[a-z]Tests?\.\w+$"
)
TEST_FILE = re.compile(rf"(^|/)(tests?|__tests__|specs?)/|{TEST_CASES.pattern}")
_BY_PATH = {
    "CI_CHANGED": re.compile(
        r"^(\.github/(workflows|actions)/|\.(circleci|buildkite|ci|woodpecker)/|Jenkinsfile$"
        r"|(\.gitlab-ci|\.travis|\.drone|azure-pipelines|bitbucket-pipelines)\.ya?ml$)"
    ),
    "HOOKS_CHANGED": re.compile(
        r"(^|/)(\.(husky|githooks)/|\.pre-commit-config\.ya?ml$|\.?lefthook\.ya?ml$|\.envrc$"
        r"|\.mcp\.json$|\.(claude|gemini)/settings[^/]*\.json$|\.codex/config\.toml$)"
    ),
    "CONFIG_CHANGED": re.compile(r"^(\.sidebranch\.toml|\.worktreeinclude)$"),
    "LIKELY_SECRET": re.compile(
        r"(^|/)(\.env(\.(local|production))?|id_(rsa|ecdsa|ed25519)|\.netrc|[^/]*\.(p12|pfx))$"
    ),
}
_TEST = re.compile(
    rb"\s*((async )?def test|func Test|#\[(tokio::)?test\]|@Test\b|(it|test)(\.\w+)?\()"
)
_SKIP = re.compile(
    rb"pytest\.(mark\.)?(skip|xfail)|unittest\.skip|\.skipTest\(|\bt\.Skip(f|Now)?\(|#\[ignore"
    rb"|@(Disabled|Ignore)\b|\b(it|test|describe)\.(skip|only)\b|\bx(it|test|describe)\("
)
_SECRET = re.compile(KNOWN_KEY.encode())


def find_risks(
    repository: Repository, base: str, head: str, changes: Sequence[Change]
) -> list[tuple[str, str]]:
    """Return the code and message of each warning. A message never quotes a file's content."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for code, path in (
        *_from_names(changes),
        *_from_sizes(repository, changes),
        *_from_lines(repository, base, head, changes),
    ):
        found[code][path] = None
    risks = []
    for code, text in _TEXTS.items():
        if paths := list(found[code]):
            rest = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
            risks.append((code, f"{text}: {', '.join(paths[:_NAMED])}{rest}"))
    return risks


def _from_names(changes: Sequence[Change]) -> Iterator[tuple[str, str]]:
    for change in changes:
        is_deleted = change.mode == ABSENT
        for code, pattern in _BY_PATH.items():
            if code == "LIKELY_SECRET" and is_deleted:
                continue
            yield from ((code, path) for path in change.paths if pattern.search(path))
        was_test = TEST_FILE.search(change.old_path or change.path)
        if was_test and (is_deleted or not TEST_FILE.search(change.path)):
            yield "TESTS_DELETED", change.old_path or change.path
        if change.mode == GITLINK:
            yield "SUBMODULE_MOVED", change.path


def _from_sizes(repository: Repository, changes: Sequence[Change]) -> Iterator[tuple[str, str]]:
    files = [change for change in changes if change.mode not in (ABSENT, GITLINK)]
    if not files:
        return
    blobs = "".join(f"{change.blob}\n" for change in files).encode()
    sizes = repository.git.text("cat-file", "--batch-check=%(objectsize)", stdin=blobs)
    for change, size in zip(files, sizes.split("\n"), strict=True):
        if size.isdecimal() and int(size) > _HUGE_BYTES:
            yield "HUGE_FILE", change.path


def _from_lines(
    repository: Repository, base: str, head: str, changes: Sequence[Change]
) -> Iterator[tuple[str, str]]:
    tests_gained: dict[str, int] = defaultdict(int)
    for change, added, line in _changed_lines(repository, base, head, changes):
        if _TEST.match(line):
            tests_gained[change.path] += 1 if added else -1
        if not added:
            continue
        if change.mode == SYMLINK and _points_outside(change.path, line.decode(errors="replace")):
            yield "SYMLINK_LEAVES_REPOSITORY", change.path
        if _SKIP.search(line) and (TEST_FILE.search(change.path) or change.path.endswith(".rs")):
            yield "TESTS_SKIPPED", change.path
        if _SECRET.search(line):
            yield "LIKELY_SECRET", change.path
    if sum(tests_gained.values()) < 0:  # else they only moved
        yield from (("TESTS_DELETED", path) for path, gain in tests_gained.items() if gain < 0)


def _changed_lines(
    repository: Repository, base: str, head: str, changes: Sequence[Change]
) -> Iterator[tuple[Change, bool, bytes]]:
    """Yield each changed line with its file and whether it was added. Huge files are skipped."""
    if not any(change.insertions or change.deletions for change in changes):
        return
    # A file that changes type has two parts in a patch.
    parts = (each for each in changes for _ in range(2 if each.change == "type_changed" else 1))
    settings = ("-c", f"core.bigFileThreshold={_HUGE_BYTES}")
    with open_patch(repository, base, head, context_lines=0, settings=settings) as patch:
        change, in_hunks, sign = changes[0], False, b""
        while piece := patch.readline(_LINE_BYTES):
            if sign:  # the rest of a long line
                text = piece
            else:
                sign, text = piece[:1], piece[1:]
                if piece.startswith(b"diff --git "):
                    change, in_hunks = next(parts), False
                in_hunks = in_hunks or sign == b"@"
            if in_hunks and sign in b"+-":
                yield change, sign == b"+", text.rstrip(b"\n")
            if piece.endswith(b"\n"):
                sign = b""


def _points_outside(link: str, destination: str) -> bool:
    reached = posixpath.normpath(posixpath.join(posixpath.dirname(link), destination))
    return reached.split("/")[0] in ("", "..", ".git")
