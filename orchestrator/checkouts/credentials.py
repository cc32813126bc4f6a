"""Telling credentials and histories by their kind, among variables and the home's dot files."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.checkouts.checkout_paths import read_text
from sandbox.git.secrets import KNOWN_KEY

_SWITCH = r"(?:\d?|true|false|yes|no|on|off|none|null)"
_SECRET_VARIABLE = re.compile(
    r"(TOKEN|SECRETS?|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|APIKEY|_PWD)(_|$)|^(BW|OP)_SESSION"
    r"|(^|_)(KEY|PASS|PAT|AUTH(?!_SOCK)|DSN|COOKIE|WEBHOOK|JWT|HEADERS)(_|$)",
    re.IGNORECASE,
)
_REGISTRY_VARIABLE = re.compile(
    r"(?!.*(PUBLISH|PYPI_TOKEN))(P?NPM_|NODE_AUTH_|COREPACK_|YARN_|BUN_|PIP_|UV_|POETRY_|BUNDLE_"
    r"|CARGO_REGISTRIES_|GOPROXY|COMPOSER_AUTH|MAVEN_|ORG_GRADLE_|NUGET_)",
    re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"(https?://)[^\s/@]+@|(://[^\s/:@]*):[^\s/@]+(?=@)")
_SECRET_SETTING = re.compile(
    r"""((?:token|secret|pass(?:w(?:or)?d|phrase)?|auth(?:orization|ident)?|(?:api|access|secret)"""
    r"""[_-]?key)(?:" value)?["']?[ \t]*[=:>][ \t]*+)"""
    rf"""(?!["']?+(?:[$\[{{]|{_SWITCH}(?![^\s"',<])))(?:(["']).*?\2|[^<\n]+)""",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(
    r"(^|[._-])(cred(ential)?s?|secrets?|(access|api)?tokens?|passw(or)?ds?|o?auth(info)?|(api)?keys?"
    r"|key(ring|store|tab|chain)s?|cookies|(my)?logins?|sessions|p12|pfx|kdbx)([._-]|$)"
    r"|hist(ory|file|$)|^id_[a-z0-9]+$|^\.(env(rc)?($|\.)|claude\.json|pgpass|pypirc|viminfo)"
    r"|^(trash|shada|projects)$",
    re.IGNORECASE,
)
_CODE_FILE = re.compile(r"\.([cm]?[jt]s|pyc?|rb|lua|vim|el|zsh|so|jar|md|html|png|svg)$")
_CODE_FOLDERS = {
    *("bin", "shims", "lib", "libexec", "include", "src", "node_modules", "plugins", "extensions"),
    *("versions", "installs", "toolchains", "tools", "venvs", "envs", "pkgs", "packages"),
    *("repository", "registry", "store", "cache", "caches", "_cacache", "completions", ".git"),
}
_BASE_FOLDERS = (
    ".config",
    ".cache",
    ".local",
    ".local/share",
    ".local/state",
    "Library",
    "Library/Application Support",
)
_BROWSER_FILES = {"Local State", "profiles.ini", "Cookies"}
_SIGNS = (b"token", b"secret", b"pass", b"auth", b"key", b"@")  # far quicker than the patterns
_MOST_BYTES = 1 << 16

# The installers' settings, each with the variable that can name a copy of it.
REGISTRY_SETTINGS = {
    ".npmrc": "NPM_CONFIG_USERCONFIG",
    ".config/pip/pip.conf": "PIP_CONFIG_FILE",
    ".pip/pip.conf": "PIP_CONFIG_FILE",
    ".config/uv/uv.toml": "UV_CONFIG_FILE",
    ".config/go/env": "GOENV",
    ".condarc": "CONDARC",
    **dict.fromkeys((".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc", ".gemrc"), ""),
    **dict.fromkeys((".cargo/config.toml", ".m2/settings.xml", ".gradle/gradle.properties"), ""),
    ".nuget/NuGet/NuGet.Config": "",
}
REGISTRY_LOGINS = (
    *(".netrc", ".cargo/credentials", ".cargo/credentials.toml", ".config/pnpm/auth.ini"),
    *(".config/pypoetry/auth.toml", ".local/share/uv/credentials/credentials.toml"),
    *(".bundle/config", ".config/composer/auth.json"),
)


def without_credentials(settings: str) -> str:
    """Return a settings file's text with each password and token left empty."""
    text = _SECRET_SETTING.sub(r"\1\2\2", _URL_LOGIN.sub(r"\1\2", settings))
    return re.sub(KNOWN_KEY, "", text)


def is_credential(name: str, value: str) -> bool:
    is_named = _SECRET_VARIABLE.search(name) and not name.startswith("GIT_CONFIG_KEY_")
    has_key = re.search(rf"{KNOWN_KEY}|(?i:authorization: |password=)", value)
    return bool((is_named or has_key) and not re.fullmatch(_SWITCH, value, re.IGNORECASE))


def allowed_variables(
    env: Mapping[str, str],
    is_passed: Callable[[str], bool],
    source: Path | None,
    *,
    for_setup: bool,
) -> dict[str, str]:
    """Return `env` without the credentials that are not passed. Setup keeps a registry's."""
    files = [
        folder / name for folder in {Path.home(), source} if folder for name in REGISTRY_SETTINGS
    ]
    in_settings = re.findall(r"\$\{?(?:env\.)?(\w+)", "\n".join(map(read_text, files)))
    kept = {}
    for name, value in env.items():
        is_registrys = name in in_settings or _REGISTRY_VARIABLE.match(name)
        is_proxy = name.lower() in ("http_proxy", "https_proxy", "all_proxy")
        if is_passed(name) or is_proxy or (for_setup and is_registrys):
            kept[name] = value
        elif not is_credential(name, value):
            kept[name] = _URL_LOGIN.sub(r"\1\2", value)
        elif name in in_settings or name.startswith("GIT_CONFIG_"):  # their readers need them set
            kept[name] = ""
    return kept


def registry_settings() -> str:
    """Return the text of the user's own settings and variables for installers."""
    home = Path.home()
    files = filter(os.path.isfile, (f"{home}/{name}" for name in REGISTRY_SETTINGS))
    values = (value for name, value in os.environ.items() if _REGISTRY_VARIABLE.match(name))
    text = "\n".join([*(read_text(Path(each)) for each in files), *values])
    return re.sub(r"(?m)^\s*[#;].*", "", text)


def is_for_tools(name: str) -> bool:
    """Return whether an entry of the home is one in which programs keep their own files."""
    return name.startswith(".") or name == "Library"


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _CODE_FILE.search(name)


def entries_of(folder: str | Path) -> list[os.DirEntry[str]]:
    with suppress(OSError):
        return list(os.scandir(folder))
    return []


def secret_dot_files(home: Path) -> Iterator[str]:
    """Yield the credentials, histories and browser profiles, down to two levels in a tool's folder.

    A file counts by the words in its name, or by a key or password in its text.
    """
    bases = {str(home / name) for name in _BASE_FOLDERS}
    caches, settings = f"{home}/.cache/", f"{home}/.config/"
    pending = [(each, 0) for each in entries_of(home) if is_for_tools(each.name)]
    for folder in {
        os.environ.get(f"XDG_{kind}_HOME") for kind in ("CONFIG", "DATA", "STATE")
    } - bases:
        pending += ((each, 0) for each in entries_of(folder or ""))
    for entry, depth in pending:
        with suppress(OSError):
            if is_secret_name(entry.name):
                yield entry.path
            elif not entry.is_dir():
                if (depth < 2 or entry.path.startswith(settings)) and _holds_credential(entry):
                    yield entry.path
            elif depth < 2 - entry.path.startswith(caches) and entry.name not in _CODE_FOLDERS:
                inside = entries_of(entry.path)
                if any(each.name in _BROWSER_FILES for each in inside):
                    yield entry.path
                else:
                    pending += ((each, depth + (entry.path not in bases)) for each in inside)


def _holds_credential(entry: os.DirEntry[str]) -> bool:
    # Closing a file of our database would drop this process's locks, and cost it its writes.
    if entry.name.startswith("sidebranch.db"):
        return False
    if _CODE_FILE.search(entry.name) or (found := entry.stat()).st_size > _MOST_BYTES:
        return False
    if found.st_mode & stat.S_IXOTH or not stat.S_ISREG(found.st_mode):
        return False
    with open(entry, "rb") as file:
        data = file.read()
    if b"\0" in data or not any(map(data.lower().__contains__, _SIGNS)):
        return False
    return without_credentials(text := os.fsdecode(data)) != text
