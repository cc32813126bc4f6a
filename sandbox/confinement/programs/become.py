"""Handing this process over to the command."""

import _signal  # type: ignore[import-not-found]  # `signal` would double the time to start
import os
import sys


def become(argv: list[str]) -> None:
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores them, which an exec keeps
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)
