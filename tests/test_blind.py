"""Estimating each kind of damage, made by SciPy and Pillow, from the pixels alone."""

from itertools import product

import numpy as np
import pytest
import torch
from helpers import blurred, compressed, hook, photo, psnr, recorded, resized, tensor
from PIL import Image, ImageDraw
from scipy import signal
from skimage import data

import unmar
from unmar.blind.defocus import rounded
from unmar.blind.kernel import estimate_kernel
from unmar.blind.noise import estimate_noise
from unmar.blind.regions import busiest
from unmar.diagnosis.enlargement import find_enlargement
from unmar.diagnosis.jpeg import find_compression
from unmar.diagnosis.loupe import log_odds_of_blur, patches
from unmar.diagnosis.mask import find_fill
from unmar.operators import psf
from unmar.operators.jpeg import quality_tables


def similarity(a, b):
    return signal.correlate(a, b).max() / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("name", ["coffee", "camera"])
@pytest.mark.parametrize("std", [0.015, 0.04, 0.1])
def test_noise_level(name, std):
    assert estimate_noise(tensor(recorded(photo(name, 256), std))) == pytest.approx(std, rel=0.15)


def test_noise_level_among_missing_pixels():
    known = np.random.default_rng(1).random((192, 192)) > 0.5
    y = tensor(recorded(photo() * known[..., None], 0.03))
    assert estimate_noise(y, torch.tensor(known)) == pytest.approx(0.03, rel=0.15)


@pytest.mark.parametrize(("quality", "std"), [(8, 0.02), (30, 0), (60, 0), (80, 0)])
@pytest.mark.parametrize("subsampling", ["4:2:0", "4:4:4"])
def test_jpeg_quality_and_grid_after_a_crop(quality, std, subsampling):
    pixels = compressed(photo(), quality=quality, subsampling=subsampling)[11:, 5:]
    found, _ = find_compression(tensor(recorded(pixels, std)))
    assert unmar.identify(recorded(pixels, std)).damage == ["jpeg"]
    assert (found.quality, found.subsampling) == (quality, subsampling)
    assert found.offset == ((11, 5) if subsampling == "4:2:0" else (3, 5))


@pytest.mark.parametrize("quality", [55, 65, 70, 80])
def test_a_smooth_sky_does_not_hide_the_jpeg_table(quality):
    rows, columns = np.mgrid[:256, :256]
    pixels = recorded(np.dstack([90 + 0.1 * columns, 140 + 0.04 * rows, 240 - 0.3 * rows]), 0.004)
    pixels[-32:, :96] = photo(side=96)[20:52]
    found, _ = find_compression(tensor(compressed(pixels, quality=quality)))
    np.testing.assert_array_equal(found.tables[0], quality_tables(quality)[0])


def test_jpeg_tables_that_are_not_standard():
    table = quality_tables(40).copy()
    table[0, :2, :3] = [[31, 22, 9], [19, 26, 14]]
    found, _ = find_compression(
        tensor(compressed(photo(side=256), qtables=table.reshape(2, 64).tolist()))
    )
    np.testing.assert_array_equal(found.tables[0, :2, :3], table[0, :2, :3])


@pytest.mark.parametrize(
    ("share", "fill", "std"), [(0.05, 0, 0), (0.5, 0, 0.02), (0.85, 255, 0.01), (0.3, 128, 0)]
)
def test_dropped_pixels(share, fill, std):
    lost, clean = np.random.default_rng(1).random((192, 192)) < share, photo("chelsea")
    found, log_odds, _ = find_fill(
        tensor(recorded(np.where(lost[..., None], fill, clean), std))[0].numpy()
    )
    assert log_odds > 0
    assert np.mean(found == lost) > 0.99


def test_scratches_and_a_hole():
    marks = Image.new("1", (192, 192))
    ImageDraw.Draw(marks).line([5, 20, 150, 170, 180, 30], fill=1, width=3)
    ImageDraw.Draw(marks).ellipse([30, 120, 60, 150], fill=1)
    lost = np.asarray(marks)
    found, *_ = find_fill(tensor(np.where(lost[..., None], 255, photo("chelsea")))[0].numpy())
    np.testing.assert_array_equal(found, lost)


@pytest.mark.parametrize(("name", "exposure"), [("astronaut", 1.2), ("coffee", 1.3)])
def test_scratches_that_run_through_highlights(name, exposure):
    marks, clean = Image.new("1", (192, 192)), recorded(exposure * photo(name))
    ImageDraw.Draw(marks).line([5, 20, 150, 170, 180, 30, 10, 120, 100, 5], fill=1, width=3)
    scratched = np.where(np.asarray(marks)[..., None], np.uint8(255), clean)
    assert psnr(unmar.restore(scratched).image, clean) > psnr(scratched, clean) + 3
    assert not find_fill(tensor(clean)[0].numpy())[0].any()


@pytest.mark.parametrize(
    ("name", "small"),
    [
        *product(["BILINEAR", "BICUBIC"], [160, 120, 96, 80, 53]),
        ("NEAREST", 120),
        ("NEAREST", 80),
        ("LANCZOS", 120),
    ],
)
def test_enlargement_and_the_samples_it_came_from(name, small):
    source = photo("coffee", small)
    image = tensor(resized(source, 240, Image.Resampling[name]))
    found, _ = find_enlargement(image, 0.001)
    assert unmar.identify(image).damage == ["lowres"]
    assert found.factor == pytest.approx(240 / small, rel=0.005)
    assert psnr(found.source(image), tensor(source), peak=1) > 36


@pytest.mark.parametrize(
    "kernel", [hook(), psf.line(35, 30), psf.disc(4)], ids=["hook", "line", "disc"]
)
def test_kernel(kernel):
    found = estimate_kernel(tensor(recorded(blurred(photo(side=256), kernel), 0.01)), 0.01).psf
    assert similarity(found, kernel) > 0.8
    assert psf.spread(found)[0] == pytest.approx(psf.spread(kernel)[0], rel=0.15)


def test_a_kernel_that_was_found_turned_round_is_turned_back(monkeypatch):
    y = tensor(recorded(blurred(photo(side=192), hook()), 0.01))
    first = estimate_kernel(y, 0.01).psf
    monkeypatch.setattr("unmar.blind.kernel._GOOD", -np.inf)
    monkeypatch.setattr("unmar.blind.kernel._CLEARLY", -np.inf)
    second = estimate_kernel(y, 0.01, tries=2).psf
    assert not np.array_equal(first, second)
    assert similarity(second, hook()) > 0.8


def test_the_busiest_window_finds_the_detail():
    image = torch.zeros(1, 1, 700, 900)
    image[..., 400:592, 608:800] = tensor(photo("camera"))
    rows, columns = busiest(image, 256)
    assert image[..., rows, columns].sum() == pytest.approx(image.sum())


def bordered():
    return np.pad(photo("coffee"), [(30, 30), (0, 0), (0, 0)])


def line_art():
    canvas = Image.new("L", (200, 200), 255)
    for n in range(10, 90, 12):
        ImageDraw.Draw(canvas).ellipse([n, 2 * n, 200 - n, 199], outline=0, width=2)
    return np.asarray(canvas)


def gradient():
    return np.tile(np.linspace(20, 230, 200).round().astype(np.uint8), (150, 1))


def soft_sky():
    rows, columns = np.mgrid[-60:140, -150:110]
    glow = np.exp(-(rows**2 + columns**2) / 9000)[..., None]
    return recorded([70, 110, 190] + glow * [170, 130, 50])


def screenshot():
    canvas = Image.new("RGB", (320, 240), "white")
    draw = ImageDraw.Draw(canvas)
    draw.rectangle([0, 0, 320, 30], "#203040")
    for row in range(8, 230, 16):
        draw.text((8, row), f"Line {row}: the quick brown fox", "black" if row > 30 else "white")
    canvas.paste(Image.fromarray(photo("coffee", 110)), (200, 60))
    return np.asarray(canvas)


def white_paper():
    return (1.6 * data.page()).clip(0, 255).astype(np.uint8)


def shallow_focus():
    sharp = photo(side=256)
    subject = np.hypot(*np.mgrid[-70:186, -110:146])[..., None] < 75
    return recorded(np.where(subject, sharp, blurred(sharp, psf.disc(6))))


@pytest.mark.parametrize(
    "make",
    [
        data.astronaut,
        data.camera,
        data.coffee,
        bordered,
        line_art,
        gradient,
        soft_sky,
        screenshot,
        white_paper,
        shallow_focus,
    ],
)
def test_these_are_not_damage(make):
    result = unmar.restore(make())
    assert result.damage == []
    np.testing.assert_array_equal(result.image, make())


def test_candidates_are_a_distribution_led_by_the_verdict():
    found = unmar.identify(compressed(photo(), quality=20))
    chances = [candidate.probability for candidate in found.candidates]
    assert len(chances) == 16
    assert sum(chances) == pytest.approx(1)
    assert (list(found.candidates[0].damage), max(chances)) == (["jpeg"], found.probability)


def test_a_lopsided_disc_with_a_stray_tap_becomes_the_disc():
    disc = psf.disc(4.5, 21)
    lopsided = disc * np.linspace(0.4, 1.6, 21)
    lopsided[2, 3] = lopsided.max() / 2
    assert similarity(lopsided, disc) < 0.995 < similarity(rounded(psf.normalised(lopsided)), disc)


@pytest.mark.parametrize(
    "kernel", [hook(), psf.line(25, 30), psf.disc(6, 15) - psf.disc(4, 15) * 0.45]
)
def test_other_kernels_are_not_rounded(kernel):
    kernel = psf.normalised(kernel.clip(0))
    np.testing.assert_array_equal(rounded(kernel), kernel)


@pytest.mark.parametrize("name", ["astronaut", "coffee", "camera"])
def test_the_loupe_tells_blur_from_the_softness_of_a_lens(name):
    kernels = psf.gaussian(1.2), psf.disc(4), hook()
    views = (tensor(recorded(blurred(photo(name, 256), kernel), 0.01)) for kernel in kernels)
    assert [log_odds_of_blur(view) > 0 for view in views] == [False, True, True]


@pytest.mark.parametrize("shape", [(24, 30), (64, 64), (203, 77)])
def test_the_first_patch_holds_the_strongest_edges(shape):
    image = torch.zeros(1, 1, *shape)
    image[..., -20:-12, -20:-12] = 1
    found = patches(image, 3)
    assert found.shape == (1, 3, 64, 64)
    assert found[0, 0].sum() >= 64
