"""A stock Firefox, driven over WebDriver BiDi. Playwright needs a build of its own."""

import contextlib
import itertools
import json
import subprocess
import sys

from websockets.sync.client import connect

from tests.e2e.process import eventually
from tests.ui.visitor import FINDER


@contextlib.contextmanager
def firefox(profile):
    path = subprocess.run([sys.executable, FINDER, "firefox"], stdout=subprocess.PIPE, text=True, check=True).stdout
    command = [path.strip(), "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    announcement = profile / "WebDriverBiDiServer.json"
    with subprocess.Popen(command) as process:
        try:
            address = json.loads(eventually(lambda: announcement.exists() and announcement.read_text(), 120))
            with connect(f"ws://127.0.0.1:{address['ws_port']}/session", proxy=None, max_size=None) as connection:
                yield Tab(connection)
        finally:
            process.terminate()


class Tab:
    def __init__(self, connection):
        self._connection, self._ids, self.faults = connection, itertools.count(), []
        self.command("session.new", capabilities={})
        self.command("session.subscribe", events=["log.entryAdded"])
        self.context = self.command("browsingContext.create", type="tab")["context"]

    def command(self, method, **params):
        self._connection.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._connection.recv(60)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url):
        self.command("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def reload(self):
        self.command("browsingContext.reload", context=self.context, wait="complete")

    def evaluate(self, script):
        outcome = self.command(
            "script.evaluate", expression=script, target={"context": self.context}, awaitPromise=True
        )
        assert outcome["type"] == "success", outcome
        return outcome["result"]

    def find(self, selector, text=""):
        """Waits for a visible element that holds the text."""
        matches = f"(each) => each.checkVisibility() && each.textContent.includes({json.dumps(text)})"
        script = f"[...document.querySelectorAll({json.dumps(selector)})].find({matches})"
        return {"sharedId": eventually(lambda: self.evaluate(script).get("sharedId"))}

    def click(self, selector, text=""):
        move = {
            "type": "pointerMove",
            "x": 0,
            "y": 0,
            "origin": {"type": "element", "element": self.find(selector, text)},
        }
        self._act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def type(self, keys):
        self._act("key", [{"type": motion, "value": key} for key in keys for motion in ("keyDown", "keyUp")])

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.command("input.performActions", context=self.context, actions=[source])
