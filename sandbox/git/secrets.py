"""Finding and masking secrets: keys of known forms, and the values in the user's private files."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import IO

from sandbox.git.client import GitError
from sandbox.git.repository import Repository

KNOWN_KEY = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-*[\s\\A-Za-z0-9+/=]{0,400}"
    r"|\b(A[KS]IA[0-9A-Z]{16}|gh[pousr]_[A-Za-z0-9]{36}"
    r"|github_pat_\w{40}|glpat-[\w-]{20}|xox[abprs]-[\w-]{20}|AIza[\w-]{35}|npm_[A-Za-z0-9]{36}"
    r"|sk-(ant-|proj-)[\w-]{30}|sk-[A-Za-z0-9]{40}|[sr]k_live_\w{20})"
)
# Prose may also hold a key that was cut short. A group is what stays.
_IN_PROSE = (
    r"(?s)()-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z)",
    rf"()(?:{KNOWN_KEY})[\w-]*",
    r"()\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-ant-|sk-proj-|[sr]k_live_)"
    r"(?=[\w-]{0,40}\d)[\w-]{4,}",
    r"()(?<![\w.-])eyJ[\w-]{10,}\.[\w.-]{10,}",
    r"(://[^\s/:@]{0,100}:)[^\s/@]{1,500}(?=@)",
)
# In a private file, each finds a secret as its group: by its name, its place in a URL, or its look.
_IN_PRIVATE_FILE = (
    rb"(?i)(?:(?:secret|passw)\w{0,30}|key|token|pass|phrase|pwd|credentials?|salt|auth)"
    rb"""["']?[ \t]*[=:][ \t]*["']?((?<=["'])[^"'\r\n]{6,}|[^\s"',$][^\s"',]{5,})""",
    rb"://[^\s/:@]{0,100}:([^\s/@$]{6,500})@",
    rb"(?<![A-Za-z0-9])(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])([A-Za-z0-9]{16,})",
)
_WORD = re.compile(rb"[A-Za-z]{1,15}|[0-9]{1,15}|.{1,7}")
_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|KEY)$")
_MARK = "[secret]"
_CHUNK_BYTES, _OVERLAP_BYTES = 8 << 20, 1 << 16
PrivateFiles = frozenset[bytes]  # their contents


@lru_cache(16)
def _secret_values(private: PrivateFiles) -> list[bytes]:
    """Return the secrets in these files, longest first. A plain word comes with its name."""
    found = (
        each for text in private for form in _IN_PRIVATE_FILE for each in re.finditer(form, text)
    )
    values = {each[0] if _WORD.fullmatch(each[1]) else each[1] for each in found}
    return sorted(values, key=len, reverse=True)


def without_secrets(text: str, private: PrivateFiles = frozenset()) -> str:
    """Replace secrets with a mark, in text that enters a commit or leaves the machine."""
    for name, value in os.environ.items():
        if len(value) >= 12 and _SECRET_VARIABLE.search(name):
            text = text.replace(value, _MARK)
    for value in map(os.fsdecode, _secret_values(private)):
        text = text.replace(value, _MARK)
    for pattern in _IN_PROSE:
        text = re.sub(pattern, rf"\1{_MARK}", text)
    return text


def secrets_in(data: bytes, private: PrivateFiles) -> set[bytes]:
    """Return the secrets in `data`. A copy of a private file is one, whatever it holds."""
    keys = {each[0] for each in re.finditer(KNOWN_KEY.encode(), data)}
    values = {each for each in _secret_values(private) if each in data}
    return keys | values | (private & {data})


@lru_cache(256)
def find_secrets(
    repository: Repository, new: tuple[str, ...], known: tuple[str, ...], private: PrivateFiles
) -> list[str]:
    """Return the files with a secret that the `new` commits or trees reach and the `known` lack.

    "" stands for a commit's message. Objects are read whole, so nothing hides as binary or large.
    """
    git = repository.git
    span = "".join([*(f"{each}\n" for each in new), *(f"^{each}\n" for each in known)])
    listing = git.text("rev-list", "--objects", "--stdin", stdin=span.encode())

    @lru_cache(None)
    def is_known(secret: bytes) -> bool:
        search = ("grep", "-q", "-F", "--all-match", "-f", "-", *known, "--")
        return bool(known) and git.run(*search, stdin=secret, ok=(0, 1)).status == 0

    paths = set()
    with git.start("cat-file", "--batch") as process:
        assert process.stdin and process.stdout
        for name, _, path in (line.partition(" ") for line in listing.split("\n") if line):
            process.stdin.write(f"{name}\n".encode())
            process.stdin.flush()
            for chunk in _read_object(process.stdout):
                if path not in paths and not all(map(is_known, secrets_in(chunk, private))):
                    paths.add(path)
    return sorted(paths)


def _read_object(batch: IO[bytes]) -> Iterator[bytes]:
    """Yield the next object of `git cat-file --batch`, in chunks that overlap."""
    if not (size := batch.readline().rpartition(b" ")[2].strip()).isdigit():
        raise GitError("cat-file", "an object could not be read")
    chunk = b""
    for rest in range(int(size), 0, -_CHUNK_BYTES):
        yield (chunk := chunk[-_OVERLAP_BYTES:] + batch.read(min(rest, _CHUNK_BYTES)))
    batch.read(1)
