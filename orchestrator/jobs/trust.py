"""A repository's own commands, which run only once the user has seen them."""

from typing import Annotated

from pydantic import Field

from orchestrator.jobs.settings import Network, Section, read_config
from orchestrator.jobs.store import Store, repository_key
from sandbox.git.repository import Checkout, Repository

CONFIG_NAME = ".sidebranch.toml"
ShellCommand = Annotated[str, Field(pattern=r"^[^\x00]*[^\x00\s][^\x00]*$")]


class RepositoryCommands(Section):
    setup: ShellCommand | None = None
    setup_inputs: list[Annotated[str, Field(pattern=r"^[^\x00\n]+$")]] = []
    format: ShellCommand | None = None
    preview: ShellCommand | None = None
    checks: dict[str, ShellCommand] = {}
    network: Network | None = None

    def as_text(self) -> str:
        """Return a form that does not depend on the commands' order or the file's comments."""
        given = self.model_dump(exclude={"setup", "checks"}, exclude_defaults=True)
        later = sorted(each for each in given.items() if each[1])
        return repr((self.setup, sorted(self.checks.items()), *later))


def read_commands(checkout: Checkout) -> RepositoryCommands:
    if checkout.root is None:
        return RepositoryCommands()
    return read_config(checkout.root / CONFIG_NAME, RepositoryCommands)


def is_trusted(store: Store, repository: Repository, commands: RepositoryCommands) -> bool:
    return (
        commands == RepositoryCommands() or _trusted_text(store, repository) == commands.as_text()
    )


def _trusted_text(store: Store, repository: Repository) -> str:
    query = "SELECT commands FROM trust WHERE repository = ?"
    row = store.database.execute(query, (repository_key(repository.common_dir),)).fetchone()
    return str(row[0]) if row else RepositoryCommands().as_text()


def is_present(store: Store, repository: Repository, commands: RepositoryCommands) -> bool:
    """Return whether these were trusted last. Having none needs no trust; dropping some does."""
    return _trusted_text(store, repository) == commands.as_text()


def trust(store: Store, repository: Repository, commands: RepositoryCommands) -> None:
    store.database.execute(
        "REPLACE INTO trust VALUES (?, ?)",
        (repository_key(repository.common_dir), commands.as_text()),
    )
