"""Puts itself under Landlock, and becomes the command.

ACCESS:PATH... -- COMMAND...
"""

import os
import stat
import struct
import sys

from sandbox.confinement.programs.become import become
from sandbox.confinement.programs.grants import grants
from sandbox.confinement.programs.kernel import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS, _SIGKILL = 1, 38, 9
_EXECUTE, _WRITE, _READ, _LIST = 1, 2, 4, 8
_TRUNCATE, _DEVICE_CONTROL, _CONNECT = 1 << 14, 1 << 15, 1 << 16
_OF_FILES = _EXECUTE | _WRITE | _READ | _TRUNCATE | _DEVICE_CONTROL | _CONNECT
_MAKE_LINK, _MAKE_DEVICES = 1 << 12, 1 << 6 | 1 << 11
_ALL = (1 << 17) - 1 & ~_MAKE_DEVICES
_RIGHTS = {"read": _EXECUTE | _READ | _CONNECT, "write": _ALL, "links": _MAKE_LINK}


def version() -> int:
    """Of the kernel's Landlock. Raises `OSError` if it has none."""
    return call("syscall", _CREATE_RULESET, None, 0, 1)


class _Ruleset:
    def __init__(self) -> None:
        abi = version()
        self._known = (1 << (17 if abi >= 9 else 16 if abi >= 5 else 15)) - 1
        scopes = 3 if abi >= 6 else 0  # abstract sockets and signals
        attributes = struct.pack("QQQ", self._known, 0, scopes)
        self.descriptor = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)

    def grant(self, path: str, rights: int) -> None:
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:  # gone, or closed to the user too
            return
        mode = os.fstat(place).st_mode
        rights &= self._known & (_ALL if stat.S_ISDIR(mode) else _OF_FILES)
        if rights and not stat.S_ISLNK(mode):
            call("syscall", _ADD_RULE, self.descriptor, 1, struct.pack("=Qi", rights, place), 0)
        os.close(place)


def main(*arguments: str) -> None:
    end = arguments.index("--")
    rules = [each for each in arguments[:end] if not each.startswith("links:")]
    links = [each.split(":", 1) for each in arguments[:end] if each.startswith("links:")]
    try:
        ruleset = _Ruleset()
        ruleset.grant("/", _LIST)
        for access, path in (*links, *grants(rules)):
            ruleset.grant(path, _RIGHTS[access])
        call("prctl", _PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
        call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        # Root would keep the power to go round the rules. With no new privileges, it stays lost.
        call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
        call("syscall", _RESTRICT_SELF, ruleset.descriptor, 0)
    except OSError as error:
        sys.exit(f"Landlock could not confine the command: {error}")
    if os.environ.get("TMPDIR", "/tmp") == "/tmp":  # which is closed
        os.environ["TMPDIR"] = "/dev/shm"
    become(list(arguments[end + 1 :]))
