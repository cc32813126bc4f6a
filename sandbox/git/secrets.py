"""Finding and masking secrets: keys of known forms, and the values in the user's private files."""

import json
import os
import re
import struct
import zlib
from base64 import b64decode
from binascii import unhexlify
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import filterfalse
from subprocess import Popen
from typing import IO
from urllib.parse import unquote_to_bytes

from sandbox.git.client import GitError
from sandbox.git.lfs import POINTER_BYTES, pointed_at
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
_ESCAPES = re.compile(rb"""(?:\\["\\/bfnrt]|\\u[0-9A-Fa-f]{4})+""")
_LINE_BREAK = re.compile(rb"(?:\r?\n|\\n)[ \t]*")
_BASE64, _HEX = re.compile(rb"[\w+/-]{10,}"), re.compile(rb"[0-9A-Fa-f]{16,}")
_UNPRINTABLE_AS_ONE = bytes(each if 9 <= each < 127 else 1 for each in range(256))
_PRINTABLE = re.compile(rb"[^\1]{8,}")
_ZIP_HEADER = re.compile(rb"(?s)PK\x03\x04.{22}(.{4})")  # the lengths of two fields that follow
_MARK = "[secret]"
_CHUNK_BYTES, _OVERLAP_BYTES = 8 << 20, 1 << 16
PrivateFiles = frozenset[bytes]  # their contents


@lru_cache(16)
def _secret_values(private: PrivateFiles) -> list[bytes]:
    """Return the secrets in these files, longest first. A plain word comes with its name."""
    texts = map(_as_text, private)
    found = (
        each for text in texts for form in _IN_PRIVATE_FILE for each in re.finditer(form, text)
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
        for length in range(len(value), 3, -1) if "…" in text else ():  # where a text was cut
            text = text.replace(f"{value[:length]}…", f"{_MARK}…")
    for pattern in _IN_PROSE:
        text = re.sub(pattern, rf"\1{_MARK}", text)
    if not secrets_in(text.encode(errors="replace"), private):
        return text
    words = re.split(r"(\s+)", text)  # of which one is an encoded secret
    return "".join(_MARK if secrets_in(w.encode(errors="replace"), private) else w for w in words)


def secrets_in(data: bytes, private: PrivateFiles) -> set[bytes]:
    """Return the secrets in `data`, encoded ones too. A copy of a private file counts as one."""
    found = set()
    # Without its plain keys, which a decoding would garble into new ones.
    for text in {data, _unpacked(data), *_decodings(re.sub(KNOWN_KEY.encode(), b"", data))}:
        found |= {each[0] for each in re.finditer(KNOWN_KEY.encode(), text)}
        found |= {each for each in _secret_values(private) if each in text} | (private & {text})
    return found


def _unpacked(data: bytes) -> bytes:
    """Return the start of what a gzip file, or the files of a zip archive, hold."""
    starts = [0] if data.startswith(b"\x1f\x8b") else []
    for header in _ZIP_HEADER.finditer(data) if data.startswith(b"PK") else ():
        starts.append(header.end() + sum(struct.unpack("<HH", header[1])))
    parts, room = [], _CHUNK_BYTES
    for start in starts:
        with suppress(zlib.error):
            stream, piece = zlib.decompressobj(-15 if start else 31), 1 << 16
            for offset in range(start, len(data), piece):
                if room <= 0 or stream.eof:
                    break
                parts.append(stream.decompress(data[offset : offset + piece], room))
                room -= len(parts[-1])
        parts.append(b"\n")
    return b"".join(parts)


def _decodings(data: bytes) -> Iterator[bytes]:
    """Yield what `data` says if it is read as UTF-16, URL or JSON escapes, base64 or hex."""
    text = _as_text(data)
    yield from (text, unquote_to_bytes(text), unquote_to_bytes(text.replace(b"+", b" ")))
    yield _ESCAPES.sub(lambda each: json.loads(b'"%b"' % each[0]).encode(errors="replace"), text)
    # A run may begin inside a name or a path, so each alignment is tried.
    words = dict.fromkeys(_BASE64.findall(_LINE_BREAK.sub(b"", text)))
    runs = [each for each in words if not each.islower()]
    for shift in range(4):
        padded = (each[shift:] + b"A" * ((shift - len(each)) % 4) for each in runs)
        yield _as_text(b"\n".join(b64decode(each, b"-_").rstrip(b"\0") for each in padded))
    runs = _HEX.findall(b" ".join(words))
    for shift in range(2):
        whole = (each[shift : len(each) - (len(each) - shift) % 2] for each in runs)
        yield b"\n".join(map(unhexlify, whole))


def _as_text(data: bytes) -> bytes:
    """Return `data` as UTF-8. Of binary data, return its runs of ASCII, also those in UTF-16."""
    if b"\0" not in data:
        return data
    if data[:2] in (BOM_UTF16_LE, BOM_UTF16_BE):
        return data.decode("utf-16", "replace").encode()
    return b"\n".join(_PRINTABLE.findall(data.translate(_UNPRINTABLE_AS_ONE, b"\0")))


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
    with git.start("cat-file", "--batch") as batch:

        def secrets_of(name: str) -> set[bytes]:
            chunks = _read_object(repository, batch, name)
            return {secret for chunk in chunks for secret in secrets_in(chunk, private)}

        for name, _, path in (line.partition(" ") for line in listing.split("\n") if line):
            found = set() if path in paths else set(filterfalse(is_known, secrets_of(name)))
            for commit in known if found and path else ():  # git finds no secret that is encoded
                if old := git.text("rev-parse", "-q", "--verify", f"{commit}:{path}", ok=(0, 1)):
                    found -= secrets_of(old)
            if found:
                paths.add(path)
    return sorted(paths)


def _read_object(repository: Repository, batch: "Popen[bytes]", name: str) -> Iterator[bytes]:
    """Yield an object from `git cat-file --batch`, and the LFS contents that it points at."""
    assert batch.stdin and batch.stdout
    batch.stdin.write(f"{name}\n".encode())
    batch.stdin.flush()
    if not (size := batch.stdout.readline().rpartition(b" ")[2].strip()).isdigit():
        raise GitError("cat-file", "an object could not be read")
    for chunk in _chunks(batch.stdout, int(size)):
        yield chunk
        for path in pointed_at(repository, chunk) if len(chunk) < POINTER_BYTES else ():
            with path.open("rb") as file:
                yield from _chunks(file, path.stat().st_size)
    batch.stdout.read(1)


def _chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes, in chunks that overlap."""
    chunk = b""
    for rest in range(size, 0, -_CHUNK_BYTES):
        yield (chunk := chunk[-_OVERLAP_BYTES:] + file.read(min(rest, _CHUNK_BYTES)))
