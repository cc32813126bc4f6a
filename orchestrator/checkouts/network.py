"""A job's private network: what it may reach, and naming what it was refused."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.agents.base import Agent
from orchestrator.agents.hosts import required_hosts
from orchestrator.checkouts.session import CommandContext
from orchestrator.jobs.settings import Network
from sandbox.confinement.allowed_hosts import Destinations, Refused, is_loopback, matches
from sandbox.confinement.gateway import Gateway


def destinations(users: Network, asked: Network | None, agent: Agent | None = None) -> Destinations:
    """`asked` is the repository's, which can only narrow the user's."""
    sections = [users, *([asked] if asked else [])]
    allowed = [tuple(each.allow) for each in sections if each.allow is not None]
    ports = [set(each.ports) for each in sections if each.ports is not None]
    if users.mode == "private":  # then their defaults bind too
        allowed += [("*",)] * (users.allow is None)
        ports += [set()] * (users.ports is None)
    own = required_hosts(agent, os.environ) if agent else []
    opened = set.intersection(*ports or [set()])
    opened |= {port for host, port in own if port and is_loopback(host)}
    always = tuple(host for host, _ in own)
    return Destinations(tuple(allowed) or (("*",),), always, tuple(sorted(opened)))


@contextmanager
def private_network(context: CommandContext, agent: Agent | None) -> Iterator[Gateway]:
    reachable = destinations(context.session.settings.network, context.checkout.spec.network, agent)
    with Gateway(reachable, os.environ) as gateway:
        yield gateway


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
    is_open = users.allow is None and (users.mode == "host" or refused.cause == "unlisted")
    place = _place(is_users=not (is_open or matches(host, by_name)))
    if refused.cause == "internal":
        return (
            f"{host}:{port} is not a public host. To open it, name it in `allow` under [network] in"
            f' {place}; "*" there stands for all public ones.'
        )
    return f"{host}:{port} is closed. To open it, add {host} to `allow` under [network] in {place}."


def explain_port(context: CommandContext, port: int) -> str:
    users, asked = context.session.settings.network, context.checkout.spec.network
    is_open = port in (users.ports or ()) or (users.ports is None and users.mode == "host")
    place = _place(is_users=not (asked and is_open))
    return (
        f"The job has a loopback of its own, so this machine's localhost:{port} is closed. To open"
        f" it, add {port} to `ports` under [network] in {place}."
    )


def _place(*, is_users: bool) -> str:
    return "the user's config" if is_users else ".sidebranch.toml"
