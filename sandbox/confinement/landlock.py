"""The back end that needs no namespace: the kernel refuses by path, and nothing is mounted."""

from collections.abc import Sequence
from pathlib import Path

from sandbox.confinement.launch import program
from sandbox.confinement.policy import COMMON_DEVICES, Policy

NAME = "landlock"
WRAPPER: str | None = None
HAS_NAMESPACES = False
REMEDY = "Allow its system calls in the container's profile."
_OLDEST = 3  # before it, any file of the user's could be truncated
_ACCESS = {"temporary": "none", "hidden": "none", "read": "read", "write": "write"}


def probe() -> str | None:
    from sandbox.confinement.programs.restrict import version

    try:
        if version() >= _OLDEST:
            return None
    except OSError as error:
        return (
            f"Landlock, the second choice, is off in this kernel or container ({error.strerror})."
        )
    return "Landlock, the second choice, needs Linux 6.2."


def wrap(policy: Policy, argv: Sequence[str], cwd: Path) -> list[str]:
    links = [f"links:{path.resolve()}" for path in policy.open_to_links]
    return program("restrict", *access_list(policy, argv), *links, "--", *argv)


def access_list(policy: Policy, argv: Sequence[str]) -> list[str]:
    """Return the policy as the ACCESS:PATH arguments of `programs.grants`."""
    assert not (policy.home or policy.network), "these need namespaces"
    access = {Path("/"): "read", Path("/dev"): "none", **dict.fromkeys(COMMON_DEVICES, "write")}
    # Closing an entry would close its folder to new files, so `protected` puts those back.
    rules = policy.rules(argv[:1]).items()
    access |= {path: _ACCESS[rule.kind] for path, rule in rules if rule.kind != "protected"}
    return [f"{each}:{path}" for path, each in access.items()]
