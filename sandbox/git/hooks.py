"""Finding the hooks that `git commit` and `git push` would run in a checkout."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from sandbox.git.repository import Checkout

COMMIT_EVENTS = ("pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg")
# The hooks that husky, pre-commit and lefthook install only do what these say.
_MANAGERS = (".husky", ".pre-commit-config.yaml", "lefthook*.*", ".lefthook*", ".config/lefthook*")


class Hooks(NamedTuple):
    """The hooks of a `checkout` for a branch that has `tree`.

    `commands` has each event's shell commands, which take its arguments. They run at the top of any
    checkout that has the files which `pathspecs` match. `outside` are the other paths they need.
    """

    checkout: Checkout
    tree: str
    commands: dict[str, list[str]]
    pathspecs: list[str]
    outside: list[Path]


def find_hooks(checkout: Checkout, tree: str | None = None) -> Hooks:
    pattern = r"^(core\.hookspath|hook\..*\.(event|command|enabled))$"
    listing = checkout.git.fields("config", "-z", "--get-regexp", pattern)
    settings = [each.partition("\n")[::2] for each in listing]
    # The last value is our own, which switches hooks off.
    *_, named, _ = None, *(value for key, value in settings if key == "core.hookspath")
    common_dir, root = checkout.repository.common_dir, checkout.root or checkout.git_dir
    folder = (common_dir / "hooks" if named is None else root / os.path.expanduser(named)).resolve()
    hooks = Hooks(checkout, tree or "", {}, [*_MANAGERS], [])

    def place(path: Path) -> str:
        """Return the name by which another checkout finds the path."""
        if root.resolve() not in path.parents or path.is_relative_to(common_dir):
            hooks.outside.append(path)
            return str(path)
        name = path.relative_to(root.resolve())
        hooks.pathspecs.append(
            f":(literal){name.parent if name.match('?*/_') else name}"
        )  # husky's
        return f"./{name}"

    home, tracked = place(folder), []
    if tree and home.startswith("./"):  # the branch need not be checked out
        tracked = checkout.repository.git.fields(
            "ls-tree", "-z", "--name-only", tree, f"{home[2:]}/"
        )
    for event in (*COMMIT_EVENTS, "pre-push"):
        values = dict(settings)
        names = [
            key[: -len("event")]
            for key, value in settings
            if (key[-6:], value) == (".event", event)
        ]
        commands = [
            values[f"{name}command"]
            for name in names
            if f"{name}command" in values and values.get(f"{name}enabled") != "false"
        ]
        if os.access(folder / event, os.X_OK) or f"{home[2:]}/{event}" in tracked:
            real = (folder / event).resolve()
            is_shared = real.parent == folder or not place(real).startswith("./")
            path = shlex.quote(f"{home}/{event}" if is_shared else place(real))
            commands.append(f"[ ! -x {path} ] || {path}")
        if commands:
            hooks.commands[event] = commands
    return hooks
