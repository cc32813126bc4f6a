"""Running setup, and telling from what it read whether it must run again."""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from orchestrator.checkouts.checkout_paths import read_text
from orchestrator.checkouts.closed_home import record_links
from orchestrator.checkouts.downloads import share_downloads
from orchestrator.checkouts.policy import written_home
from orchestrator.checkouts.pool import SetupReads
from orchestrator.checkouts.session import CommandContext
from orchestrator.checkouts.surroundings import surroundings
from orchestrator.checkouts.teardown import note_teardown
from orchestrator.checkouts.toolchains import MANIFEST, TopLevel, find_toolchains, joint_setup
from orchestrator.errors import SidebranchError
from orchestrator.jobs.findings import is_cache
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import CheckoutSpec, Warned, problem
from orchestrator.jobs.workspace import ManagedCheckout
from sandbox.git.patterns import matching
from sandbox.system.file_access import Accesses, recording_access
from sandbox.system.paths import first_non_folder, parents_of
from sandbox.worktree.gather import WorktreeSnapshot

_SHOWN_CHARS = 2000
# Tools look for such files by name, and a search that finds nothing leaves no trace.
_CONFIG_FILE = re.compile(r"\..*|.*\.(toml|json|ya?ml|cfg|ini|gyp|mk|config\.\w+)|.*[Mm]akefile")


class InferredSpec(CheckoutSpec):
    """A spec with the setup that `init` would propose. The project may work without that."""


def with_inferred_setup(spec: CheckoutSpec, commit: str, warned: Warned) -> CheckoutSpec:
    """Return `spec` with the setup that `init` would propose for `commit`, if it has none."""
    warned.forget("SETUP_INFERRED")
    if spec.setup:
        return spec
    top = TopLevel.of_commit(spec.repository, commit)
    # A Python project that has no lock file gets its packages from an active environment.
    has_python = "uv.lock" not in top.names and {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys()
    usable = [
        each
        for each in find_toolchains(top)
        if shutil.which(each.name) and not (each.name == "uv" and has_python)
    ]
    setup, inputs = joint_setup(usable)
    if not setup:
        return spec
    message = f"There is no `setup`, so `{setup}` was used. `sidebranch init` writes that down."
    warned.warn(problem("SETUP_INFERRED", message))
    fields = {name: getattr(spec, name) for name in CheckoutSpec.model_fields}
    return InferredSpec.model_validate(fields | {"setup": setup, "setup_inputs": inputs})


def run_setup(
    context: CommandContext,
    spec: CheckoutSpec,
    *,
    is_users_own: bool,
    folders: Iterable[str] = (),
) -> tuple[CheckResult, Accesses]:
    """Run `spec.setup`, and record what it reads in `folders`.

    Its downloads are shared if the commit `is_users_own`, and no caller has given the command.
    """
    checkout, events = context.checkout, context.session.events
    events.before_setup(spec)
    events.log(f"[Setup: {spec.setup}]\n")
    context = replace(context, is_setup=True, is_users_own=is_users_own and not spec.given_setup)
    note_teardown(context)
    with (
        surroundings(context) as around,
        recording_access(checkout.path, folders) if folders else nullcontext(Accesses()) as read,
    ):
        result = around.run_step("setup", str(spec.setup))
    if spec.confined:
        record_links(context)
    if result.passed and context.is_users_own and spec.confined:
        share_downloads(checkout.home, spec.common_dir, written_home(checkout))
    return result, read


def setup_failed(spec: CheckoutSpec, result: CheckResult) -> SidebranchError:
    return SidebranchError(
        "SETUP_FAILED",
        f"The setup `{str(spec.setup)[:200]}` failed. Fix it, or what it needs, and try again."
        f" Its output ends:\n{result.output[-_SHOWN_CHARS:]}",
    )


def has_built(
    checkout: ManagedCheckout, gathered: WorktreeSnapshot, written: Iterable[str]
) -> bool:
    """Return whether setup left more than dependencies and their lock files."""
    holders = {each for path in checkout.copied for each in (path, *parents_of(path))}
    ignored = (path for path in gathered.ignored if path.rstrip("/") not in holders)
    others = (path for path in written if not MANIFEST.fullmatch(os.path.basename(path)))
    return not all(is_cache(checkout.path, path) for path in (*ignored, *others))


def changes_named_inputs(spec: CheckoutSpec, changed: list[str]) -> bool:
    """Return whether the command or `setup_inputs` names one of these paths.

    Without `setup_inputs`, the well-known manifests count as named.
    """
    words = words_of(spec.setup or "")
    if not words.isdisjoint(changed):
        return True
    if spec.setup_inputs and not spec.given_setup:
        return bool(matching(changed, spec.setup_inputs))
    # A file that the command names may include those beside it, as requirements/dev.txt does.
    folders = {os.path.dirname(word) for word in words} - {""}
    return any(
        MANIFEST.fullmatch(name) or folder in folders or folder.endswith("requirements")
        for folder, name in map(os.path.split, changed)
    )


def changes_what_setup_read(
    spec: CheckoutSpec, reads: SetupReads, root: Path, changes: Mapping[str, str]
) -> bool:
    """Return whether setup could come out differently. `root` still has the files that it ran on.

    `changes` has git's status letter for each path.
    """
    if not changes.keys().isdisjoint(reads.opened):
        return True
    # A script may test a file that it names, and never open it.
    scripts = (read_text(root / path) for path in reads.opened if "lock" not in path)
    words = (word for text in (spec.setup or "", *scripts) for word in words_of(text))
    names = {name for word in words for name in word.split("/")}
    searched = {"", *map(os.path.dirname, reads.opened)}
    for path, kind in changes.items():
        folder, name = os.path.split(first_non_folder(root, path))
        found = (root / path).lstat() if kind != "A" else None
        # Neither following a symbolic link nor making a hard link opens the file.
        if name in names or (found and (stat.S_ISLNK(found.st_mode) or found.st_nlink > 1)):
            return True
        is_config = _CONFIG_FILE.fullmatch(name) or MANIFEST.fullmatch(name)
        if kind != "M" and (folder in reads.listed or (is_config and folder in searched)):
            return True
    return False


def words_of(command: str) -> set[str]:
    """Return the words of a command, among which are the files and programs that it names."""
    return {word.removeprefix("./") for word in re.findall(r"[\w./+-]+", command)}
