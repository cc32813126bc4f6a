"""The calls that Python has no name for."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | str | bytes | None) -> int:
    """A function of the C library. Raises `OSError`."""
    words = [
        ctypes.c_long(each) if isinstance(each, int) else each and os.fsencode(each)
        for each in arguments
    ]
    result: int = getattr(_libc, name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
