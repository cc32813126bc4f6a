"""The command line of one of the `programs`."""

import sys
from pathlib import Path

INSTALLATION = Path(__file__).parents[2]


def program(name: str, *arguments: object) -> list[str]:
    # Isolated, as it runs with a job's variables, and without `site`, which is half of a start.
    code = (
        "import sys; sys.path.append(sys.argv[1]);"
        f" from sandbox.confinement.programs.{name} import main; main(*sys.argv[2:])"
    )
    return [sys.executable, "-IS", "-c", code, str(INSTALLATION), *map(str, arguments)]
