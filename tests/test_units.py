"""A photograph in floats gets the same verdict, and the same result, in any units."""

from functools import cache

import numpy as np
import pytest
from helpers import blurred, compressed, hook, photo, psnr, recorded
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import ndimage
from specimens import cell, counted

import unmar
from unmar import content, files
from unmar.files.encoding import encode

CLEAN = photo(side=64) / 255
NOISE = np.random.default_rng(0).normal(0, 0.05, CLEAN.shape)
SCALES = st.builds(lambda digits, power: digits * 10.0**power, st.floats(1, 10), st.integers(-9, 9))
# In the picture's own contrast, so that single precision can still tell 256 levels apart.
OFFSETS = st.just(0) | st.floats(-2000, 2000)
TYPES = st.sampled_from(["f4", "f8"])


def with_black_and_white(pixels):
    pixels = pixels.copy()
    pixels[0, 0], pixels[-1, -1] = 0, 255
    return pixels / 255


PICTURES = {
    "noisy": with_black_and_white(recorded(255 * CLEAN, 0.05)),
    "grey": with_black_and_white(recorded(photo("camera", 64), 0.05)),
    "jpeg": with_black_and_white(compressed(photo(side=64), quality=20)),
    "clipped floats": (1.1 * CLEAN + NOISE).clip(0, 1),
}


@cache
def restored(name):
    return unmar.restore(PICTURES[name])


def is_nearly_usual(values):
    """Such values may be a dim picture on [0, 1] or [0, 255], and are taken for one."""
    low, high = values.min(), values.max()
    return (low > -0.7 and 0.1 < high < 1.7) or (low > -140 and high < 400 and high - low > 120)


def seen(values):
    """Where the values are sent, and the tensor that a photograph's methods then get."""
    return content.of(files.from_array(values)), encode(values)[0].numpy()


@pytest.mark.parametrize("name", PICTURES)
@settings(max_examples=2)
@given(scale=SCALES.filter(lambda scale: not 0.01 < scale < 500), offset=OFFSETS)
@example(scale=30, offset=0)
@example(scale=1, offset=2000)
def test_the_verdict_and_the_result_are_the_same_in_any_units(name, scale, offset):
    first, other = restored(name), unmar.restore(scale * (PICTURES[name] + offset))
    assert (other.content, other.damage) == ("photo", first.damage)
    assert not np.array_equal(first.image, PICTURES[name])
    np.testing.assert_allclose(other.image / scale - offset, first.image, atol=0.01)
    assert other.noise / scale == pytest.approx(first.noise, rel=0.01, abs=1e-4)


@given(
    name=st.sampled_from(["astronaut", "coffee", "camera", "page"]),
    damage=st.sampled_from([np.copy, compressed, lambda x: recorded(blurred(x, hook()), 0.01)]),
    scale=SCALES,
    offset=OFFSETS,
    dtype=TYPES,
)
def test_an_8_bit_picture_is_recognised_in_any_units(name, damage, scale, offset, dtype):
    pixels = with_black_and_white(damage(photo(name, 64)))
    kind, image = seen((scale * (pixels + offset)).astype(dtype))
    assert kind == "photo"
    np.testing.assert_array_equal(image, encode(np.round(255 * pixels).astype("u1"))[0])


@given(scale=SCALES, black=st.integers(0, 50), white=st.integers(200, 255), dtype=TYPES)
def test_a_scaled_picture_keeps_a_black_and_a_white_that_it_does_not_reach(
    scale, black, white, dtype
):
    pixels = recorded(black + (white - black) * CLEAN)
    kind, image = seen((scale * pixels.astype(float)).astype(dtype))
    assert kind == "photo"
    np.testing.assert_array_equal(image, encode(pixels)[0])


@given(scale=SCALES, offset=OFFSETS, dtype=TYPES)
def test_other_colour_floats_are_the_same_in_all_but_the_usual_ranges(scale, offset, dtype):
    values = (scale * (CLEAN + NOISE + offset)).astype(dtype)
    kind, image = seen(values)
    assert kind == "photo"
    if not is_nearly_usual(values):
        np.testing.assert_allclose(image, seen(1e4 * (CLEAN + NOISE))[1], atol=1e-3)


@pytest.mark.parametrize("clean", [CLEAN, photo("camera", 64) / 255], ids=["colour", "grey"])
def test_floats_that_show_no_black_or_white_are_denoised_as_well_as_on_0_to_1(clean):
    noisy = clean + (NOISE if clean.ndim == 3 else NOISE[..., 0])
    first = unmar.restore(noisy)
    for scale, offset in (30, 0), (1, 2000):
        other = unmar.restore(scale * noisy + offset)
        assert other.damage == first.damage
        found = psnr((other.image - offset) / scale, clean, 1)
        assert found == pytest.approx(psnr(first.image, clean, 1), abs=0.4)


@given(
    scale=SCALES,
    offset=OFFSETS,
    marks=st.lists(st.floats(8, 1e6) | st.floats(-1e6, -8), min_size=1, max_size=6),
)
def test_extreme_values_are_found_in_any_units(scale, offset, marks):
    pixels = CLEAN + NOISE
    if is_nearly_usual(scale * (pixels + offset)):
        return
    assert content.extremes(scale * (pixels + offset)) is None
    pixels[5, : len(marks), 1] = marks
    values = scale * (pixels + offset)
    np.testing.assert_array_equal(content.extremes(values), np.abs(pixels) > 4)
    assert content.of(files.from_array(values)) == "photo"


@given(seed=st.integers(0, 99), relief=st.integers(100, 254), offset=st.integers(400, 3000))
def test_measurements_in_other_units_are_not_taken_for_photographs(seed, relief, offset):
    ground = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(64, 64)), 3)
    ground = offset + relief * (ground - ground.min()) / np.ptp(ground)
    dim = np.dstack([counted(cell(relief), seed=seed + n) for n in range(3)])
    bright = np.dstack([counted(cell(peak), seed=seed + peak) for peak in (600, 900, 1500)])
    for values in ground, ground.round().astype("i2"), dim[..., 0], dim, bright:
        assert content.of(files.from_array(values + offset)) == "measurement"
