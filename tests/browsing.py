"""Looking at pages as a user does. UNMAR_SCREENSHOTS may name a folder for views."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image

from unmar.app import report

MARKUP = "<img src=x onerror=document.title=1> #$(x) 'q'"
# The lowest contrast between any visible text and the colour behind it, as WCAG defines it.
LEAST_CONTRAST = """() => {
  const numbers = colour => colour.match(/[\\d.]+/g).map(Number);
  const linear = x => x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4;
  const light = rgb => [0.2126, 0.7152, 0.0722].reduce((sum, w, n) => sum + w * linear(rgb[n] / 255), 0.05);
  const behind = element => {
    if (!element) return [255, 255, 255];
    const [r, g, b, alpha = 1] = numbers(getComputedStyle(element).backgroundColor);
    const under = element.matches("figcaption, .state") ? [255, 255, 255] : behind(element.parentElement);
    return [r, g, b].map((own, n) => alpha * own + (1 - alpha) * under[n]);
  };
  const hasText = element => [...element.childNodes].some(node => node.nodeType === 3 && node.data.trim());
  const texts = [...document.body.querySelectorAll("*")].filter(x => hasText(x) && x.checkVisibility());
  return Math.min(...texts.map(element => {
    const ratio = light(numbers(getComputedStyle(element).color)) / light(behind(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""  # noqa: E501


def report_of(result, name="report.html"):
    """The address of a report on a result."""
    Path(name).write_bytes(report.page(result, report.Subject("a.png", "unmar restore a.png")))
    return Path(name).resolve().as_uri()


def decoded(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def seen(page, selector=".before"):
    """The pixels on the screen where an element is, once all pictures have loaded."""
    page.evaluate("Promise.allSettled([...document.images].map(image => image.decode()))")
    box = page.locator(selector).bounding_box()
    return decoded(page.screenshot(clip={name: int(x + 0.5) for name, x in box.items()}))


def inner(pixels):
    """Without the labels along the top, and the divider at either side."""
    return pixels[36:, 20:-20]


def only(page, side):
    """Move the divider, by keyboard, so that one side fills the picture."""
    page.get_by_role("slider", name="Divider").press({"left": "End", "right": "Home"}[side])


def drag(page, start, end):
    """With the mouse, between places that are shares of the picture."""
    box = page.locator(".marks").bounding_box()
    places = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in (start, end)]
    page.mouse.move(*places[0])
    page.mouse.down()
    page.mouse.move(*places[1], steps=4)
    page.mouse.up()


def touch(page, *fingers):
    """Each finger is a start and an end on the screen."""
    device = page.context.new_cdp_session(page)
    for step, share in enumerate(np.linspace(0, 1, 7)):
        places = [(1 - share) * np.array(start) + share * np.array(end) for start, end in fingers]
        points = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(places)]
        kind = "touchMove" if step else "touchStart"
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.evaluate("new Promise(requestAnimationFrame)")


def assert_readable(page, name):
    """On a phone and on a desktop, nothing overflows and all text stands out."""
    for width in 390, 1280:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
        if folder := os.environ.get("UNMAR_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
