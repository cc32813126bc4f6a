"""Messages from the processes that run jobs to the servers that want to hear of them.

Each listener has a folder. A sender leaves a file there and writes a byte to a named pipe, so it
never waits and a slow listener loses nothing. A pipe with no reader marks a dead listener.
"""

import errno
import json
import logging
import os
import secrets
import select
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from orchestrator.jobs.home import Home
from sandbox.system.paths import write_atomically

SETTLED = "settled"
ListenerMessage = dict[str, Any]
_TIMER_SECONDS = 2


def _live_listeners(home: Home, pattern: str) -> Iterator[tuple[Path, BinaryIO]]:
    """Yield each listener's folder and open pipe, and remove the folders of dead ones."""
    for folder in (home.root / "listeners").glob(pattern):
        try:
            bell = os.open(folder / "bell", os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:
                shutil.rmtree(folder, ignore_errors=True)
        else:
            with open(bell, "wb", buffering=0) as pipe:
                yield folder, pipe


def post(home: Home, topic: str, message: Callable[[], ListenerMessage]) -> None:
    """Send a message to every listener on `topic`. `message` is called only if there is one."""
    for folder, pipe in _live_listeners(home, f"{topic}.*"):
        with suppress(OSError):  # it may just have left
            name = f"{time.time_ns()}-{secrets.token_hex(4)}.json"
            write_atomically(folder / name, json.dumps(message()).encode())
            pipe.write(b".")


@contextmanager
def listening(
    home: Home,
    topic: str,
    on_message: Callable[[ListenerMessage], object],
    on_timer: Callable[[], object] | None = None,
) -> Iterator[None]:
    """Call `on_message` in order on another thread, for all that is posted during the block."""
    list(_live_listeners(home, "[!.]*"))  # most clients end their server with a signal
    draft = home.folder("listeners", f".{secrets.token_hex(8)}")
    os.mkfifo(draft / "bell", 0o600)
    bell = os.open(draft / "bell", os.O_RDWR | os.O_NONBLOCK)
    folder = draft.rename(draft.with_name(topic + draft.name))
    ending = threading.Event()

    def listen() -> None:
        poller = select.poll()
        poller.register(bell, select.POLLIN)
        is_last = False
        while not is_last:
            if poller.poll(_TIMER_SECONDS * 1000 if on_timer else None):
                os.read(bell, 65536)
            elif on_timer:
                with suppress(Exception):  # a caller's next call reports it
                    on_timer()
            is_last = ending.is_set()
            _deliver(folder, on_message)

    thread = threading.Thread(target=listen, name=f"sidebranch-{topic}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        with suppress(BlockingIOError):
            os.write(bell, b".")
        thread.join(5)
        shutil.rmtree(folder, ignore_errors=True)
        if not thread.is_alive():
            os.close(bell)


def _deliver(folder: Path, on_message: Callable[[ListenerMessage], object]) -> None:
    for path in sorted(folder.glob("*.json")):
        try:
            message = json.loads(path.read_bytes())
            path.unlink()
            on_message(message)
        except Exception:
            logging.getLogger(__name__).exception("A listener failed on a message")
