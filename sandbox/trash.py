"""Empties the trash of the root that it is given. Every release starts it by this name."""

import os
import sys
from pathlib import Path

from sandbox.system.deletion import empty_trash

if __name__ == "__main__":
    os.nice(19)
    empty_trash(Path(sys.argv[1]), measure=False)
