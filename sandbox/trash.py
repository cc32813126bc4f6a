"""Empties the trash of the root that it is given, and thins the worktrees that are saved there."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    os.nice(19)  # before the imports, which are most of its work, and come as a merge replies
    from sandbox.system.deletion import empty_trash
    from sandbox.worktree.removed import thin_all

    empty_trash(Path(sys.argv[1]))
    thin_all(Path(sys.argv[1]))
