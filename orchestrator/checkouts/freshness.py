"""Setting a place up, and telling later whether what setup made there still holds."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass

from orchestrator.checkouts.places import Place, Ready
from orchestrator.checkouts.setup import look_after_setup, needs_setup, note_set_up, words_of
from orchestrator.checkouts.variables import JOB_VARIABLES
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.settings import Settings
from orchestrator.runs.run_context import RunContext
from sandbox.git.client import GitError
from sandbox.git.repository import Repository
from sandbox.git.three_way import merge_trees
from sandbox.worktree.include import included_digest
from sandbox.worktree.inventory import take_inventory
from sandbox.worktree.reuse import CheckoutSettings, checks_out_alike

# By how their names begin, the variables that steer an install.
_INSTALL_VARIABLES = (
    *("NODE_", "NPM_", "PNPM_", "YARN_", "BUN_", "UV_", "PIP_", "POETRY_", "PYTHON", "PYENV_"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "CARGO_", "RUST", "GOOS", "GOARCH", "GOFLAGS", "GOPATH"),
    *("BUNDLE_", "GEM_", "RBENV_", "JAVA_HOME", "MIX_", "CFLAGS", "LDFLAGS"),
)
_RUNTIMES = ("node", "python", "python3", "ruby")  # native modules are built for one version


def can_set_up_ahead(settings: Settings, job: JobRecord) -> bool:
    is_for_one_job = any(name in (job.setup or "") for name in JOB_VARIABLES)
    return bool(settings.spare_worktrees and job.setup and job.source and not is_for_one_job)


@dataclass
class Wanted:
    """A worktree at `commit`, set up as for `job`."""

    job: JobRecord
    commit: str

    def __post_init__(self) -> None:
        # Before any file is written, so that no later change is missed.
        repository, source = self.job.repository, self.job.source
        self.checkout = CheckoutSettings.read(repository, source)
        self.included_digest = included_digest(source, repository) if source else ""

    @property
    def can_reuse(self) -> bool:
        """Reuse runs git unconfined, and a filter may be a script that a job wrote."""
        return not (self.job.confined and self.checkout.filters)

    def tools_digest(self, setup: str) -> str:
        """Not of the whole environment, which differs between any two shells."""
        words, search = words_of(setup), os.environ.get("PATH", "").split(os.pathsep)
        variables = {
            name: value
            for name, value in os.environ.items()
            if name.upper().startswith(_INSTALL_VARIABLES) or (name in words and name != "PWD")
        }
        names = sorted(word for word in words.union(_RUNTIMES) if "/" not in word)
        programs = [os.path.realpath(each) for each in map(shutil.which, names) if each]
        facts = [
            sorted(variables.items()),
            list(dict.fromkeys(map(os.path.realpath, filter(os.path.isabs, search)))),
            [(each, os.stat(each).st_mtime_ns) for each in programs],
            [self.job.confined, str(self.job.source), str(self.job.worktree_root)],
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def can_build_on(self, place: Place) -> Ready | None:
        """Its note, if a checkout there equals a new one, and setup ran with the same tools."""
        ready = place.note.ready
        try:
            is_usable = (
                ready
                and place.worktree.find_git_dir()
                and place.worktree.lock_reason is None
                and ready.checkout_digest == self.checkout.digest
                and ready.tools_digest == self.tools_digest(ready.set_up.command or "")
                and self.can_reuse
                and checks_out_alike(self.job.repository, ready.commit, self.commit)
            )
        except GitError:  # its commit has been collected
            return None
        return ready if is_usable else None

    def files_after_setup(self, ready: Ready) -> str | None:
        """The tree that setup would leave, unless it has to run again."""
        job = self.job.model_copy(update={"set_up": ready.set_up})
        if ready.included_digest != self.included_digest or needs_setup(job, self.commit):
            return None
        try:
            tree, conflicts = merge_trees(job.repository, ready.commit, self.commit, ready.files)
        except GitError:
            return None
        return None if conflicts else tree

    def stand_in(self, place: Place, context: RunContext) -> RunContext:
        """For running commands in the place."""
        job = self.job.model_copy(deep=True)
        job.id, job.worktree, job.has_worktree = place.name, place.worktree.path, True
        job.included, job.set_up, job.port = [], None, None
        return RunContext(job, context.home, context.settings, context.events)

    def after_setup(self, context: RunContext) -> Ready:
        job, gathered = context.job, look_after_setup(context)
        note_set_up(context, self.commit, is_fresh=True)
        return Ready(
            commit=self.commit,
            files=gathered.tree,
            set_up=job.last_set_up,
            prepared_ignored=job.prepared_ignored,
            checkout_digest=self.checkout.digest,
            tools_digest=self.tools_digest(job.setup or ""),
            included_digest=self.included_digest,
            made=take_inventory(job.worktree, tracked_in(job.repository, gathered.tree)),
            installed=take_inventory(context.files.environment, remade(context)),
        )


def tracked_in(repository: Repository, tree: str) -> list[str]:
    """Its folders too."""
    return repository.git.fields("ls-tree", "-r", "-t", "-z", "--name-only", tree)


def remade(context: RunContext) -> list[str]:
    """What each command writes anew in its environment."""
    links = context.files.environment / "bin"
    return ["bin", *(f"bin/{each.name}" for each in links.glob("*"))]
