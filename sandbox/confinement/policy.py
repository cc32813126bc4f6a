"""The policy for what a command may touch: all is read-only but what is named."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from sandbox.confinement.launch import INSTALLATION

# A read-only mount does not stop a connection to a socket, so the folders that hold them go too.
_TEMPORARY = ("/tmp", "/var/tmp", "/run")
COMMON_DEVICES = tuple(
    Path("/dev", name)
    for name in ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")
)
_SOCKET_VARIABLES = (
    *("SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO", "DOCKER_HOST", "CONTAINER_HOST"),
    *("DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS", "XDG_RUNTIME_DIR", "TMUX"),
    *("TMUX_PANE", "STY", "ZELLIJ", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "SWAYSOCK"),
    *("I3SOCK", "KITTY_LISTEN_ON", "WEZTERM_UNIX_SOCKET", "NVIM", "WSL_INTEROP"),
    *("VSCODE_IPC_HOOK_CLI", "VSCODE_GIT_IPC_HANDLE"),
)
_SECRETS_IN_HOME = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".oci", ".kube", ".docker", ".colima", ".lima"),
    *(".config/gcloud", ".config/doctl", ".config/gh", ".config/glab-cli", ".config/op"),
    *(".git-credentials", ".config/git/credentials", ".cache/git/credential", ".vault-token"),
    *(".terraform.d/credentials.tfrc.json", ".password-store", ".local/share/keyrings"),
    *(".1password", "Library/Keychains"),
)
_SECRET_VARIABLES = (
    *("XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "DOCKER_HOST", "CONTAINER_HOST", "GNUPGHOME"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AZURE_CONFIG_DIR", "CLOUDSDK_CONFIG", "GH_CONFIG_DIR"),
    *("KUBECONFIG", "CLAUDE_CODE_MESSAGING_SOCKET"),
)
_NEEDED_VARIABLES = (
    *("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
)


Kind = Literal["temporary", "hidden", "read", "protected", "write"]
Namespaces = Mapping[str, int]  # descriptors of this process, by the name of nsenter's option


class Rule(NamedTuple):
    kind: Kind
    source: Path


class HomeView(NamedTuple):
    """A mount, `view`, to show at `path`. It lacks the paths in `masked`."""

    path: Path
    view: Path
    namespaces: Namespaces
    masked: frozenset[Path] = frozenset()


@dataclass(frozen=True)
class Policy:
    """The paths that a command may touch. The deepest decides, and a missing one is skipped.

    `readable` stays visible and read-only inside a folder that is hidden, temporary or writable.
    `protected` is the same, but also wins where `writable` names the very same path.
    `private` is hidden unless one of those names the very same path. It has only real paths.
    `binds` show a source at a destination that exists, and say whether it can be written. A back
    end without namespaces leaves them out, and does not hold `protected` in a writable folder.
    It lets new symbolic links be made below `open_to_links`. What changes in a protected folder is
    then put back, but for the folders in `unwatched`. Commands with the same `temporary` folder
    share their /tmp and /run, which lie there.
    """

    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    private: tuple[Path, ...] = ()
    protected: tuple[Path, ...] = ()
    binds: tuple[tuple[Path, Path, bool], ...] = ()
    open_to_links: tuple[Path, ...] = ()
    unwatched: tuple[Path, ...] = ()
    home: HomeView | None = None
    network: Namespaces | None = None
    temporary: Path | None = None
    has_terminal: bool = False  # one of its own, so it need not be kept from it

    def plus(
        self,
        *,
        writable: Sequence[Path] = (),
        readable: Sequence[Path] = (),
        hidden: Sequence[Path] = (),
        protected: Sequence[Path] = (),
        binds: Sequence[tuple[Path, Path, bool]] = (),
    ) -> "Policy":
        return replace(
            self,
            writable=(*self.writable, *writable),
            readable=(*self.readable, *readable),
            hidden=(*self.hidden, *hidden),
            protected=(*self.protected, *protected),
            binds=(*self.binds, *binds),
        )

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return `env` without the addresses of closed sockets, and with a usable $TMPDIR."""
        opened = _existing(*self.readable, *self.writable)
        kept = {
            name: value
            for name, value in env.items()
            if name not in _SOCKET_VARIABLES or socket_in(value) in opened
        }
        return kept | {name: "/tmp" for name in ("TMPDIR", "TMP", "TEMP") if name in env}

    def rules(self, programs: Sequence[str] = ()) -> dict[Path, Rule]:
        """Return the rules by real path, with what every command needs and what none may see."""
        temporary = _existing(*map(Path, _TEMPORARY))
        rules = {path: Rule("temporary", path) for path in temporary}
        for path in needed_paths(programs):
            for place in {path, Path(os.path.realpath(path))}:
                covered = any(place.is_relative_to(folder) for folder in temporary)
                if covered and not _is_shown(place, rules) and place.exists():
                    rules.setdefault(place, Rule("read", place))
        if self.home:
            rules[self.home.path] = Rule("write", self.home.view)

        def add(kind: Kind, *paths: Path) -> None:
            rules.update({path: Rule(kind, path) for path in _existing(*paths)})

        secrets = (*secret_paths(), *self.private)
        rules |= {path: Rule("hidden", path) for path in secrets if path not in temporary}
        add("read", *self.readable)
        add("write", *self.writable)
        add("hidden", *self.hidden)
        # Whoever can rewrite a `.git` chooses what the next unconfined git there runs.
        pointers = [path / ".git" for path in self.writable if not (path / ".git").is_symlink()]
        for path in _existing(*self.protected, *pointers):
            outer = enclosing(path, rules)
            add("protected" if outer and rules[outer].kind == "write" else "read", path)
        add("read", *git_settings())
        return rules


def socket_in(address: str) -> Path | None:
    """Return the real path in the value of a variable such as DOCKER_HOST."""
    found = re.match(r"(?:unix:(?://|path=))?(/[^,;]*)", address)
    return Path(os.path.realpath(found[1])) if found else None


def _existing(*paths: Path | str) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in paths if os.path.exists(path)]


def named_by(variables: Sequence[str]) -> list[Path]:
    values = [os.environ.get(name, "").removeprefix("unix://") for name in variables]
    parts = [part for value in values if value for part in value.split(os.pathsep)]
    # Many are switched off with /dev/null, which would not work any more under a mount.
    return [
        Path(os.path.normpath(part)) for part in parts if os.path.isabs(part) and part != os.devnull
    ]


def secret_paths() -> list[Path]:
    """Return the real paths of the well-known credentials, which every policy hides."""
    home = Path.home()
    named = [path for path in named_by(_SECRET_VARIABLES) if not home.is_relative_to(path)]
    return _existing(*(f"{home}/{name}" for name in _SECRETS_IN_HOME), *named)


def git_settings() -> list[Path]:
    """Return the user's git config paths, which stay read-only even in a writable home."""
    [config_home, *_] = [*named_by(["XDG_CONFIG_HOME"]), Path.home() / ".config"]
    return [Path.home() / ".gitconfig", config_home / "git", *named_by(["GIT_CONFIG_GLOBAL"])]


def needed_paths(programs: Sequence[str]) -> Iterator[Path]:
    """Yield the paths that programs need, even if those lie in a closed folder."""
    yield from (Path.home(), Path(sys.prefix), Path(sys.base_prefix), Path("/etc/resolv.conf"))
    yield INSTALLATION  # an editable install lies outside the prefix
    yield from named_by(_NEEDED_VARIABLES)
    for folder in named_by(["PATH"]):
        if folder.name in ("bin", ".bin"):
            yield folder.parent  # its programs keep their libraries beside it
        yield folder
    yield from (Path(program) for program in programs if os.path.isabs(program))


def enclosing(path: Path, rules: Mapping[Path, Rule]) -> Path | None:
    return next((parent for parent in path.parents if parent in rules), None)


def kind_of(path: Path, rules: Mapping[Path, Rule]) -> Kind:
    path = Path(os.path.realpath(path))
    return next((rules[each].kind for each in (path, *path.parents) if each in rules), "read")


def _is_shown(path: Path, rules: Mapping[Path, Rule]) -> bool:
    outer = enclosing(path, rules)
    return outer is None or rules[outer].kind != "temporary"
