"""Find the programs that some tests need. `.ci/run` installs them all.

Those that the system does not provide lie in `.tools/` (or `$SIDEBRANCH_TEST_TOOLS`), where
`scripts/install-test-tools` puts them.
"""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("SIDEBRANCH_TEST_TOOLS") or ROOT / ".tools")
PACKAGES = TOOLS / "npm/node_modules"
IS_LONG = bool(os.environ.get("SIDEBRANCH_TEST_LONG"))

INSTALLED = {
    "node": TOOLS / "conda/bin/node",
    "jj": TOOLS / "conda/bin/jj",
    "gh": TOOLS / "gh/bin/gh",
    "npm": TOOLS / "conda/bin/npm",
    "temporal": TOOLS / "conda/bin/temporal",
    "mcp-inspector": PACKAGES / ".bin/mcp-inspector",
    "conformance": PACKAGES / ".bin/conformance",
    "axe-core": PACKAGES / "axe-core/axe.min.js",
}

# Being installed is not enough for these: containers often forbid namespaces.
TRIALS = {"bwrap": ["--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "true"]}


def require(name):
    """The path of a program, or of axe-core's script. Without it: skip, or in CI fail."""
    path = _find(name)
    if path is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"needs a working {name}; see docs/development.md")
    return path


def path_with_node():
    """A PATH under which the npm tools, whose first line asks for `node`, get a new enough one."""
    return f"{Path(require('node')).parent}{os.pathsep}{os.environ['PATH']}"


@functools.cache
def _find(name):
    if name in INSTALLED and INSTALLED[name].exists():
        return str(INSTALLED[name])
    path = shutil.which(name)
    if path and name in TRIALS:
        trial = subprocess.run([path, *TRIALS[name]], capture_output=True)
        return path if trial.returncode == 0 else None
    return path
