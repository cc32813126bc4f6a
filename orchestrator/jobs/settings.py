"""The user's config file."""

import ipaddress
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from orchestrator.errors import SidebranchError
from orchestrator.jobs.home import user_path
from orchestrator.jobs.models import Access, Model


def _absolute(text: str) -> str:
    path = os.path.expanduser(text)
    if not os.path.isabs(path):
        raise ValueError("give an absolute path, or one that starts with ~/")
    return os.path.realpath(path)


Folder = Annotated[str, AfterValidator(_absolute)]
CommandLine = Annotated[list[str], Field(min_length=1)]


class Section(Model):
    model_config = ConfigDict(extra="forbid", strict=True)


class CustomAgent(Section):
    command: CommandLine | None = None
    acp: CommandLine | None = None

    @model_validator(mode="after")
    def _has_one_command(self) -> "CustomAgent":
        if (self.command is None) == (self.acp is None):
            raise ValueError("give either command or acp")
        return self


def _host(text: str) -> str:
    host = text.lower().rstrip(".")
    with suppress(ValueError):
        return str(ipaddress.ip_address(host.strip("[]")))
    if not re.fullmatch(r"\*|(\*\.)?[\w-]+(\.[\w-]+)*", host, re.ASCII):
        raise ValueError("give a host such as example.com or *.example.com, with no scheme or port")
    return host


_Port = Annotated[int, Field(ge=1, le=65535)]


class Network(Section):
    mode: Literal["auto", "host", "private"] = "auto"
    allow: list[Annotated[str, AfterValidator(_host)]] | None = None
    ports: Annotated[list[_Port], Field(max_length=100)] | None = None


class Notify(Section):
    command: CommandLine | None = None
    webhook: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None


class Cluster(Section):
    remote: str = "origin"
    repositories: list[str] = []
    task_queue: Annotated[str, Field(min_length=1, max_length=100)] = "sidebranch"
    heartbeat_seconds: Annotated[float, Field(ge=3, le=3600)] = 30


class Settings(Section):
    default_agent: str | None = None
    max_running: Annotated[int, Field(ge=1)] = 8
    max_access: Access = "full"
    confinement: Literal["auto", "required", "off"] = "auto"
    writable: list[Folder] = []
    readable: list[Folder] = []
    pass_env: list[Annotated[str, Field(pattern=r"^[^\s=$*]+$")]] = []
    network: Network = Network.model_construct()  # which builds no validator at import
    daily_budget_usd: Annotated[float, Field(ge=0)] | None = None
    branch_prefix: Annotated[str, Field(pattern=r"^(\w[\w-]*(\.[\w-]+)*/?)*$")] = "sidebranch/"
    worktrees_dir: Folder | None = None
    spare_worktrees: bool = True
    commit_trailers: bool = False
    allow_publish: bool = False
    agents: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], CustomAgent] = {}
    notify: Notify = Notify.model_construct()
    cluster: Cluster = Cluster.model_construct()


SectionT = TypeVar("SectionT", bound=Section)


def read_config(path: Path, schema: type[SectionT]) -> SectionT:
    """Parse a TOML file; a missing one gives the defaults."""
    try:
        if path.is_fifo():  # reading it would wait for ever
            raise OSError(0, "it is a pipe")
        return schema.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        return schema()
    except UnicodeDecodeError:
        fault = "it is not UTF-8 text. Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        fault = f"it is not valid TOML: {error}. Fix that line."
    except OSError as error:
        fault = f"{error.strerror}. Make it a readable file."
    except ValidationError as error:
        fault = f"{'; '.join(map(_in_words, error.errors()[:10]))}. Fix or remove that."
    except RecursionError:
        fault = "its arrays or tables are nested too deeply. No setting needs more than two levels."
    except ValueError as error:  # which is how Python refuses a huge number
        fault = f"it has a value that can't be read: {error}. Fix that line."
    raise SidebranchError("INVALID_CONFIG", f"{path}: {fault}")


def _in_words(fault: ErrorDetails) -> str:
    cause, given = fault["msg"].removeprefix("Value error, "), fault["input"]
    if fault["type"] == "extra_forbidden":
        cause = "unknown key"
    elif fault["type"] == "string_pattern_mismatch":
        cause = f"{given[:60]!r} is not a valid value for it" if given.strip() else "it is empty"
    return f"{'.'.join(map(str, fault['loc']))[:200]}: {cause}"


def settings_path() -> Path:
    if chosen := os.environ.get("SIDEBRANCH_CONFIG"):
        return Path(chosen).expanduser().absolute()
    return user_path("XDG_CONFIG_HOME", ".config", "config.toml")


def load_settings() -> Settings:
    return read_config(settings_path(), Settings)
