"""Lenient reading of JSON lines: CLIs change their formats, and jobs can write anything."""

import codecs
import json
import math
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_LINE_BYTES = 8 * 2**20


class JsonObject:
    """A JSON object in which a field that is missing, or of another type, reads as empty."""

    def __init__(self, value: object = None) -> None:
        self.fields: dict[str, Any] = value if isinstance(value, dict) else {}

    @classmethod
    def parse(cls, line: bytes) -> "JsonObject":
        if line.lstrip().startswith(b"{"):
            with suppress(ValueError, RecursionError):
                return cls(json.loads(line.decode(errors="replace")))
        return cls()

    def __bool__(self) -> bool:
        return bool(self.fields)

    def __getitem__(self, key: str) -> "JsonObject":
        return JsonObject(self.fields.get(key))

    def has(self, key: str) -> bool:
        return self.fields.get(key) is not None

    def flag(self, key: str) -> bool:
        return self.fields.get(key) is True

    def text(self, key: str) -> str:
        return _text(self.fields.get(key))

    def texts(self, key: str) -> list[str]:
        return [_text(value) for value in self._list(key)]

    def number(self, key: str) -> float | None:
        value = self.fields.get(key)
        return value if isinstance(value, int | float) and 0 <= value < 1e15 else None

    def count(self, key: str) -> int:
        return math.floor(self.number(key) or 0)

    def each(self, key: str) -> list["JsonObject"]:
        return [JsonObject(value) for value in self._list(key)]

    def members(self) -> list[tuple[str, "JsonObject"]]:
        return [(_text(key), JsonObject(value)) for key, value in self.fields.items()]

    def _list(self, key: str) -> list[object]:
        value = self.fields.get(key)
        return value if isinstance(value, list) else []


def read_file(path: Path) -> bytes:
    """Return a file's content without a BOM, or nothing if it is not a readable regular file."""
    with suppress(OSError):
        if path.is_file():
            return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    return b""


def _text(value: object) -> str:
    # JSON can spell a lone surrogate, which nothing downstream could encode.
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


class SessionFile:
    """Follows the file in which a CLI records its conversation.

    codex and gemini print their token counts only at the end, and not at all when stopped, but
    they record each request here as it returns.
    """

    def __init__(self, folder: Path, pattern: str) -> None:
        self._folder = folder
        self._pattern = pattern
        self._offsets: dict[Path, int] = {}

    def new_events(self) -> Iterator[JsonObject]:
        with suppress(OSError):
            if not self._offsets:
                self._offsets = dict.fromkeys(sorted(self._folder.glob(self._pattern)), 0)
            for path in self._offsets:
                yield from self._read(path)

    def _read(self, path: Path) -> Iterator[JsonObject]:
        # The job can replace the file, and a pipe or device in its place would never end.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return
            file.seek(self._offsets[path])
            while line := file.readline(MAX_LINE_BYTES):
                if not line.endswith(b"\n") and len(line) < MAX_LINE_BYTES:
                    return  # still being written
                self._offsets[path] += len(line)
                yield JsonObject.parse(line)
