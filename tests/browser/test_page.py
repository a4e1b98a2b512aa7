"""The page, as a photographer uses it."""

import queue
import re
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from astropy.io import fits
from browsing import MARKUP, assert_readable, drag, inner, only, seen, touch
from helpers import photo, psnr, read, recorded
from PIL import Image
from playwright.sync_api import expect

import unmar
from unmar import pipeline, progress
from unmar.diagnosis.boxes import Box

pytestmark = pytest.mark.browser
CLEAN = photo(side=96)


@pytest.fixture
def calls(monkeypatch):
    """The options of each restoration."""
    made, restore = [], pipeline.restore
    monkeypatch.setattr(pipeline, "restore", lambda x, **k: made.append(k) or restore(x, **k))
    return made


@pytest.fixture
def endless(monkeypatch):
    """Work on a picture over 1000 px wide goes on until it is stopped, which the queue records."""
    stopped, restore = queue.Queue(), pipeline.restore

    def restore_or_wait(picture, **options):
        try:
            for _ in progress.track(range(6000 * (picture.pixels.shape[1] > 1000)), "pondering"):
                time.sleep(0.02)
        except progress.Stopped:
            stopped.put(True)
            raise
        return restore(picture, **options)

    monkeypatch.setattr(pipeline, "restore", restore_or_wait)
    return stopped


def jpeg(name, pixels=CLEAN):
    Image.fromarray(pixels).save(name, quality=15)
    return name


def drop(page, *names):
    """As from a file manager."""
    files = [[name, list(Path(name).read_bytes())] for name in names]
    transfer = page.evaluate_handle(
        """files => {
          const transfer = new DataTransfer();
          for (const [name, bytes] of files)
            transfer.items.add(new File([new Uint8Array(bytes)], name));
          return transfer;
        }""",
        files,
    )
    page.dispatch_event("main", "drop", {"dataTransfer": transfer})


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_state(page, word):
    expect(page.locator("#status")).to_have_class(word)


def restore_again(page, word="done"):
    expect_state(page, "outdated")
    button(page, "Restore again").dblclick()
    expect_state(page, word)


def download(page, name="Download picture", suffix=None):
    button(page, "Export").click()
    if suffix:
        page.get_by_label("Format").select_option(suffix)
    with page.expect_download() as started:
        button(page, name).click()
    started.value.save_as(path := Path("downloads", started.value.suggested_filename))
    button(page, "Close").click()
    return path


def test_many_pictures_give_many_results_and_one_download(page, address):
    page.goto(address)
    assert_readable(page, "empty")
    pictures = [np.rot90(CLEAN[:48, :48], turns) for turns in range(4)]
    names = [jpeg(*pair) for pair in zip(["a.jpg", "a.jpeg", "b.jpg"], pictures, strict=False)]
    Path(f"{MARKUP}.jpg").write_text("no")
    drop(page, *names, f"{MARKUP}.jpg")
    expect(page.locator("#strip .done")).to_have_count(3)
    page.set_input_files("#files", jpeg("c.jpg", pictures[3]))
    expect(page.locator("#strip .done")).to_have_count(4)
    expect(page.locator("#name")).to_have_text("c.jpg")
    assert_readable(page, "results")
    with zipfile.ZipFile(download(page, "Download the 4 restored as ZIP")) as archive:
        assert archive.namelist() == [f"{x}.restored.png" for x in ("a", "a-2", "b", "c")]
        for name, source in zip(archive.namelist(), [*names, "c.jpg"], strict=True):
            np.testing.assert_array_equal(read(archive.open(name)), unmar.restore(source).image)

    page.locator("#strip .failed button").click()
    expect(page.locator("#name")).to_have_text(f"{MARKUP}.jpg")
    expect(page.locator("#status")).to_contain_text("could not be opened. Not an image")
    assert_readable(page, "failure")
    button(page, "Remove picture").click()
    expect(page.locator("#strip li")).to_have_count(4)
    page.reload()
    expect(page.locator("#strip .done")).to_have_count(4)
    assert page.title() == "unmar"


def test_strength_answers_at_once_and_the_download_has_full_depth(page, address, calls):
    imagecodecs.imwrite("deep.png", noisy := 257 * recorded(CLEAN, 0.08).astype("u2"))
    page.goto(address)
    page.set_input_files("#files", "deep.png")
    expect_state(page, "done")
    whole = imagecodecs.imread(download(page))
    assert whole.dtype == np.uint16
    assert psnr(whole / 257, CLEAN) > psnr(noisy / 257, CLEAN) + 4
    page.get_by_role("slider", name="Strength").fill("40")
    page.locator(".frame").press("1")
    only(page, "right")
    shown, blended = seen(page), imagecodecs.imread(download(page, suffix=".tif"))
    assert len(calls) == 1
    np.testing.assert_allclose(inner(shown), inner(blended / 257), atol=2.5)
    np.testing.assert_allclose(blended, unmar.restore("deep.png", strength=0.4).image, atol=1)

    button(page, "Export").click()
    assert "JPEG:" not in page.get_by_label("Format").inner_text()
    assert_readable(page, "export")
    button(page, "Close").click()
    page.goto(download(page, "Download report").resolve().as_uri())
    expect(page.locator("pre")).to_have_text("unmar restore --strength 0.4 --report deep.png")


def test_settings_add_to_the_findings_and_belong_to_one_picture(page, address, calls):
    page.goto(address)
    drop(page, jpeg("a.jpg"))
    expect_state(page, "done")
    expect(page.get_by_label("JPEG blocks")).to_be_checked()
    page.get_by_role("checkbox", name="Blur").check()
    restore_again(page)
    assert len(calls) == 2
    expect(page.locator("#findings .verdict")).to_have_text(re.compile("as you stated.*JPEG"))
    expect(page.locator("#status")).to_contain_text("Made with blur added")

    button(page, "Reset to automatic").click()
    page.get_by_label("JPEG blocks").uncheck()
    page.get_by_label("2×").check()  # noqa: RUF001
    restore_again(page)
    assert (calls[-1]["damage"], read(download(page)).shape) == (frozenset(), (192, 192, 3))

    page.get_by_label("Scratches").check()
    restore_again(page, "failed")
    page.clock.install()
    page.clock.fast_forward(60_000)
    expect(page.locator("#status")).to_contain_text("no missing pixels. Paint over them")

    button(page, "Paint over flaws").click()
    drag(page, (0.2, 0.2), (0.3, 0.3))
    drop(page, jpeg("b.jpg", CLEAN[:48, :48]))
    expect(page.locator("#name")).to_have_text("b.jpg")
    expect(page.locator("#status")).to_contain_text("Made with automatic settings")
    expect(page.get_by_label("Same")).to_be_checked()
    expect(button(page, "Undo")).to_be_disabled()
    expect(page.locator(".marks polyline")).to_have_count(0)


def test_strokes_and_an_area_land_where_they_are_drawn(page, address, calls):
    page.goto(address)
    drop(page, jpeg("a.jpg"))
    expect_state(page, "done")
    button(page, "Paint over flaws").click()
    drag(page, (0.1, 0.1), (0.2, 0.1))
    button(page, "Clear strokes").click()
    expect_state(page, "done")
    expect(page.locator(".before")).to_be_visible()
    drag(page, (0.6, 0.25), (0.8, 0.25))
    drag(page, (0.1, 0.9), (0.2, 0.9))
    page.keyboard.press("Control+z")
    assert_readable(page, "painting")
    restore_again(page)
    rows, columns = np.nonzero(read(download(page, "Download your strokes")))
    assert (rows.mean(), columns.mean()) == pytest.approx((23.5, 66.7), abs=1)
    assert calls[-1]["mask"].sum() == len(rows)

    button(page, "Clear strokes").click()
    button(page, "Sharpen an area").click()
    drag(page, (0.75, 1), (0.125, 0.25))
    restore_again(page)
    rows, columns = np.nonzero((read(download(page)) != read("a.jpg")).any(2))
    assert (rows.min(), columns.min(), columns.max()) == pytest.approx((24, 12, 71), abs=1)


def test_a_measurement_is_painted_the_way_up_that_it_is_shown(phone, address, calls):
    fits.writeto("sky.fits", np.random.default_rng(0).poisson(900, (40, 40)).astype("u2"))
    phone.goto(address)
    drop(phone, "sky.fits")
    expect_state(phone, "done")
    expect(phone.get_by_role("slider", name="Strength")).to_be_hidden()
    button(phone, "Paint over flaws").tap()
    box = phone.locator(".before").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 4
    touch(phone, [(x - 60, y), (x + 60, y)])
    restore_again(phone)
    assert np.nonzero(calls[-1]["mask"])[0].mean() == pytest.approx(29.5, abs=1)
    assert fits.getdata(download(phone)).shape == (40, 40)


def test_stopping_reloading_and_removing_end_the_work(phone, address, endless):
    Image.fromarray(np.tile(CLEAN, (1, 11, 1))).save("wide.png")
    phone.goto(address)
    phone.set_input_files("#files", "wide.png")
    remove = button(phone, "Remove picture").click
    for leave in button(phone, "Stop").click, phone.reload, remove:
        expect(phone.locator("#status")).to_contain_text("Pondering")
        button(phone, "Remove picture").scroll_into_view_if_needed()
        expect(phone.get_by_role("progressbar")).to_be_in_viewport()
        leave()
        assert endless.get(timeout=90)
        if leave is not remove:
            expect(phone.locator("#status.stopped")).to_be_visible()
            button(phone, "Restore").click()
    expect(phone.locator("#welcome")).to_be_visible()
    expect(phone.locator("#strip li")).to_have_count(0)


def test_a_whole_queue_can_be_stopped_and_taken_up_again(page, address, endless):
    Image.fromarray(np.tile(CLEAN, (1, 11, 1))).save("wide.png")
    page.goto(address)
    page.set_input_files("#files", ["wide.png", jpeg("a.jpg")])
    for _ in range(2):
        expect(page.locator("#strip .state")).to_have_text(["working", "waiting"])
        button(page, "Stop all").click()
        expect(page.locator("#strip .stopped")).to_have_count(2)
        button(page, "Restore all that were stopped").click()


def test_what_unmar_doubted_can_be_confirmed(page, address, monkeypatch):
    made, result = [], unmar.restore(CLEAN, damage="none", noise=0)
    diagnosis = replace(result.diagnosis, soft_part=Box(8, 16, 48, 64))
    result = replace(result, damage=["blur"], details={"strength": 0.4}, diagnosis=diagnosis)
    monkeypatch.setattr(pipeline, "restore", lambda x, **options: made.append(options) or result)
    page.goto(address)
    drop(page, jpeg("a.jpg"))
    expect(page.locator("#findings")).to_contain_text("only 40% of it was undone")
    button(page, "State that it is blurred").click()
    button(page, "Mark the blurred part").click()
    restore_again(page)
    assert (made[-1]["add"], tuple(made[-1]["region"])) == ({"blur"}, (8, 16, 48, 64))


def test_twelve_megapixels_get_a_preview_while_they_are_restored(page, address, endless):
    pixels = np.full((3000, 4000, 3), 128, "u1")
    pixels[512:1024, 2048:2560] = photo(side=512)
    page.goto(address)
    page.set_input_files("#files", jpeg("large.jpg", pixels))
    expect(page.locator(".preview")).to_be_visible()
    expect(page.locator(".readout")).to_have_text("100%")
    only(page, "right")
    part, whole = (page.locator(name).bounding_box() for name in (".preview", ".before"))
    top, left = (round(part[n] - whole[n]) for n in "yx")
    assert (top, left) == pytest.approx((512, 2048), abs=32)
    truth, given = (x[top : top + 512, left : left + 512] for x in (pixels, read("large.jpg")))
    assert psnr(inner(seen(page, ".preview")), inner(truth)) > psnr(inner(given), inner(truth)) + 1
    assert_readable(page, "preview")
    button(page, "Stop").click()
    expect_state(page, "stopped")
    expect(page.locator(".preview")).to_be_hidden()
