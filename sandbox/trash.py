"""Empties the trash of the root that it is given, and thins the worktrees that are saved there."""

import os
import sys
from pathlib import Path

from sandbox.system.deletion import empty_trash
from sandbox.worktree.removed import thin_all

if __name__ == "__main__":
    os.nice(19)
    empty_trash(Path(sys.argv[1]))
    thin_all(Path(sys.argv[1]))
