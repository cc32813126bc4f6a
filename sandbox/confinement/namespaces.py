"""Opening things in other namespaces. A process can't come back from one, so a fork goes there."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

from sandbox.confinement.policy import Namespaces
from sandbox.confinement.programs.kernel import call

_KINDS = {"user": 0x10000000, "mount": 0x20000, "net": 0x40000000}
_SET_INTERFACE_FLAGS, _UP, _OWNER_OF_NAMESPACE = 0x8914, 1, 0xB701
_MOST_DESCRIPTORS = 250


def find_nsenter() -> str:
    if not (nsenter := shutil.which("nsenter") or shutil.which("nsenter", path=os.defpath)):
        raise OSError("nsenter is missing; util-linux has it")
    return os.path.abspath(nsenter)


def entering(namespaces: Namespaces) -> list[str]:
    """Return the words to put before a command, so that it starts in these namespaces."""
    options = [f"--{kind}=/proc/{os.getpid()}/fd/{each}" for kind, each in namespaces.items()]
    return [find_nsenter(), "--preserve-credentials", *options, "--"] if options else []


def unshare(kind: str, owner: int | None = None) -> list[int]:
    """Move to a new namespace in the user namespace `owner`, or in a new one. Return both."""
    user, group = os.geteuid(), os.getegid()
    try:
        call("setns", owner, 0) if owner else call("unshare", _KINDS["user"])
        call("unshare", _KINDS[kind])
    except OSError as error:  # which may be ENOSPC, and read as a full disk
        raise OSError("this system allows us no user namespace of our own") from error
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in () if owner else maps.items():
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())
    names = ("user", kind.replace("mount", "mnt"))
    return [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in names]


def opened_in_fork(action: Callable[[], list[int]]) -> list[int]:
    """Run `action` in a fork, and return the descriptors that it opened, or raise `OSError`."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            if (child := os.fork()) == 0:  # it takes no lock that another thread could have held
                try:
                    socket.send_fds(theirs, [b"opened"], action())
                except OSError as error:
                    theirs.send(os.fsencode(str(error)))
                finally:
                    os._exit(0)
        message, descriptors, *_ = socket.recv_fds(ours, 300, _MOST_DESCRIPTORS)
    threading.Thread(target=_reap, args=(child,), daemon=True).start()  # its end takes a while
    if not descriptors:
        raise OSError(message.decode(errors="replace") or "our helper process was ended")
    for each in descriptors:
        os.set_inheritable(each, False)
    return descriptors


def _reap(child: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(child, 0)


def new_network(ports: list[int], owner: int | None) -> tuple[Namespaces, list[socket.socket]]:
    """Make a network that has only a loopback, and return it with a listener for each port."""

    def listen(port: int) -> int:
        has_both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if has_both else socket.AF_INET
        return socket.create_server(
            ("", port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=has_both
        ).detach()

    def join(pid: int) -> list[int]:
        network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        _enter(namespaces := {"user": fcntl.ioctl(network, _OWNER_OF_NAMESPACE), "net": network})
        return [*namespaces.values(), *map(listen, ports)]

    def make() -> list[int]:
        namespaces = unshare("net", owner)
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        return [*namespaces, *map(listen, ports)]

    find_nsenter()
    try:
        user, network, *listeners = opened_in_fork(make)
    except OSError:  # AppArmor may let only bwrap make a namespace
        if owner:
            raise
        argv = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--unshare-net", "/bin/sh"]
        with subprocess.Popen(
            argv, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as shell:
            assert shell.stdin and shell.stdout
            shell.stdin.write(b"echo $$\n")
            pid = int(shell.stdout.readline() or 0)
            user, network, *listeners = opened_in_fork(lambda: join(pid))
    return {"user": user, "net": network}, [socket.socket(fileno=each) for each in listeners]


def _enter(namespaces: Namespaces) -> None:
    for kind, descriptor in namespaces.items():
        call("setns", descriptor, _KINDS[kind])


def socket_in_network(network: Namespaces, family: int) -> socket.socket:
    def make() -> list[int]:
        _enter(network)
        return [socket.socket(family).detach()]

    return socket.socket(fileno=opened_in_fork(make)[0])
