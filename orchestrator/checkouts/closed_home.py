"""Closing the user's home and ignored files to a command, but for what the job needs there."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from glob import escape, glob
from pathlib import Path

from orchestrator.agents.base import Agent
from orchestrator.checkouts import credentials
from orchestrator.checkouts.checkout_paths import expand_home, read_text
from orchestrator.checkouts.credentials import REGISTRY_LOGINS, REGISTRY_SETTINGS, entries_of
from orchestrator.checkouts.session import CHECKOUT_VARIABLE, CommandContext
from orchestrator.checkouts.toolchains import MANIFEST
from orchestrator.jobs.findings import is_cache, is_cache_name
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import CheckoutSpec
from sandbox.confinement.back_ends import in_use
from sandbox.confinement.policy import Policy, git_settings, needed_paths, secret_paths
from sandbox.git.client import Git
from sandbox.git.index import nul_terminated
from sandbox.git.registry import source_git_dir
from sandbox.system.paths import write_atomically

_MOST_MOUNTS = 200
_REGISTRY_FILES = (*REGISTRY_SETTINGS, *REGISTRY_LOGINS)
_NO_TOOLS = re.compile(r"(OLD)?PWD|CDPATH|INIT_CWD|XDG_\w+_DIR|(SIDEBRANCH|DIRENV)_\w+|PATH|_")
_ARCHIVES = (".whl", ".tgz", ".gz", ".zip", ".jar")
_REST_OF_PATH = r"""[^\s"'`,;:)}\]<]*"""


def close_home(
    context: CommandContext, policy: Policy, env: Mapping[str, str], agent: Agent | None
) -> Policy:
    """Hide the home's plain entries, its secret dot files, and the checkout's ignored files."""
    spec, settings, home = context.checkout.spec, context.session.settings, Path.home().resolve()
    checkouts = {each for each in (spec.live_source, spec.repository.root) if each}
    opened = [*map(Path, (*settings.readable, *settings.writable))]
    # As the user set them: those that we aim at the worktree may lead through a link of the job's.
    env = {name: value for name, value in os.environ.items() if env.get(name)}
    passed = _real(value for name, value in env.items() if credentials.is_credential(name, value))
    secrets = _secret_files(context, [*policy.writable, *policy.protected, *opened, *passed], agent)
    closed = (*secret_paths(), *policy.hidden, *policy.writable, spec.worktree_root)
    needed = {
        path
        for path in _real(_needed(context, policy, env, agent))
        if not (path in secrets or _is_in(path, closed))
        and not any(each.is_relative_to(path) for each in (home, *checkouts))
    }
    private = set(secrets)
    is_folder_of_its_own = home.name and str(home) not in os.get_exec_path()  # not / or /usr/sbin
    if is_folder_of_its_own and not _is_in(home, (*opened, *checkouts)):
        plain = (
            each
            for each in entries_of(home)
            if not (credentials.is_for_tools(each.name) or each.is_symlink())
        )
        private |= {Path(each) for each in plain} - needed
        private.update(_real([home / "go/src"]))  # the rest of ~/go is Go's downloads and programs
    for folder in checkouts:
        if not (folder == spec.common_dir or home.is_relative_to(folder)):
            policy, ignored = _close_checkout(context, policy, folder, needed, opened)
            private |= ignored
    shown = [
        path
        for path in (*needed, *passed)
        if not (private.isdisjoint(path.parents) or _is_in(path, (*checkouts, *policy.writable)))
    ]
    return replace(policy.plus(readable=shown), private=tuple(private))


def _secret_files(context: CommandContext, opened: list[Path], agent: Agent | None) -> set[Path]:
    """Return the secret dot files, but for those that are opened or bear the agent's name."""
    home = Path.home().resolve()
    names = (
        {agent.name, (agent.cli or agent).name, Path(agent.executable).name}
        if agent and agent.name != "shell"
        else ()
    )
    own = re.compile(rf"/\.?({'|'.join(map(re.escape, names)) or '/'})([./]|$)")
    found = (
        each for each in credentials.secret_dot_files(home) if not own.search(each, len(str(home)))
    )
    opened = [path for path in _real(opened) if not home.is_relative_to(path)]
    opened += _real([*_git_files(), *(f"{home}/{name}" for name in _REGISTRY_FILES)])
    return {
        path
        for path in _real(found)
        if (path.is_file() or home in path.parents)
        and not (_is_in(path, opened) or any(path in each.parents for each in opened))
    }


def _close_checkout(
    context: CommandContext, policy: Policy, folder: Path, needed: set[Path], opened: list[Path]
) -> tuple[Policy, set[Path]]:
    """Return the ignored paths to hide in a checkout of the user's. A check sees no others either.

    Dependencies stay, since the job's tools may be among them.
    """
    if context.is_users_own:  # setup may copy or link any of them
        return policy, set()
    git_dir = source_git_dir(context.checkout.spec.repository, folder)
    git = Git(folder, (f"--git-dir={git_dir}", "--work-tree=."))
    listed = git.fields("ls-files", "-z", "-o", "-i", "--exclude-standard", "--directory")
    names = [name for name in listed if not is_cache_name(Path(name).name)]
    ignored = {folder / name: name for name in names if not (folder / name).is_symlink()}
    kept = [
        path
        for path, name in ignored.items()
        if path in needed or _is_in(path, opened) or is_cache(folder, name)
    ]
    hidden = ignored.keys() - kept
    inside = [path for path in needed if not hidden.isdisjoint(path.parents)]
    if (context.is_pooled and not context.is_setup) or len(hidden) > _MOST_MOUNTS:
        kept.sort(key=lambda path: len(path.parts))
        return policy.plus(hidden=[folder], readable=[*kept[:_MOST_MOUNTS], *inside]), set()
    return policy.plus(readable=inside), hidden


def _needed(
    context: CommandContext, policy: Policy, env: Mapping[str, str], agent: Agent | None
) -> Iterator[str | Path]:
    """Yield the paths of the job's tools and dependencies. Nothing that a job wrote names one."""
    spec, home = context.checkout.spec, Path.home()
    yield from (*needed_paths([]), home / "go", *_git_files())
    for folder in (home, home / ".config", *policy.protected):  # a dotfiles manager's links
        links = (each for each in entries_of(folder) if each.is_symlink())
        yield from (each.path for each in links if folder != home or each.name[0] == ".")
    programs = [shutil.which(agent.executable) or "", *agent.arguments] if agent else []
    for folder in map(Path, os.get_exec_path()):
        if _is_in(folder, (home, Path("/usr/local"))):
            programs += (each.path for each in entries_of(folder) if each.is_symlink())
            for name in ("*.pth", "__editable__*.py"):
                for file in folder.parent.glob(f"lib/python*/site-packages/{name}"):
                    yield from _paths_in(read_text(file))
    for program in _real(programs):
        yield from (program, program.parent)
        yield from [program.parent.parent] * (program.parent.name == "bin")
    for name, value in env.items():
        paths = (*value.split(os.pathsep), *_paths_in(value))
        for path in paths if not _NO_TOOLS.fullmatch(name) else ():
            yield from [path] * (not credentials.is_secret_name(os.path.basename(path)))
    yield from _paths_in(credentials.registry_settings())  # a mirror, or its certificate
    if spec.live_source:
        yield from _path_dependencies(spec.live_source)
        included = (f"{spec.live_source}/{name}" for name in context.checkout.copied)
        yield from filter(os.path.islink, included)
    yield from os.fsdecode(_read_links(context.checkout.home, spec)).split("\0")
    if context.is_setup:
        yield from _named_by_setup(spec)
        yield from (f"{home}/{name}" for name in _REGISTRY_FILES)


def _git_files() -> list[Path]:
    """Return git's config files, with the files and the hooks that they name."""
    files = [each / "config" if each.is_dir() else each for each in git_settings()]
    for file in files:
        for key, name in re.findall(r'(?m)^\s*(\w+)\s*=\s*"?([^"\n]+)', read_text(file)):
            path = Path(os.path.realpath(file.parent / expand_home(name.strip())))
            is_named = key.lower() in ("path", "hookspath", "excludesfile", "attributesfile")
            files += [path] * (is_named and path not in files)
    return files


def _path_dependencies(project: Path) -> list[Path]:
    """Return the packages that a project's manifests name by path, and those that theirs name."""
    found = [project]
    for folder in found:
        for manifest in _manifests(folder):
            for name in _paths_in(read_text(manifest)):
                for path in _real([folder / name]):
                    is_package = path.suffix in _ARCHIVES or _manifests(path)
                    found += [path] * bool(is_package and path not in found)
    return found[1:]


def _manifests(folder: Path) -> list[Path]:
    return [Path(each) for each in entries_of(folder) if MANIFEST.fullmatch(each.name)]


def _paths_in(text: str) -> set[str]:
    starts = ("../", os.path.expanduser("~/"), "~/", "$HOME/", "${HOME}/")
    patterns = (re.escape(each) + _REST_OF_PATH for each in starts if each in text)
    return {expand_home(each) for pattern in patterns for each in re.findall(pattern, text)}


def _named_by_setup(spec: CheckoutSpec) -> list[Path]:
    """Return the paths in the repository's own setup command. A caller's opens nothing."""
    if spec.given_setup or not spec.source:
        return []
    text = (spec.setup or "").replace('"', "")
    names = re.findall(rf"\$\{{?{CHECKOUT_VARIABLE}\}}?/({_REST_OF_PATH})", text)
    names += (each for each in _paths_in(text) if os.path.isabs(each))
    return _real(
        path for name in names for path in glob(os.path.join(escape(str(spec.source)), name))
    )


def record_links(context: CommandContext) -> None:
    """Open to later commands what the repository's setup has linked into the checkout or beside it.

    After a job's code may have run, only a path that the command itself names counts.
    """
    checkout, spec = context.checkout, context.checkout.spec
    if spec.given_setup:
        return
    made = checkout.worktree.git.fields("ls-files", "-z", "--others", "--directory")
    beside = checkout.files.environment / "confinement/parent"
    places = [*(checkout.path / name for name in made), *beside.glob("*")]
    targets = set(_real(each for each in places if each.is_symlink()))
    # Without mounts, the folder above is shared with the setups of other jobs.
    in_doubt = targets.union(
        _real(each for each in checkout.path.parent.iterdir() if each.is_symlink())
    )
    before = _read_links(checkout.home, spec)
    if not context.is_users_own:
        targets = set(_real(os.fsdecode(before).split("\0")))
    targets |= in_doubt.intersection(_named_by_setup(spec))
    outside = sorted(str(each) for each in targets if not each.is_relative_to(spec.worktree_root))
    if (links := nul_terminated(outside)) != before:
        write_atomically(_links_file(checkout.home, spec), links)


def _links_file(home: Home, spec: CheckoutSpec) -> Path:
    """Return the record for this repository and setup command."""
    key = home.caches(Path(f"{spec.common_dir}\n{spec.source}\n{spec.setup}")).name
    return home.folder("links") / key


def _read_links(home: Home, spec: CheckoutSpec) -> bytes:
    return file.read_bytes() if spec.setup and (file := _links_file(home, spec)).exists() else b""


def without_registry_tokens(
    policy: Policy, env: dict[str, str], opened: Iterable[Path], written: Path, held: ExitStack
) -> tuple[Policy, dict[str, str]]:
    """Replace the installers' and git's settings with copies that have no credentials.

    `written` is the home's upper layer, where setup may have left a newer version.
    """
    home, folder, has_mounts = Path.home().resolve(), "", in_use().HAS_NAMESPACES
    opened = [each for each in opened if not home.is_relative_to(each)]
    names = [*_REGISTRY_FILES, *map(str, _git_files() if has_mounts else ())]
    for number, name in enumerate(names):
        users, own = os.path.join(home, name), os.path.join(written, name)
        is_written = os.path.isfile(own) and own == os.path.realpath(own)  # follow no job's link
        if not (versions := [users] * os.path.isfile(users) + [own] * is_written):
            continue
        path, text = Path(users).resolve(), read_text(Path(max(versions, key=os.path.getctime)))
        public = "" if name in REGISTRY_LOGINS else credentials.without_credentials(text)
        if public == text or _is_in(path, opened):
            continue
        folder = folder or held.enter_context(tempfile.TemporaryDirectory(prefix="sidebranch-"))
        (copy := Path(folder, f"{number}{path.suffix}")).write_bytes(os.fsencode(public))
        policy = policy.plus(readable=[copy], binds=[(copy, path, True)])
        policy = replace(policy, private=(*policy.private, path))
        if not has_mounts and (variable := REGISTRY_SETTINGS.get(name)):
            env = {variable: str(copy)} | env
    return policy, env


def _real(paths: Iterable[str | Path]) -> list[Path]:
    """Return the real paths of those that are absolute and exist."""
    names = filter(os.path.isabs, dict.fromkeys(map(str, paths)))
    return [Path(os.path.realpath(each)) for each in filter(os.path.exists, names)]


def _is_in(path: Path, folders: Iterable[Path]) -> bool:
    return any(f"{path}/".startswith(f"{str(each).rstrip('/')}/") for each in folders)
