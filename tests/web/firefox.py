"""Driving Debian's Firefox over its own protocol, Marionette. Playwright needs a patched build."""

import json
import socket
import subprocess
from contextlib import contextmanager

from tests.support.tools import require
from tests.support.world import wait_until

PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}
ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
FIND = """const [selector, text] = arguments;
return [...document.querySelectorAll(selector)].find(
  (each) => each.checkVisibility() && each.textContent.includes(text));"""


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()  # its greeting
        self.call("NewSession")

    @classmethod
    @contextmanager
    def started(cls, profile):
        profile.mkdir()
        lines = (f'user_pref("{name}", {json.dumps(each)});' for name, each in PREFERENCES.items())
        (profile / "user.js").write_text("\n".join(lines), encoding="utf-8")
        command = [require("firefox-esr"), "--headless", "--marionette", "--profile", profile]
        with subprocess.Popen(command) as process:
            try:
                told = profile / "MarionetteActivePort"
                port = int(wait_until(lambda: told.exists() and told.read_bytes(), "Firefox"))
                with (
                    socket.create_connection(("127.0.0.1", port)) as link,
                    link.makefile("rwb") as stream,
                ):
                    yield cls(stream)
            finally:
                process.terminate()

    def _receive(self):
        length = b""
        while (byte := self._stream.read(1)) != b":":
            assert byte, "Firefox has gone"
            length += byte
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **arguments):
        data = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self._stream.write(b"%d:%s" % (len(data), data))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result.get("value")

    def run(self, script, *arguments):
        return self.call("ExecuteScript", script=script, args=arguments)

    def find(self, selector, text=""):
        """Waits for a visible element that has this text."""
        return wait_until(lambda: self.run(FIND, selector, text), f"{selector} {text}")[ELEMENT]

    def click(self, selector, text=""):
        self.call("ElementClick", id=self.find(selector, text))

    def type(self, selector, text):
        self.call("ElementSendKeys", id=self.find(selector), text=text)
