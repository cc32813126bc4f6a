"""Puts itself in nono's sandbox, and becomes the command.

LIBRARY TMPDIR (SEATBELT RULE)... ACCESS:PATH... -- COMMAND...
"""

import os
import sys

from sandbox.confinement.programs.become import become
from sandbox.confinement.programs.grants import grants


def main(library: str, temporary: str, *arguments: str) -> None:
    sys.path.append(library)
    import _nono_py as nono  # type: ignore[import-not-found]  # its package would load pydantic

    end = arguments.index("--")
    allowed = nono.CapabilitySet()
    modes = {"read": nono.AccessMode.READ, "write": nono.AccessMode.READ_WRITE}
    for rule in (each for each in arguments[:end] if each.startswith("(")):
        allowed.platform_rule(rule)
    for access, path in grants([each for each in arguments[:end] if not each.startswith("(")]):
        # nono refuses a name such as "Icon\r", which Finder makes. That file stays closed.
        if os.access(path, os.R_OK) and not any(each < " " for each in path):
            allow = allowed.allow_path if os.path.isdir(path) else allowed.allow_file
            allow(path, modes[access])
    nono.apply(allowed)
    if os.environ.get("TMPDIR", "/tmp") == "/tmp":  # which is closed
        os.environ["TMPDIR"] = temporary
    become(list(arguments[end + 1 :]))
