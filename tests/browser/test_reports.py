"""Reports and their index, as the command writes them."""

import re
import shutil
import subprocess
from pathlib import Path
from shlex import join

import numpy as np
import pytest
from browsing import MARKUP, assert_readable, inner, only, seen
from helpers import blurred, hook, photo, read, recorded, records, run
from PIL import Image
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_the_index_leads_to_a_report_and_back(page, here):
    Path("in/trip").mkdir(parents=True)
    Image.fromarray(recorded(blurred(photo(side=128), hook()), 0.01)).save(f"in/trip/{MARKUP}.png")
    Path("in/broken.jpg").write_text("no")
    _, record = records("restore in -o out --report --recursive")
    page.goto((here / "out/unmar-index.html").as_uri())
    expect(page.locator("li").first).to_contain_text("not an image in a known format")
    assert_readable(page, "index")
    page.get_by_role("link", name=f"{MARKUP}.png").click()
    expect(page.locator("h1")).to_have_text(re.compile(r"camera shake about \d+ px long"))
    assert page.title().startswith(MARKUP)
    words = page.inner_text("body")
    assert "inferred, not recorded" in words
    assert not re.search(r"lowres|builtin|prior|\de[+-]\d|residual", words, re.IGNORECASE)
    assert page.evaluate("[...document.querySelectorAll('img[src]')].every(x => x.naturalWidth)")
    assert_readable(page, "report")
    page.locator(".frame").press("1")
    for side, path in ("left", record["input"]), ("right", record["output"]):
        only(page, side)
        np.testing.assert_array_equal(inner(seen(page)), inner(read(path)))

    page.emulate_media(media="print")
    expect(page.locator("figcaption:visible")).to_have_text(["Before", "After", "Uncertainty"])
    expect(page.locator(".legend .scale")).to_be_visible()
    np.testing.assert_allclose(seen(page, ".after").mean(), read(record["output"]).mean(), atol=3)
    for part in page.locator(".viewer, section").all():
        expect(part).to_have_css("break-inside", "avoid")
    page.emulate_media(media="screen")

    page.get_by_role("link", name="Open the result").click()
    assert page.url.startswith((here / "out/trip").as_uri())
    assert page.evaluate("document.images[0].naturalWidth") == 128
    page.go_back()
    page.get_by_role("link", name="All pictures").click()
    expect(page.locator("h1")).to_have_text("1 restored, 1 failed")


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["Screenshot at 9.41\u202fPM", "写真\u3000one", MARKUP])
def test_the_command_runs_when_it_is_pasted(page, here, name):
    Image.fromarray(photo(side=40)).save(f"{name}.png", "JPEG", quality=20)
    (record,) = records(join(["restore", f"{name}.png", "-o", "out", "--report", "--seed", "3"]))
    page.goto((here / record["report"]).as_uri())
    page.locator("pre").click()
    pasted, first = page.evaluate("getSelection().toString()"), read(record["output"])
    shutil.rmtree("out")
    script = f'unmar() {{ printf "%s\\0" "$@"; }}; {pasted}'
    words = subprocess.check_output(["bash", "-c", script], encoding="utf-8").split("\0")[:-1]
    assert run(join(words)).exit_code == 0
    np.testing.assert_array_equal(read(record["output"]), first)
