"""Print, diagrams and bar codes look like damage in many ways, and must come to no harm."""

import numpy as np
import pytest
from helpers import compressed, psnr, recorded
from PIL import Image, ImageDraw, ImageFont
from skimage import data

import unmar


def ruled(paper, ink, pitch):
    sheet = Image.new("RGB", (256, 256), paper)
    for at in range(5, 256, pitch):
        ImageDraw.Draw(sheet).line([at, 0, at, 90 + at // 2, 256, 90 + at // 2], fill=ink)
    return np.asarray(sheet)


def small_print(paper, ink, smooth):
    sheet, rng = Image.new("RGB", (256, 256), paper), np.random.default_rng(0)
    pen = ImageDraw.Draw(sheet)
    pen.fontmode = "L" if smooth else "1"
    for top in range(0, 256, 14):
        line = "".join(rng.choice(list("abcdefghijklm nop rstu vwxyz"), 60))
        pen.text((4, top), line, ink, ImageFont.load_default(12))
    return np.asarray(sheet)


def bar_code():
    cells = np.random.default_rng(0).integers(2, size=(37, 37), dtype=np.uint8)
    return np.pad(255 * cells.repeat(6, 0).repeat(6, 1), 16, constant_values=255)


DRAWINGS = {
    "ruled": ruled("white", "black", 16),
    "ruled in colour": ruled("skyblue", "maroon", 21),
    "page": small_print("white", "black", smooth=True),
    "terminal": small_print("black", "white", smooth=False),
    "editor": small_print("#1e1e28", "#c8dcb4", smooth=True),
    "bar code": bar_code(),
    "phantom": recorded(255 * data.shepp_logan_phantom()),
}


@pytest.mark.parametrize("name", DRAWINGS)
def test_a_clean_drawing_is_left_alone(name):
    np.testing.assert_array_equal(unmar.restore(DRAWINGS[name]).image, DRAWINGS[name])


@pytest.mark.parametrize("std", [0.005, 0.02])
@pytest.mark.parametrize("name", DRAWINGS)
def test_a_grainy_drawing_is_only_noisy(name, std):
    assert not unmar.identify(recorded(DRAWINGS[name], std)).damage


@pytest.mark.parametrize("quality", [80, 92])
@pytest.mark.parametrize("name", DRAWINGS)
def test_a_compressed_drawing_keeps_its_lines(name, quality):
    clean, saved = DRAWINGS[name], compressed(DRAWINGS[name], quality=quality)
    assert psnr(unmar.restore(saved).image, clean) > psnr(saved, clean) - 1


def test_pixels_dropped_from_a_page_are_still_found():
    lost = np.random.default_rng(0).random((256, 256, 1)) < 0.3
    assert unmar.identify(np.where(lost, 0, ruled("ivory", "grey", 21))).damage == ["missing"]
