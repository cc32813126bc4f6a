"""A repository's own commands, which run only once the user has seen them."""

from typing import Annotated

from pydantic import Field

from orchestrator.jobs.settings import Section, read_config
from orchestrator.jobs.store import Store, repository_key
from sandbox.git.repository import Checkout, Repository

CONFIG_NAME = ".sidebranch.toml"
ShellCommand = Annotated[str, Field(pattern=r"^[^\x00]*[^\x00\s][^\x00]*$")]


class RepositoryCommands(Section):
    setup: ShellCommand | None = None
    checks: dict[str, ShellCommand] = {}

    def as_text(self) -> str:
        """One form for the same commands, whatever their order and the file's comments."""
        return repr((self.setup, sorted(self.checks.items())))


def read_commands(checkout: Checkout) -> RepositoryCommands:
    if checkout.root is None:
        return RepositoryCommands()
    return read_config(checkout.root / CONFIG_NAME, RepositoryCommands)


def is_trusted(store: Store, repository: Repository, commands: RepositoryCommands) -> bool:
    if not commands.setup and not commands.checks:
        return True
    row = store.database.execute(
        "SELECT 1 FROM trust WHERE repository = ? AND commands = ?",
        (repository_key(repository.common_dir), commands.as_text()),
    )
    return row.fetchone() is not None


def trust(store: Store, repository: Repository, commands: RepositoryCommands) -> None:
    store.database.execute(
        "REPLACE INTO trust VALUES (?, ?)",
        (repository_key(repository.common_dir), commands.as_text()),
    )
