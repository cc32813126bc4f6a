"""Run by `test_private_network`, where every address and name leads to a server of these tests."""

import hashlib
import os
import socketserver
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from tests.cli.support import stand_in
from tests.support.commands import trust
from tests.support.servers import serving
from tests.support.world import messages

HOSTS = """\
127.0.0.1 localhost back.test
203.0.113.5 public.test a.allowed.test allowed.test notallowed.test direct.test api.anthropic.com
10.9.0.5 intranet.test
198.51.100.1 machine.test
169.254.7.7 link.test
"""
PRIVATE = '[network]\nmode = "private"\n'
FETCH = "get() { curl -s -m 30 -o /dev/null -w '%{http_connect}/%{http_code} ' \"$@\"; }\n"
asked = []


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        asked.append((self.headers["Host"], self.path, self.headers["Proxy-Authorization"]))
        self.answer(b"x" * (3 << 20) if self.path == "/large" else b"page")

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.answer(hashlib.sha1(body).hexdigest().encode())

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class UsersProxy(socketserver.StreamRequestHandler):
    """It plays each host itself, and would take any number of requests on one connection."""

    def handle(self):
        while head := b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n")).decode():
            asked.append((head.split()[1], "Basic bWU6cEBzcw==" in head))
            status = "403 No" if "denied" in head else "200 OK"
            length = (
                "" if head.startswith("CONNECT") and "OK" in status else "Content-Length: 0\r\n"
            )
            self.wfile.write(f"HTTP/1.1 {status}\r\n{length}\r\n".encode())


@pytest.fixture(autouse=True)
def _site():
    Path(os.environ["SIDEBRANCH_TEST_HOSTS"]).write_text(HOSTS)
    asked.clear()
    with serving(Site, ("", 80)):
        yield


def fetched(world, *targets, **arguments):
    job = world.run(FETCH + "".join(f"get {each}\n" for each in targets) + "true", **arguments)
    return job.summary.split(), messages(job.warnings).get("NETWORK_BLOCKED", "")


def test_by_default_other_machines_and_not_this_one(confined_world):
    hosts = ("public.test", "intranet.test", "machine.test", "back.test")
    assert fetched(confined_world, *hosts)[0] == ["000/200", "000/200", "000/403", "000/403"]


def test_under_landlock_every_host(landlock_world):
    assert fetched(landlock_world, "public.test", "intranet.test")[0] == ["000/200"] * 2


def test_when_private_every_public_host_and_no_other(confined_world):
    confined_world.configure(PRIVATE)
    closed = [
        *("back.test", "link.test", "intranet.test", "machine.test", "169.254.7.7", "10.9.0.5"),
        *("localhost", "127.0.0.2", "0.0.0.0", "[::1]", "[::ffff:127.0.0.1]", "a.localhost"),
    ]
    statuses, warning = fetched(
        confined_world,
        *("public.test/a?b", "-p PUBLIC.test", "unknown.test", "--noproxy '*' 203.0.113.5"),
        *(f"--noproxy '' -g 'http://{host}/'" for host in closed),
        "-p machine.test",
        "--request-target http://2130706433/ public.test",
    )
    assert statuses[:4] == ["000/200", "200/200", "000/502", "000/000"]
    assert statuses[4:] == [*["000/403"] * len(closed), "403/000", "000/403"]
    assert asked == [("public.test", "/a?b", None), ("PUBLIC.test", "/", None)]
    assert "intranet.test:80 is not a public host" in warning and "link.test" in warning


def test_an_allow_list_which_the_repository_can_only_narrow(confined_world):
    world, hosts = confined_world, ("a.allowed.test", "allowed.test", "notallowed.test")
    world.configure(f'{PRIVATE}allow = ["*.allowed.test", "Intranet.test", "link.test"]')
    statuses, warning = fetched(world, *hosts, "intranet.test", "link.test")
    assert statuses == ["000/200", "000/403", "000/403", "000/200", "000/403"]
    assert "add notallowed.test to `allow` under [network] in the user's config" in warning

    trust(world, '[network]\nallow = ["intranet.test", "public.test"]\n')
    statuses, warning = fetched(world, "a.allowed.test", "public.test", "intranet.test")
    assert statuses == ["000/403", "000/403", "000/200"]
    assert "add a.allowed.test to `allow` under [network] in .sidebranch.toml" in warning

    world.configure(PRIVATE)
    assert fetched(world, "public.test", "intranet.test")[0] == ["000/200", "000/403"]


def test_an_agents_own_hosts_are_open_to_it_alone(confined_world, monkeypatch):
    world, fetch = confined_world, "curl -fsS api.anthropic.com intranet.test localhost"
    world.configure(f"{PRIVATE}allow = []")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://localhost/v1")
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", "http://intranet.test")
    result = '{"type":"result","result":"Done"}'
    stand_in(world, monkeypatch, "claude", f"{fetch} > pages; echo '{result}'")
    job = world.run("Work", agent="claude", checks=[fetch])
    assert world.read("pages", job.worktree) == "page" * 3
    assert "add api.anthropic.com to `allow`" in job.checks[0].output
    assert "add 80 to `ports`" in job.checks[0].output


def test_large_and_many_transfers_arrive_whole(confined_world):
    confined_world.configure(PRIVATE)
    job = confined_world.run(
        "cd $TMPDIR; head -c 3000000 /dev/urandom > f; sha1sum < f | cut -c-40;"
        "curl -sT f public.test; echo; curl -sT - public.test < f; echo;"
        "curl -spT f public.test; echo;"
        "curl -sZ 'public.test/[1-60]' public.test/large 2>&- | wc -c"
    )
    *digests, size = job.summary.split()
    assert (digests, int(size)) == ([digests[0]] * 4, 60 * 4 + (3 << 20))


def test_it_goes_out_through_the_users_proxy(confined_world, monkeypatch):
    world = confined_world
    world.configure(f'{PRIVATE}allow = ["*.test"]')
    two_requests = (
        "import socket; s = socket.create_connection(('127.0.0.1', 3128));"
        "s.sendall(b'%s HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n'"
        " b'GET http://smuggled.invalid/ HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n');"
        "s.makefile().read()"
    )
    with serving(UsersProxy) as port:
        monkeypatch.setenv("ALL_PROXY", f"http://me:p%40ss@127.0.0.1:{port}")
        monkeypatch.setenv("NO_PROXY", "example.invalid, .direct.test")
        targets = ("far.test/a", "-p far.test", "direct.test", "back.test", "far.invalid")
        assert fetched(world, *targets)[0] == ["000/200", "200/200", "000/200", *["000/403"] * 2]
        assert asked == [
            *(("http://far.test/a", True), ("far.test:80", True), ("/", False)),
            ("direct.test", "/", None),
        ]
        asked.clear()
        firsts = ("GET http://far.test/", "CONNECT denied.test:443")
        script = "".join(f'{sys.executable} -c "{two_requests % each}"\n' for each in firsts)
        assert world.run(f"{script}env | grep -c p%40ss; true").summary == "0"
        assert asked == [("http://far.test/", True), ("denied.test:443", True)]
