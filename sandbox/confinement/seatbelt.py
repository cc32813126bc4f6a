"""The back end for macOS: the library nono turns our grants into a Seatbelt profile.

On Linux nono applies the same grants with Landlock, which is how the tests run this code. It does
not replace `landlock`, as it can't close a socket, nor let a folder be listed but not read.
"""

import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from sandbox.confinement.landlock import access_list
from sandbox.confinement.launch import program
from sandbox.confinement.policy import Policy

NAME = "seatbelt"
WRAPPER: str | None = None
HAS_NAMESPACES = False
REMEDY = "Start sidebranch outside any other sandbox, since they do not nest."
_DARWIN_USER_TEMP_DIR, _DARWIN_USER_CACHE_DIR = 65537, 65538
# What nono's profile lacks: names can be looked up as under Landlock, and everyday IPC works.
_RULES = (
    "(allow file-read-metadata)",
    "(allow file-read-data (vnode-type DIRECTORY))",
    '(allow file-read* file-write* file-ioctl (regex #"^/dev/(fd/|ttys|dtracehelper)"))',
    "(allow ipc-posix-sem* ipc-posix-shm* ipc-sysv* user-preference-read)",
    '(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))',
)


def probe() -> str | None:
    return None if find_spec("nono_py") else "nono-py is missing. Install sidebranch again."


def wrap(policy: Policy, argv: Sequence[str], cwd: Path) -> list[str]:
    library = find_spec("nono_py")
    folders, rules = [Path("/dev/shm")], list[str]()
    if sys.platform == "darwin":
        # Apple's own tools, such as git and mktemp, write there whatever $TMPDIR is.
        names = (_DARWIN_USER_TEMP_DIR, _DARWIN_USER_CACHE_DIR)
        folders = [Path(str(os.confstr(each))).resolve() for each in names]
        places = (json.dumps(str(each), ensure_ascii=False) for each in policy.open_to_links)
        links = "(allow file-write-create (require-all (vnode-type SYMLINK) (subpath {})))"
        rules = [*_RULES, *map(links.format, places)]
    access = access_list(policy.plus(writable=folders), argv)
    origin = Path(str(library and library.origin)).parent
    return program("apply_nono", origin, folders[0], *rules, *access, "--", *argv)
