"""Finding, in what a command printed, a path that we closed, and the setting that opens it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.checkouts.downloads import moved_home
from orchestrator.checkouts.session import CommandContext
from sandbox.confinement.back_ends import in_use
from sandbox.confinement.policy import COMMON_DEVICES, Policy, git_settings, kind_of, socket_in

_READ_ONLY = re.compile(r"Read-only file system|EROFS", re.IGNORECASE)
_DENIED = re.compile(
    rf"{_READ_ONLY.pattern}|Permission denied|EACCES|AccessDenied|resource busy|not writ[e]?able"
    r"|(?:could not|cannot|can't|unable to|failed to) (?:create|write|lock)",
    re.IGNORECASE,
)
_MISSING = re.compile(
    r"No such file|ENOENT|not found|does ?n[o']t exist|(?:could not|cannot|can't) (?:open|connect)",
    re.IGNORECASE,
)
_START = r"(?:/|~/|\.\./)"
_PATH = re.compile(
    rf"""['"`‘]({_START}[^'"`’\n]{{1,1000}})['"`’]"""  # noqa: RUF001
    rf"""|(?:(?<![\w./:~-])|(?<=unix://))({_START}[^\s'"`:,;()<>]{{1,1000}})"""
)
_SPACED_PATH = re.compile(rf"(?<![\w./:~-])({_START}[^:\n]{{1,1000}}): ")
_LINES_ABOVE = 4  # where cargo and uv name the path
_LINE_CHARS = 2000
_MOST_NAMED = 1000
# What a program says when it misses a login, which names no path.
_LOGINS = {
    r"AWS credentials|Unable to locate credentials|credentials from any providers": ".aws",
    r"default credentials|application.default|gcloud auth": ".config/gcloud",
    r"Permission denied \(publickey|Host key verification failed": ".ssh",
    r"could not read Username": ".git-credentials",
    r"gh auth login": ".config/gh",
    r"az login": ".azure",
    r"E401|ENEEDAUTH|ERR_PNPM_FETCH_401": ".npmrc",
}
_KEYRING = re.compile(r"keyring|keychain|secret.service|d-?bus", re.IGNORECASE)


class ClosedPaths:
    """A finder of closed paths in a command's output. Each method yields sentences for the user."""

    def __init__(self, context: CommandContext, policy: Policy) -> None:
        self._checkout, self._policy, self._rules = context.checkout, policy, policy.rules()
        self._moved_cache = moved_home(context.checkout) / ".cache"

    def in_output(self, output: str) -> Iterator[str]:
        lines = [line[:_LINE_CHARS] for line in output.splitlines()]
        for number, line in enumerate(lines):
            if not ((is_denied := bool(_DENIED.search(line))) or _MISSING.search(line)):
                continue
            near = lines[max(0, number - _LINES_ABOVE) : number + 1]
            paths = next(filter(None, map(self._paths_in, reversed(near))), [])
            found = (self._unseen(path) or (is_denied and self._unwritten(path)) for path in paths)
            if sentence := next(filter(None, found), None):
                yield sentence
            elif (
                _READ_ONLY.search(line)
                and not paths
                and self._checkout.path in self._policy.writable
            ):
                yield (
                    "A job can write only to its worktree, its home and $TMPDIR. To open another"
                    " folder, add it to `writable` in the user's config."
                )

    def in_prompt(self, prompt: str) -> Iterator[str]:
        paths = dict.fromkeys(found[1] or found[2] for found in _PATH.finditer(prompt))
        for path in map(self._real, list(paths)[:_MOST_NAMED]):
            if os.path.isfile(path) and (sentence := self._unseen(path)):
                yield f"The prompt names a file that the job can't read. {sentence}"

    def logins(self, output: str, *, suspects_keyring: bool = False) -> Iterator[str]:
        for pattern, name in _LOGINS.items():
            if re.search(pattern, output, re.IGNORECASE):
                yield from filter(None, [self._unseen(self._real(f"~/{name}"))])
        bus = socket_in(os.environ.get("DBUS_SESSION_BUS_ADDRESS", ""))
        if (suspects_keyring or _KEYRING.search(output)) and bus and self._unseen(bus):
            yield (
                f"Confinement hides the keyring. If the login is kept there, add {bus} to"
                " `readable` in the user's config; a job can then use all desktop services."
            )

    def _paths_in(self, line: str) -> list[Path]:
        """Return a line's paths, last first. Programs are left out, as one often starts it."""
        names = [found[1] or found[2] for found in _PATH.finditer(line)]
        spaced = [each for each in _SPACED_PATH.findall(line) if os.path.isdir(Path(each).parent)]
        names = [each for each in names if not any(f"{each} " in other for other in spaced)]
        paths = map(self._real, (*reversed(names), *reversed(spaced)))
        return [each for each in paths if not (os.path.isfile(each) and os.access(each, os.X_OK))]

    def _real(self, name: str) -> Path:
        name = os.path.expanduser(name.replace("\0", "").rstrip(".!?"))
        return Path(os.path.realpath(self._checkout.path / name))

    def _unseen(self, path: Path) -> str | None:
        if self._moved_cache in path.parents:
            return self._left_in_users_cache(path.relative_to(self._moved_cache).parts[0])
        kind, source = kind_of(path, self._rules), self._checkout.spec.source
        if (
            kind == "hidden"
            and source in self._policy.hidden
            and source in path.parents
            and os.path.exists(self._checkout.path / path.relative_to(source))
        ):
            return (
                f"The job can't read {path}, in your checkout. Name it from the repository's top."
            )
        if not os.path.exists(path) or kind == "write" or self._is_ours(path):
            return None
        if kind == "hidden" and source in path.parents:
            return (
                f"Confinement hides {path}, in your checkout. List it in .worktreeinclude, have"
                " setup link it, or add it to `readable` in the user's config."
            )
        if Path("/dev") in path.parents and not any(map(path.is_relative_to, COMMON_DEVICES)):
            return _opening(f"Confinement closes {path}", path)
        if kind == "hidden" or (kind == "temporary" and path not in self._rules):
            return (
                f"Confinement hides {_shown(path)}. To show it read-only, add it to `readable` in"
                " the user's config; `writable` lets jobs change it."
            )
        return None

    def _left_in_users_cache(self, name: str) -> str | None:
        users = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", name)
        if os.path.exists(users) and not os.path.lexists(self._moved_cache / name):
            return _opening(f"A job has a cache of its own in place of {users}", users)
        return None

    def _is_ours(self, path: Path) -> bool:
        hidden = (each for each in self._policy.hidden if each != self._checkout.spec.source)
        return any(map(path.is_relative_to, (self._checkout.home.root, *hidden)))

    def _unwritten(self, path: Path) -> str | None:
        spec, worktree = self._checkout.spec, self._checkout.path
        kind = kind_of(path, self._rules)
        nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
        is_settings = any(str(path).startswith(str(each)) for each in git_settings())
        if is_settings or kind == "protected":
            return f"No job may change {_shown(path)}. Change it yourself, outside a job."
        if kind == "write" or not os.access(nearest, os.W_OK):
            return None
        if path.parent == worktree.parent:
            return (
                f"Only setup can add a link at {path}, and only if there is none. Have it test for"
                f" that, or add {path.parent} to `writable` in the user's config."
            )
        places = (worktree, spec.repository.root, spec.common_dir, spec.source or spec.common_dir)
        if self._is_ours(path) or any(
            each != Path.home() and path.is_relative_to(each) for each in places
        ):
            return None  # that is what confinement is for
        if kind == "temporary" and in_use().HAS_NAMESPACES:
            return None  # it has its own
        # The first folder that is missing is made once `writable` names it.
        entry = next((each for each in path.parents if each.parent == nearest), path)
        if not (os.path.exists(entry) or entry != path or nearest == Path.home().resolve()):
            entry = nearest
        return _opening(f"Confinement keeps {_shown(path)} from being written", entry)


def _opening(cause: str, entry: Path) -> str:
    return f"{cause}. To open it, add {entry} to `writable` in the user's config."


def _shown(path: Path) -> str:
    home = Path.home().resolve()
    return f"{path} (~/{path.relative_to(home)})" if home in path.parents else str(path)
