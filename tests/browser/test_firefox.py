"""The page and a report in a second engine, over WebDriver BiDi.

Playwright drives only its own build of Firefox, and not the one that people have.
"""

import base64
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from browsing import decoded, inner, report_of
from helpers import photo, read
from PIL import Image
from websockets.sync.client import connect

import unmar

pytestmark = pytest.mark.browser
PAGE_DOWN = "\ue00f"


class Firefox:
    def __init__(self, socket):
        self.socket, self.tab = socket, None
        self.send("session.new", capabilities={})
        self.tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **parameters):
        parameters |= {"context": self.tab} if self.tab else {}
        self.socket.send(json.dumps({"id": 0, "method": method, "params": parameters}))
        answer = json.loads(self.socket.recv(90))
        assert answer["type"] == "success", answer
        return answer["result"]

    def find(self, selector, then="element"):
        """Waits for the element, and returns it, or else the value of `then`."""
        script = f"""(async () => {{
          let element;
          while (!(element = document.querySelector("{selector}")))
            await new Promise(resume => setTimeout(resume, 50));
          return {then};
        }})()"""
        target = {"context": self.tab}
        return self.send("script.evaluate", expression=script, target=target, awaitPromise=True)[
            "result"
        ]

    def act(self, device, *actions):
        self.send(
            "input.performActions", actions=[{"type": device, "id": device, "actions": actions}]
        )

    def type(self, selector, keys):
        self.find(selector, "element.focus()")
        self.act("key", *({"type": way, "value": k} for k in keys for way in ("keyDown", "keyUp")))

    def right_side(self):
        """At 100%, once the divider has been dragged out of the way."""
        self.find(".after[src]", "element.decode()")
        self.type(".frame", "1")
        handle = {"type": "element", "element": self.find(".divider")}
        self.act(
            "pointer",
            {"type": "pointerMove", "x": 0, "y": 0, "origin": handle},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerMove", "x": -100, "y": 0, "origin": "pointer"},
            {"type": "pointerUp", "button": 0},
        )
        box = self.find(".before", "JSON.stringify(element.getBoundingClientRect())")["value"]
        top, left = (int(json.loads(box)[name] + 0.5) for name in "yx")
        screen = decoded(base64.b64decode(self.send("browsingContext.captureScreenshot")["data"]))
        return inner(screen[top : top + 96, left : left + 96])


@pytest.fixture
def firefox(here):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("needs firefox on the path")
    (profile := here / "profile").mkdir()
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = next(filter(None, (re.search(r"ws://\S+", line) for line in process.stderr)))
            with connect(f"{found[0]}/session", max_size=None, proxy=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


def test_firefox_restores_blends_and_shows_true_pixels(address, firefox, here):
    Image.fromarray(photo(side=96)).save("a.jpg", quality=15)
    result = unmar.restore("a.jpg")
    firefox.send("browsingContext.navigate", url=report_of(result), wait="complete")
    np.testing.assert_array_equal(firefox.right_side(), inner(result.image))

    firefox.send("browsingContext.navigate", url=address, wait="complete")
    firefox.send("input.setFiles", element=firefox.find("#files"), files=[str(here / "a.jpg")])
    firefox.find("#status.done")
    firefox.type("[name=strength]", 5 * PAGE_DOWN)
    half = result.image / 2 + read("a.jpg") / 2
    np.testing.assert_allclose(firefox.right_side(), inner(half), atol=2)
