"""Naming the closed path or host on which a command failed."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from orchestrator.checkouts.admission import NETWORK_BLOCKED, PATH_BLOCKED
from orchestrator.checkouts.closed_paths import ClosedPaths
from orchestrator.checkouts.credentials import is_credential
from orchestrator.checkouts.network import explain_port, explain_refusal
from orchestrator.checkouts.ports import is_free
from orchestrator.checkouts.session import CommandContext
from orchestrator.jobs.records import Warned, problem
from sandbox.confinement.gateway import Gateway
from sandbox.confinement.policy import Policy

_MOST_SENTENCES = 8
_UNSET = r"not set|unset|unbound|missing|required|undefined|not defined|KeyError|please|set the"
_NO_ANSWER = re.compile(r"refused|(?:could ?n[o']t|failed to|unable to) connect", re.IGNORECASE)
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)\W{1,4}(?:port\W)?(\d{1,5})\b")
_NO_NETWORK = re.compile(
    r"resolve host|name resolution|\bENOTFOUND|EAI_AGAIN|UnknownHost|Network is unreachable"
    r"|ENETUNREACH|Name or service not known|could not translate host",
    re.IGNORECASE,
)


def add_warning(warned: Warned, code: str, sentences: Iterable[str]) -> list[str]:
    """Add sentences to the warning with this code, a line each, and return them without repeats."""
    if new := list(dict.fromkeys(sentences))[:_MOST_SENTENCES]:
        old = [
            line
            for each in warned.warnings
            if each.code == code
            for line in each.message.split("\n")
        ]
        warned.warn(problem(code, "\n".join(list(dict.fromkeys([*old, *new]))[-_MOST_SENTENCES:])))
    return new


def explain_output(
    context: CommandContext,
    policy: Policy | None,
    gateway: Gateway | None,
    env: Mapping[str, str],
    output: str,
) -> list[str]:
    """Warn of what the gateway has refused since the last call, and of what `output` shows."""
    sentences = []
    if policy and output:
        closed = ClosedPaths(context, policy)
        found = (*closed.in_output(output), *closed.logins(output), *_withheld(env, output))
        sentences += add_warning(context.session.warned, PATH_BLOCKED, found)
    if gateway:
        sentences += add_warning(
            context.session.warned, NETWORK_BLOCKED, _hosts(context, gateway, output)
        )
    return sentences


def _withheld(env: Mapping[str, str], output: str) -> Iterator[str]:
    for name, value in os.environ.items():
        is_withheld = name in output and not env.get(name) and is_credential(name, value)
        if is_withheld and re.search(rf"(?im)^(?=.*\b{re.escape(name)}\b).*({_UNSET})", output):
            yield f"Confinement withholds ${name}, unless `pass_env` in the user's config has it."


def _hosts(context: CommandContext, gateway: Gateway, output: str) -> Iterator[str]:
    while gateway.refused:
        yield explain_refusal(context, gateway.refused.pop(0))
    if _NO_ANSWER.search(output):
        for port in map(int, dict.fromkeys(_LOCAL_PORT.findall(output))):
            if port >> 16 == 0 and port not in gateway.destinations.ports and not is_free(port):
                yield explain_port(context, port)
    if line := next((each for each in output.splitlines() if _NO_NETWORK.search(each)), None):
        yield (
            f"A program went round the proxy, and so had no network: {line.strip()[:200]}"
            ' Have it use $HTTPS_PROXY, or set mode = "host" under [network] in the user\'s config.'
        )
