"""Whether jobs are confined here, and refusing one whose confinement can't be had."""

from orchestrator.errors import SidebranchError
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.settings import Settings
from sandbox.confinement.back_ends import probe


def is_confined(settings: Settings) -> bool:
    if settings.confinement == "off":
        return False
    fault = probe()
    if fault and settings.confinement == "required":
        message = f'The user\'s config has confinement = "required". {fault}'
        raise SidebranchError("CONFINEMENT_UNAVAILABLE", message)
    return fault is None


def admit_confinement(settings: Settings, job: JobRecord) -> None:
    """Called on the machine that will run the job, before it is stored or followed up."""
