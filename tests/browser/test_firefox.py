"""The page and a report in a second engine. Playwright cannot drive an ordinary Firefox."""

import base64
import os
import shutil
import socket

import numpy as np
import pytest
from browsing import decoded, inner, report_of
from helpers import photo, read
from marionette_driver import Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from PIL import Image

import unmar

pytestmark = pytest.mark.browser


@pytest.fixture
def firefox(here):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not (program or os.environ.get("UNMAR_NEEDS_BROWSER")):
        pytest.skip("needs firefox on the path")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    driver = Marionette(bin=program, port=port, headless=True, workspace=str(here))
    try:
        driver.start_session()
        yield driver
    finally:
        driver.cleanup()


def test_firefox_restores_blends_and_shows_true_pixels(firefox, address, here):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def wait_for(selector):
        Wait(firefox, 90).until(lambda _: firefox.find_elements("css selector", selector))

    def right_side():
        loaded = "return document.querySelector('.after').naturalWidth"
        Wait(firefox, 90).until(lambda _: firefox.execute_script(loaded))
        find(".frame").send_keys("1")
        mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(0, 0, origin=find(".divider")).pointer_down()
        mouse.pointer_move(-100, 0, origin="pointer").pointer_up().perform()
        screen, box = (
            decoded(base64.b64decode(firefox.screenshot(full=False))),
            find(".before").rect,
        )
        return inner(screen[int(box["y"] + 0.5) :, int(box["x"] + 0.5) :][:96, :96])

    Image.fromarray(photo(side=96)).save("a.jpg", quality=15)
    result = unmar.restore("a.jpg")
    firefox.navigate(report_of(result))
    np.testing.assert_array_equal(right_side(), inner(result.image))

    firefox.navigate(address)
    find("#files").send_keys(str(here / "a.jpg"))
    wait_for("#status.done")
    find("[name=strength]").send_keys(5 * Keys.PAGE_DOWN)
    np.testing.assert_allclose(right_side(), inner(result.image / 2 + read("a.jpg") / 2), atol=2)
