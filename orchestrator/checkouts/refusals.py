"""Naming the closed path or host on which a command failed."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from orchestrator.checkouts.admission import NETWORK_BLOCKED, PATH_BLOCKED
from orchestrator.checkouts.closed_paths import ClosedPaths
from orchestrator.checkouts.policy import users_policy
from orchestrator.checkouts.ports import is_free
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.runs.run_context import RunContext
from sandbox.confinement.policy import Policy

if TYPE_CHECKING:
    from sandbox.confinement.gateway import Gateway

_MOST_SENTENCES = 8
_READ_BYTES = 1 << 17
_NO_ANSWER = re.compile(r"refused|(?:could ?n[o']t|failed to|unable to) connect", re.IGNORECASE)
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)\W{1,4}(?:port\W)?(\d{1,5})\b")
_NO_NETWORK = re.compile(
    r"resolve host|name resolution|ENOTFOUND|EAI_AGAIN|UnknownHost|Network is unreachable"
    r"|ENETUNREACH|Name or service not known|could not translate host",
    re.IGNORECASE,
)


def add_warning(job: JobRecord, code: str, sentences: Iterable[str]) -> list[str]:
    """One warning holds them all, a line each. Returns these, without repeats."""
    if new := list(dict.fromkeys(sentences))[:_MOST_SENTENCES]:
        old = [
            line for each in job.warnings if each.code == code for line in each.message.split("\n")
        ]
        job.warn(problem(code, "\n".join(list(dict.fromkeys([*old, *new]))[-_MOST_SENTENCES:])))
    return new


def explain_output(
    context: RunContext, policy: Policy | None, gateway: "Gateway | None", output: str
) -> list[str]:
    """Warn of what the gateway has refused since the last call, and of what `output` shows."""
    sentences = []
    if policy and output:
        closed = ClosedPaths(context, policy)
        found = (*closed.in_output(output), *closed.logins(output))
        sentences += add_warning(context.job, PATH_BLOCKED, found)
    if gateway:
        sentences += add_warning(context.job, NETWORK_BLOCKED, _hosts(context, gateway, output))
    return sentences


def _hosts(context: RunContext, gateway: "Gateway", output: str) -> Iterator[str]:
    from orchestrator.checkouts.network import explain_port, explain_refusal

    while gateway.refused:
        yield explain_refusal(context, gateway.refused.pop(0))
    if _NO_ANSWER.search(output):
        for port in map(int, dict.fromkeys(_LOCAL_PORT.findall(output))):
            if port >> 16 == 0 and port not in gateway.destinations.ports and not is_free(port):
                yield explain_port(context, port)
    if line := next((each for each in output.splitlines() if _NO_NETWORK.search(each)), None):
        yield (
            f"A program went round the proxy, and so had no network: {line.strip()[:200]}"
            ' Have it use $HTTPS_PROXY, or set mode = "host" under [network].'
        )


def logged_since(context: RunContext, offset: int) -> str:
    """The end of the job's log, which has what an agent's commands printed."""
    with suppress(FileNotFoundError), context.files.activity.open("rb") as log:
        log.seek(max(offset, os.fstat(log.fileno()).st_size - _READ_BYTES))
        return log.read().decode(errors="replace")
    return ""


def explain_agents_refusals(context: RunContext) -> None:
    """Called after each turn, once its outcome is in `context.job.run`, to add to its error."""
    job, error = context.job, context.job.run.error
    if not (job.confined and error and error.code in ("AGENT_FAILED", "AUTH_FAILED")):
        return
    closed = ClosedPaths(context, users_policy(context.settings))
    logins = closed.logins(error.message, suspects_keyring=error.code == "AUTH_FAILED")
    add_warning(job, PATH_BLOCKED, logins)
    causes = [each.message for each in job.warnings if each.code in (PATH_BLOCKED, NETWORK_BLOCKED)]
    job.run.error = error.model_copy(update={"message": "\n".join([error.message, *causes])})
