"""Finding the hooks that `git commit` and `git push` would run in a checkout."""

import hashlib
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

    def untracked(self) -> dict[str, Path]:
        """Return the user's hook files that `tree` lacks, such as husky's `.husky/_`, by name."""
        if not (root := self.checkout.root):
            return {}
        names = self.checkout.git.fields("ls-files", "-z", "-c", "-o", "--", *self.pathspecs)
        repository = self.checkout.repository
        query = ("-r", "-z", "--name-only", repository.empty_tree(), self.tree, "--")
        lacking = sorted({*names} - {*repository.git.fields("diff-tree", *query, *self.pathspecs)})
        return {name: root / name for name in lacking if (root / name).is_file()}

    def digest(self) -> str:
        """Return a hash that changes with the commands, or a file of theirs outside `tree`."""
        digest = hashlib.sha256(repr(self.commands).encode())
        outside = (each for path in self.outside for each in (path, *sorted(path.glob("*"))))
        scripts = (path for path in outside if os.access(path, os.R_OK | os.X_OK))
        for path in filter(Path.is_file, (*scripts, *self.untracked().values())):
            digest.update(os.fsencode(path) + path.read_bytes())
        return digest.hexdigest()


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
        whole = name.parent if name.match("?*/_") else name  # husky's call those in the parent
        hooks.pathspecs.append(f":(literal){whole}")
        return f"./{name}"

    home, values, listing = place(folder), dict(settings), []
    if tree and home.startswith("./"):  # the branch need not be checked out
        listing = checkout.repository.git.fields("ls-tree", "-z", tree, f"{home[2:]}/")
    tracked = {each.rpartition("/")[2] for each in listing if each.startswith("100755")}
    for event in (*COMMIT_EVENTS, "pre-push"):
        names = [key[:-5] for key, value in settings if (key[-6:], value) == (".event", event)]
        enabled = (name for name in names if values.get(f"{name}enabled") != "false")
        commands = [command for name in enabled if (command := values.get(f"{name}command"))]
        if os.access(folder / event, os.X_OK) or event in tracked:
            real = (folder / event).resolve()
            is_in_folder = real.parent == folder or not (linked := place(real)).startswith("./")
            commands.append(shlex.quote(f"{home}/{event}" if is_in_folder else linked))
        if commands:
            hooks.commands[event] = commands
    return hooks
