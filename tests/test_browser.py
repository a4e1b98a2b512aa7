"""The report and the page in headless Chromium. UNMAR_SCREENSHOTS may name a folder for views."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from helpers import blurred, hook, photo, psnr, read, recorded, records, run
from PIL import Image
from playwright.sync_api import expect, sync_playwright

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("here")]
expect.set_options(timeout=90_000)
CLEAN = photo(side=192)
MARKUP = "<img src=x onerror=document.title=1> #$(x) 'q'"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        program = shutil.which("chromium") or driver.chromium.executable_path
        if not (Path(program).exists() or os.environ.get("UNMAR_NEEDS_BROWSER")):
            pytest.skip("needs chromium on the path, or `playwright install chromium`")
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A page that may reach only loopback and files. Trying anything else fails the test."""
    context, strays = browser.new_context(viewport={"width": 1280, "height": 900}), []
    elsewhere = re.compile(r"^(?!http://127\.0\.0\.1:|file:|data:|blob:)")
    context.route(elsewhere, lambda route: (strays.append(route.request.url), route.abort()))
    yield context.new_page()
    context.close()
    assert not strays


def fits_both_widths(page, name):
    for width in 390, 1280:
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        if folder := os.environ.get("UNMAR_SCREENSHOTS"):
            page.wait_for_timeout(700)
            page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)


def test_a_report_compares_zooms_and_says_how_to_repeat_it(page, here):
    Image.fromarray(recorded(blurred(CLEAN, hook()), 0.01)).save(f"{MARKUP}.png")
    Image.fromarray(CLEAN).save("b.jpg", quality=20)
    record, _ = records("restore . -o out --report --seed 3")
    page.goto((here / "out/unmar-index.html").as_uri())
    fits_both_widths(page, "index")
    page.get_by_role("link", name=f"{MARKUP}.png").click()
    expect(page.locator("h1")).to_have_text(re.compile(r"camera shake about \d+ px long"))
    assert page.title().startswith(MARKUP)
    assert "inferred, not recorded" in page.inner_text("body")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
    fits_both_widths(page, "report")

    def seen(split):
        page.locator("#split").fill(split)
        shot = Image.fromarray(imagecodecs.png_decode(page.locator("#frame").screenshot()))
        return np.asarray(shot.convert("RGB").resize((192, 192)))[20:, 4:-4]

    before, after = read(record["input"])[20:, 4:-4], read(record["output"])[20:, 4:-4]
    assert psnr(seen("100"), before) > psnr(seen("100"), after) + 5
    assert psnr(seen("0"), after) > psnr(seen("0"), before) + 5
    page.locator("#zoom").fill("2")
    widths = [page.locator(name).bounding_box()["width"] for name in ("#before img", "#frame")]
    assert widths[0] == pytest.approx(4 * widths[1])
    run(shlex.join(shlex.split(page.inner_text("pre"))[1:]) + " -o again.png")
    np.testing.assert_array_equal(read("again.png"), read(record["output"]))


@pytest.fixture
def address(here):
    """A running `unmar serve`, which must leave nothing behind when it is stopped."""
    (here / "temporary").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "unmar", "serve", "--no-browser", "--port", str(port)]
    environment = os.environ | {"TMPDIR": str(here / "temporary")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True) as server:
        try:
            yield server.stdout.readline().split()[1]
        finally:
            server.send_signal(signal.SIGTERM)
            server.communicate()
    assert not [path for path in (here / "temporary").rglob("*") if path.is_file()]


def test_the_page_restores_overrules_paints_and_downloads(page, address, here):
    noisy = 257 * recorded(CLEAN, 0.08).astype("u2")
    imagecodecs.imwrite("deep.png", noisy)
    assert address.startswith("http://127.0.0.1:")
    page.goto(address)
    verdict = page.locator("#verdict textarea")

    def download(suffix):
        with page.expect_download() as started:
            page.locator(f"#downloads a[download$='{suffix}']").click()
        return imagecodecs.png_decode(Path(started.value.path()).read_bytes())

    page.locator("#upload input[type=file]").set_input_files("deep.png")
    expect(verdict).to_have_value(re.compile("^no damage"))
    expect(page.locator("#pair img")).to_have_count(2)
    restored = download("restored.png")
    assert restored.dtype == np.uint16
    assert psnr(restored / 257, CLEAN) > psnr(noisy / 257, CLEAN) + 5
    fits_both_widths(page, "serve")

    page.get_by_text("Paint over").click()
    page.locator("#editor").get_by_role("button", name="Brush", exact=True).click()
    canvas = page.locator("#editor canvas").first
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    page.mouse.move(x := box["x"] + box["width"] / 2, y := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(x + 50, y, steps=10)
    page.mouse.up()
    page.get_by_role("button", name="Restore again", exact=True).click()
    expect(verdict).to_have_value(re.compile("pixels missing"))
    rows, columns = np.nonzero(download("mask.png"))
    assert abs(rows.mean() - 96) < 12 < columns.mean() - 90
    fits_both_widths(page, "painted")

    page.get_by_label("jpeg").check()
    page.get_by_role("button", name="Restore again", exact=True).click()
    expect(page.get_by_text("found no JPEG block grid").first).to_be_visible()

    assert page.request.get(f"{address}gradio_api/file={here / 'deep.png'}").status == 403
    assert page.request.get(address, headers={"Host": "rebound.invalid"}).status == 400
