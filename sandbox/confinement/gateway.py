"""The gateway of a private network: an HTTP proxy and open ports going out, a relay coming in.

Its sockets listen inside the network, and threads of this process serve them from outside.
"""

import os
import socket
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import count

from sandbox.confinement.allowed_hosts import Destinations, Refused
from sandbox.confinement.namespaces import new_network, socket_in_network
from sandbox.confinement.policy import Namespaces
from sandbox.system import tcp

_FIRST_PROXY_PORT = 3128


class Gateway:
    """Makes and serves one private network, and lists in `refused` what it turned away.

    `env` names the user's own proxy, if any. `owner` is the user namespace of the commands' home.
    Entering it raises `OSError` where no network can be made.
    """

    def __init__(
        self, destinations: Destinations, env: Mapping[str, str], owner: int | None = None
    ) -> None:
        self.refused: list[Refused] = []
        self.network: Namespaces = {}
        self.destinations, self.env, self._owner = destinations, env, owner
        self._port = next(n for n in count(_FIRST_PROXY_PORT) if n not in destinations.ports)
        self._held = ExitStack()

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `env`, so that programs use this proxy."""
        url = f"http://127.0.0.1:{self._port}"
        common = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
        common["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0"
        java = [
            env.get("JAVA_TOOL_OPTIONS", ""),
            "-Daether.connector.http.useSystemProperties=true",
        ]
        for scheme in ("http", "https"):
            java += [f"-D{scheme}.proxyHost=127.0.0.1", f"-D{scheme}.proxyPort={self._port}"]
        return {
            **common,
            **{name.upper(): value for name, value in common.items()},
            "NODE_USE_ENV_PROXY": "1",
            "JAVA_TOOL_OPTIONS": " ".join(java).strip(),
        }

    def __enter__(self) -> "Gateway":
        ports = self.destinations.ports
        self.network, listeners = new_network([self._port, *ports], self._owner)
        for descriptor in self.network.values():
            self._held.callback(os.close, descriptor)
        handlers: list[tcp.ConnectionHandler] = [self._proxy]
        handlers += (partial(self._relay_out, port) for port in ports)
        self._held.enter_context(tcp.serving(dict(zip(listeners, handlers, strict=True))))
        return self

    def __exit__(self, *_: object) -> None:
        self.network = {}
        self._held.close()

    def connect(self, port: int) -> socket.socket:
        """Connect to a port inside the network, or raise `OSError`."""
        loopbacks = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
        for family, address in loopbacks.items():
            if not (network := self.network):
                break
            with ExitStack() as failed:
                server = failed.enter_context(socket_in_network(network, family))
                if server.connect_ex((address, port)) == 0:
                    failed.pop_all()
                    return server
        raise ConnectionRefusedError(f"Nothing listens on port {port} of the private network.")

    def exposing(self, port: int) -> AbstractContextManager[None]:
        """Relay this machine's 127.0.0.1:`port` to the same port inside."""

        def relay_in(client: socket.socket) -> None:
            with self.connect(port) as server:
                tcp.relay(client, server)

        return tcp.serving({socket.create_server(("127.0.0.1", port)): relay_in})

    def _relay_out(self, port: int, client: socket.socket) -> None:
        with tcp.connect(self.destinations.addresses("localhost", port), port) as server:
            tcp.relay(client, server)

    def _proxy(self, client: socket.socket) -> None:
        from sandbox.confinement.http_proxy import serve_request  # h11 is slow to import

        serve_request(self, client)
