"""Deciding whether jobs are confined here, and refusing one whose confinement can't be had."""

import os
from typing import cast

from orchestrator.errors import SidebranchError
from orchestrator.jobs.models import BackEndName
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.jobs.settings import Network, Settings
from sandbox.confinement.back_ends import in_use, probe

PATH_BLOCKED, NETWORK_BLOCKED = "PATH_BLOCKED", "NETWORK_BLOCKED"


def is_confined(settings: Settings) -> bool:
    if settings.confinement == "off":
        return False
    fault = probe()
    if fault and settings.confinement == "required":
        message = f'The user\'s config has confinement = "required". {fault}'
        raise SidebranchError("CONFINEMENT_UNAVAILABLE", message)
    return fault is None


def admit_confinement(settings: Settings, job: JobRecord) -> None:
    """Refuse a job whose confinement this machine can't give, and drop its old hints."""
    job.forget(PATH_BLOCKED, NETWORK_BLOCKED)
    require_confinement(settings, job)


def require_confinement(settings: Settings, job: JobRecord) -> None:
    """Refuse a network that can't be enforced, and note the back end. Both may change."""
    require_network(settings, job.network, confined=job.confined)
    if job.confined:
        job.back_end = cast(BackEndName, in_use().NAME)
    if job.confined or settings.confinement == "off":
        job.forget("UNCONFINED")
    elif not any(each.code == "UNCONFINED" for each in job.warnings):
        cause = probe() or "It began before confinement was available; a new job gets it."
        message = (
            "The job's commands run unconfined, so they can read and change all that you can."
            f' {cause} To accept that, set confinement = "off" in the user\'s config.'
        )
        job.warn(problem("UNCONFINED", message))


def is_private(settings: Settings, asked: Network | None) -> bool:
    """Return whether a private network is demanded. `asked` is the repository's section."""
    return any(each and each.mode == "private" for each in (settings.network, asked))


def require_network(settings: Settings, asked: Network | None, *, confined: bool) -> None:
    if not is_private(settings, asked):
        return
    if settings.confinement == "off" and not confined:
        fault = 'The user\'s config has confinement = "off". Take that out.'
    elif not (fault := probe(needs_namespaces=True) or proxy_fault()):
        if confined:
            return
        fault = "This job began unconfined. Start a new one."
    raise network_unavailable(settings, fault)


def network_unavailable(settings: Settings, fault: str) -> SidebranchError:
    place = "The user's config" if settings.network.mode == "private" else ".sidebranch.toml"
    return SidebranchError(
        "CONFINEMENT_UNAVAILABLE",
        f'{place} has mode = "private" under [network], which can\'t be enforced. {fault}'
        ' Or set mode = "auto".',
    )


def proxy_fault() -> str:
    from sandbox.confinement.users_proxy import proxy_for

    try:
        for scheme in ("http", "https"):
            proxy_for(os.environ, scheme)
    except ValueError as error:
        return f"{error}, so a job can't go out through it. Name one that is, or unset it."
    return ""
