"""The viewer, in reports. What is on the screen is compared with the pixels."""

from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from astropy.io import fits
from browsing import assert_readable, drag, inner, only, report_of, seen, touch
from helpers import photo
from matplotlib import colormaps
from playwright.sync_api import expect

import unmar

pytestmark = pytest.mark.browser


def inverted(pixels):
    """A result whose two sides cannot be confused, and which takes no restoring."""
    result = unmar.restore(pixels, damage="none", noise=0)
    return replace(result, picture=replace(result.picture, pixels=~pixels))


def divider(page):
    return int(page.locator(".divider").get_attribute("aria-valuenow"))


def test_twelve_megapixels_are_shown_pixel_for_pixel(new_page):
    pixels = np.tile(photo(side=250), (12, 16, 1))
    pixels[..., 0] = np.add.outer(np.arange(3000) // 250 * 16, np.arange(4000) // 250)
    page = new_page(viewport={"width": 640, "height": 600}, device_scale_factor=2)
    page.goto(report_of(inverted(pixels)))
    expect(page.locator(".size")).to_have_text("4000 × 3000 px")  # noqa: RUF001
    page.get_by_role("button", name="100%").click()
    for zoom, side, truth in (1, "left", pixels), (2, "right", ~pixels):
        expect(page.locator(".readout")).to_have_text(f"{100 * zoom}%")
        only(page, side)
        patch = seen(page, ".frame")[100:300, 100:300][::zoom, ::zoom]
        frame, picture = (page.locator(name).bounding_box() for name in (".frame", ".before"))
        top, left = (round((2 * (frame[n] - picture[n]) + 100) / zoom) for n in "yx")
        near = [truth[top + i :, left + j :] for i in range(-2, 3) for j in range(-2, 3)]
        assert any(np.array_equal(x[: len(patch), : len(patch)], patch) for x in near)
        page.get_by_role("button", name="Zoom in").click()


def test_mouse_and_keyboard_divide_zoom_and_pan(page):
    page.goto(report_of(inverted(pixels := photo(side=200))))
    drag(page, (0.5, 0.5), (0.2, 0.6))
    assert divider(page) == 20
    page.locator(".divider").press("ArrowRight")
    assert divider(page) == 22
    page.locator(".frame").press("1")
    both = seen(page)
    np.testing.assert_array_equal(both[40:, :20], pixels[40:, :20])
    np.testing.assert_array_equal(both[40:, 70:], ~pixels[40:, 70:])
    expect(page.locator("figcaption:visible")).to_have_text(["Before", "After"])

    box = page.locator(".before").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 100)
    for _ in range(7):
        page.mouse.wheel(0, -150)
    expect(page.locator(".readout")).to_have_text("1131%")
    start = page.locator(".before").bounding_box()
    drag(page, (0.55, 0.5), (0.55 + 40 / start["width"], 0.5))
    page.locator(".frame").press("ArrowDown")
    end = page.locator(".before").bounding_box()
    assert (end["x"] - start["x"], end["y"] - start["y"]) == pytest.approx((40, -60), abs=1)
    assert divider(page) == 22


def test_fingers_divide_pinch_and_pan(phone):
    phone.goto(report_of(inverted(photo(side=200))))
    box = phone.locator(".before").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    touch(phone, [(x, y), (x - 0.4 * box["width"], y + 30)])
    assert divider(phone) == 10
    touch(phone, [(x - 30, y), (x - 90, y)], [(x + 30, y), (x + 90, y)])
    start = phone.locator(".before").bounding_box()
    assert start["width"] == pytest.approx(3 * box["width"], rel=0.02)
    touch(phone, [(x, y), (x + 90, y - 100)])
    end = phone.locator(".before").bounding_box()
    assert (end["x"] - start["x"], end["y"] - start["y"]) == pytest.approx((90, -100), abs=1)


def test_sixteen_bit_transparency_is_shown_without_stretching(page):
    pixels = np.dstack([photo(side=120), np.full((120, 120), 255)]).astype("u2") * 257
    pixels[80:, :, 3] = 0
    imagecodecs.imwrite("a.png", pixels)
    page.goto(report_of(unmar.restore("a.png", damage="none", noise=0)))
    page.locator(".frame").press("1")
    only(page, "right")
    shown = seen(page)
    np.testing.assert_array_equal(inner(shown[:80]), inner(photo(side=120)[:80]))
    assert set(np.unique(shown[80:, 20:-20])) == {0x77, 0x99}
    assert not page.inner_text(".notes")


def test_a_fits_stack_is_upright_and_its_uncertainty_has_a_true_scale(page):
    cube = np.full((5, 100, 100), 1000, "u2")
    cube[4, :20] = 5000
    fits.writeto("a.fits", cube, fits.Header({"BUNIT": "ADU"}))
    result = unmar.restore("a.fits")
    std = np.repeat(np.float32([[0.5], [1]]) * 252 / 65535, 50, 0) * np.ones((1, 100), "f4")
    page.goto(report_of(replace(result, pages=[replace(one, std=std) for one in result.pages])))
    expect(page.locator(".notes")).to_contain_text("black is 1,000 and white is 5,000")
    page.get_by_role("slider", name="Page").press("End")
    expect(page.locator(".pager")).to_have_text("page 5 of 5")
    only(page, "left")
    column = seen(page)[:, 100, 0]
    assert (column[len(column) // 5], column[-5]) == (0, 255)

    page.get_by_role("button", name="Uncertainty").click()
    only(page, "right")
    expect(page.locator(".legend .scale span")).to_have_text(
        ["Likely error, in ADU", "0", "126", "252"]
    )
    page.get_by_role("button", name="Zoom out").click()
    assert page.locator(".map").bounding_box() == page.locator(".after").bounding_box()
    page.locator(".legend").scroll_into_view_if_needed()
    overlay, bar = seen(page, ".map")[:, 100], seen(page, ".legend img")[5]
    for on_map, on_bar, share in (len(overlay) // 4, -2, 1.0), (-5, len(bar) // 2, 0.5):
        np.testing.assert_allclose(overlay[on_map], bar[on_bar], atol=5)
        np.testing.assert_allclose(
            overlay[on_map], colormaps["inferno"](share, 1, True)[:3], atol=3
        )
    assert_readable(page, "stack")

    page.goto("about:blank")
    page.go_back()
    turned = int(page.get_by_role("slider", name="Page").input_value())
    expect(page.locator(".pager")).to_have_text(f"page {turned + 1} of 5")
    assert (seen(page)[-5, 100, 0] > 0) == (turned == 4)
