"""A job's own loopback. The way out is tested in `beyond_loopback.py`, which this file runs."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest

from orchestrator.agents import BUILT_IN
from orchestrator.agents.hosts import required_hosts
from orchestrator.checkouts.network import destinations
from orchestrator.jobs.commands import RepositoryCommands
from orchestrator.jobs.settings import Network
from tests.support.commands import follow_up, trust
from tests.support.servers import Greeter, serving
from tests.support.tools import IS_LONG, ROOT, require
from tests.support.world import HOLD, SIDEBRANCH, messages, refused, wait_until

PRIVATE = '[network]\nmode = "private"\n'
PYTHON = f"{sys.executable} -IS"


def test_the_way_out(tmp_path):
    """In namespaces whose only hosts, names and servers are the tests' own."""
    require("bwrap")
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    (tmp_path / "hosts").touch()
    ip = require("ip")
    steps = [
        f"{ip} link set lo up",
        # These answer without being addresses of the machine, as other hosts would.
        f"for net in 203.0.113.0/24 10.9.0.0/24; do {ip} route add local $net dev lo; done",
        f"for own in 198.51.100.1 169.254.7.7; do {ip} address add $own dev lo; done",
        *(f"mount --bind {tmp_path / name} /etc/{name}" for name in ("hosts", "nsswitch.conf")),
        f"exec {sys.executable} -m pytest -q --tb=short -p no:cacheprovider"
        f" --basetemp={tmp_path / 'inside'} tests/network/beyond_loopback.py",
    ]
    result = subprocess.run(
        ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", "\n".join(steps)],
        cwd=ROOT,
        env={**os.environ, "SIDEBRANCH_TEST_HOSTS": str(tmp_path / "hosts")},
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-3000:]


def connecting(port):
    code = f"import socket; print(socket.create_connection(('localhost', {port})).recv(9).decode())"
    return f'{PYTHON} -c "{code}"'


def test_jobs_serve_the_same_port_at_once_and_none_reaches_the_users(confined_world):
    world, count = confined_world, 8 if IS_LONG else 2
    with socket.create_server(("127.0.0.1", 0)) as users:
        port = users.getsockname()[1]
        serve = (
            f"import socket, sys; s = socket.create_server(('127.0.0.1', {port}));"
            "print(flush=True); s.accept()[0].send(sys.argv[1].encode())"
        )
        script = f'read < <({PYTHON} -c "{serve}" $SIDEBRANCH_JOB_ID); {HOLD}; {connecting(port)}'
        jobs = [world.start(script) for _ in range(count)]
        for job in jobs:
            wait_until(lambda job=job: "holding" in world.api.get_job_log(job.id).text)
        for job in jobs:
            assert world.release(world.job(job.id)).summary == f"holding\n{job.id}"

        failure = f"echo ModuleNotFoundError; echo localhost:{port} refused; false"
        job = world.run(f"{connecting(port)} || {{ {failure}; }}")
        assert job.status == "failed" and "proxy" not in messages(job.warnings)["NETWORK_BLOCKED"]
        assert f"add {port} to `ports`" in messages(job.warnings)["NETWORK_BLOCKED"]
        users.setblocking(False)
        with pytest.raises(BlockingIOError):
            users.accept()


@pytest.mark.quick
def test_a_named_port_is_open_to_setup_the_agent_checks_and_commands(confined_world):
    world = confined_world
    with serving(Greeter) as port:
        reach = connecting(port).replace('"', '\\"')
        trust(world, f'setup = "{reach}"\n[checks]\nt = "{reach}"\n[network]\nports = [{port}]\n')
        job = world.run(f"{connecting(port)}; grep -c : /proc/net/dev > a")
        assert (job.summary, job.checks_passed, job.warnings) == ("hello", True, [])
        assert world.read("a", job.worktree) == "1\n"
        assert world.api.run_in_job(job.id, connecting(port)).output == "hello\n"
        assert world.cli("exec", job.id, "--", connecting(port)).stdout == "hello\n"

        world.configure(
            "[network]\nports = []"
        )  # the repository can't open what the user has closed
        assert world.run("true").error.code == "SETUP_FAILED"


def test_the_user_reaches_the_server_of_exec(confined_world):
    serve = (
        "import socket, sys; s = socket.create_server(('127.0.0.1', int(sys.argv[1])));"
        "print(sys.argv[1], flush=True); s.accept()[0].send(b'hi'); sys.stdin.read()"
    )
    job = confined_world.run("touch a")
    argv = [SIDEBRANCH, "exec", job.id, "--", f'{PYTHON} -c "{serve}" $SIDEBRANCH_PORT']
    with (
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        socket.create_connection(("127.0.0.1", int(process.stdout.readline()))) as client,
    ):
        assert client.recv(2) == b"hi"


@pytest.mark.parametrize("why", ["landlock", "off", "proxy"])
def test_where_it_can_not_be_enforced_the_job_is_refused(request, confined_world, monkeypatch, why):
    world = confined_world
    if why == "landlock":
        request.getfixturevalue("landlock_world")
    elif why == "proxy":
        monkeypatch.setenv("HTTPS_PROXY", "socks5://me:password@proxy.invalid")
    earlier = world.run("touch a")
    world.configure(f'confinement = "{"off" if why == "off" else "auto"}"\n')
    trust(world, PRIVATE)
    with refused("CONFINEMENT_UNAVAILABLE") as caught:
        world.start("true")
    cause = {"landlock": "user namespaces", "off": '"off"', "proxy": "HTTPS_PROXY"}[why]
    assert cause in caught.value.message and "password" not in caught.value.message
    assert world.cli("doctor").returncode == 1
    if why != "off":
        assert follow_up(world, earlier).error.code == "CONFINEMENT_UNAVAILABLE"


@pytest.mark.parametrize("why", ["landlock", "host", "proxy"])
def test_where_it_is_not_enforced_the_loopback_is_open(request, confined_world, monkeypatch, why):
    if why == "landlock":
        request.getfixturevalue("landlock_world")
    elif why == "proxy":
        monkeypatch.setenv("HTTPS_PROXY", "socks5://proxy.invalid")
    else:
        confined_world.configure('[network]\nmode = "host"')
    with serving(Greeter) as port:
        assert confined_world.run(connecting(port)).summary == "hello"


def test_the_repositorys_section_needs_trust_and_init_offers_it(world):
    assert world.cli("init").returncode == 0
    text = world.read(".sidebranch.toml")
    assert world.run("true").status == "completed"
    world.write({".sidebranch.toml": re.sub(r"# (\[network|mode|allow|ports)", r"\1", text)})
    with refused("CONFIG_NOT_TRUSTED"):
        world.start("true")
    assert "*.example.com" in world.cli("trust", "--yes").stdout
    old = RepositoryCommands(setup="a", format="b", checks={"t": "c"})
    assert old.as_text() == "('a', [('t', 'c')], ('format', 'b'))"


@pytest.mark.parametrize("entry", ["https://example.com", "example.com:443", "a*.com", ""])
def test_an_entry_that_could_match_nothing_is_refused(world, entry):
    world.configure(f"[network]\nallow = [{json.dumps(entry)}]")
    with refused("INVALID_CONFIG") as caught:
        world.start("true")
    assert "network.allow.0" in caught.value.message


@pytest.mark.parametrize(
    ("users", "asked", "ports"),
    [
        ({}, {"mode": "private", "ports": [1]}, (1,)),
        ({"mode": "private"}, {"mode": "host", "ports": [1]}, (1,)),
        ({"ports": []}, {"ports": [1]}, ()),
        ({"mode": "private", "ports": [1, 2]}, {"ports": [2, 3]}, (2,)),
        ({"mode": "private", "ports": [1, 2]}, {"allow": []}, (1, 2)),
    ],
)
def test_a_repository_opens_ports_unless_the_user_has_a_list(empty_world, users, asked, ports):
    assert destinations(Network(**users), Network(**asked)).ports == ports


def test_an_agents_own_hosts_follow_its_settings(tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(
        '# base_url = "https://old.invalid"\n[model_providers.a]\nbase_url = "http://localhost:81/v1"'
    )
    (tmp_path / "settings.json").write_text(
        '{"env": {"ANTHROPIC_BASE_URL": "https://a.invalid", "CLAUDE_CODE_USE_BEDROCK": "1",'
        ' "ANTHROPIC_BEDROCK_BASE_URL": "https://b.invalid"}}'
    )
    env = {"HOME": str(tmp_path), "CLAUDE_CONFIG_DIR": str(tmp_path), "AWS_REGION": "eu-west-1"}
    env |= {"OPENAI_BASE_URL": "https://c.invalid", "OTHER_BASE_URL": "https://d.invalid"}

    def given(name):
        return {each for each in required_hosts(BUILT_IN[name], env) if each[1]}

    assert given("codex") == {("localhost", 81), ("c.invalid", 443)}
    assert given("claude") == {("a.invalid", 443), ("b.invalid", 443)}
    assert ("bedrock-runtime.eu-west-1.amazonaws.com", None) in required_hosts(
        BUILT_IN["claude"], env
    )
    assert required_hosts(BUILT_IN["shell"], env) == []
