"""A job's private network: what it may reach, and naming what it was refused."""

import os
import re
from contextlib import ExitStack

from orchestrator.agents.base import Agent
from orchestrator.agents.hosts import required_hosts
from orchestrator.checkouts.admission import is_private, network_unavailable, proxy_fault
from orchestrator.checkouts.credentials import registry_settings
from orchestrator.checkouts.session import CommandContext
from orchestrator.jobs.settings import Network
from sandbox.confinement.allowed_hosts import Destinations, Refused, is_loopback, matches
from sandbox.confinement.back_ends import in_use
from sandbox.confinement.gateway import Gateway
from sandbox.confinement.policy import Policy

_LOCAL_URL = re.compile(r"https?://(?:[^\s/@]*@)?(?:localhost|127\.0\.0\.1|\[::1\]):([1-9]\d{0,4})")


def destinations(users: Network, asked: Network | None, agent: Agent | None = None) -> Destinations:
    """Return what a job may reach. `asked` is the repository's, which narrows the user's lists."""
    sections = [users, *([asked] if asked else [])]
    allowed = [tuple(each.allow) for each in sections if each.allow is not None]
    ports = [set(each.ports) for each in sections if each.ports is not None]
    has_intranet = not allowed and all(each.mode != "private" for each in sections)
    if users.mode == "private" and users.allow is None:
        allowed.append(("*",))
    own = required_hosts(agent, os.environ) if agent else []
    opened = set.intersection(*ports or [set()])
    opened |= {port for host, port in own if port and is_loopback(host)}
    opened |= {
        int(port) for port in _LOCAL_URL.findall(registry_settings()) if int(port) >> 16 == 0
    }
    always = tuple(host for host, _ in own)
    return Destinations(tuple(allowed) or (("*",),), always, tuple(sorted(opened)), has_intranet)


def private_network(
    context: CommandContext, held: ExitStack, policy: Policy, agent: Agent | None
) -> Gateway | None:
    """Make the commands' network, or return None if they get this machine's."""
    settings, asked = context.session.settings, context.checkout.spec.network
    is_demanded = is_private(settings, asked)
    is_possible = in_use().HAS_NAMESPACES and not proxy_fault()
    if not (is_demanded or (settings.network.mode == "auto" and is_possible)):
        return None
    owner = policy.home.namespaces["user"] if policy.home else None
    try:
        return held.enter_context(
            Gateway(destinations(settings.network, asked, agent), os.environ, owner)
        )
    except OSError as error:
        if is_demanded:
            raise network_unavailable(settings, f"The cause: {error}. Fix that.") from error
        context.session.events.log(f"[This machine's loopback is open to the job: {error}.]\n")
        return None


def explain_refusal(context: CommandContext, refused: Refused) -> str:
    host, port, users = refused.host, refused.port, context.session.settings.network
    if is_loopback(host):
        return explain_port(context, port)
    if refused.cause == "local":
        return (
            f"{host}:{port} is a loopback or link-local address, which no job reaches by name."
            " For a server on this machine, use localhost and add its port to `ports` under"
            " [network]."
        )
    by_name = [each for each in users.allow or () if each != "*" or refused.cause == "unlisted"]
    is_open = users.allow is None and (users.mode != "private" or refused.cause == "unlisted")
    place = _place(is_users=not (is_open or matches(host, by_name)))
    if refused.cause == "internal":
        return (
            f"{host}:{port} is not a public host. To open it, name it in `allow` under [network] in"
            f' {place}; "*" there stands for all public ones.'
        )
    return f"{host}:{port} is closed. To open it, add {host} to `allow` under [network] in {place}."


def explain_port(context: CommandContext, port: int) -> str:
    users, asked = context.session.settings.network, context.checkout.spec.network
    is_narrowed = asked and asked.ports is not None and port not in asked.ports
    place = _place(is_users=not (users.ports is None or (is_narrowed and port in users.ports)))
    return (
        f"The job has a loopback of its own, so this machine's localhost:{port} is closed. To open"
        f" it, add {port} to `ports` under [network] in {place}."
    )


def _place(*, is_users: bool) -> str:
    return "the user's config" if is_users else ".sidebranch.toml"
