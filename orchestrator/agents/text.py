"""Keeping an agent's text within bounds."""

_START_BYTES, _END_BYTES = 1 << 20, 1 << 18


def clip(text: str, limit: int = 2000) -> str:
    text = text.strip()
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit} more characters)"


def tail(text: str, limit: int = 2000) -> str:
    text = text.strip()
    return text if len(text) <= limit else f"…{text[-limit:]}"


class BoundedText:
    """Keeps only the start and the end of a text that may grow without limit."""

    def __init__(self, text: str = "") -> None:
        self._start = bytearray()
        self._end = bytearray()
        self._left_out = 0
        self.add(text.encode())

    def add(self, data: bytes) -> None:
        room = _START_BYTES - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        if (excess := len(self._end) - _END_BYTES) > 0:
            del self._end[:excess]
            self._left_out += excess

    def __str__(self) -> str:
        gap = f"\n[{self._left_out} bytes left out]\n".encode() if self._left_out else b""
        return gap.join((self._start, self._end)).decode(errors="replace").strip()
