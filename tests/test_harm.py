"""Default settings must not make a picture worse, and must say what they did."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import blurred, compressed, hook, photo, psnr, recorded, resized, tensor
from PIL import Image
from scipy import ndimage
from skimage import data

import unmar
from unmar.damage import Blur, Damage
from unmar.diagnosis import KnownDamage, diagnose
from unmar.methods.base import Job
from unmar.methods.fast.mean import solve
from unmar.operators import psf
from unmar.priors import load_prior

CLEAN = photo(side=256)
NAMES = "astronaut", "coffee", "chelsea", "camera"


def grainy(image, std, seed=0):
    """Noise that is smooth in brightness and blotchy in colour."""
    rng = np.random.default_rng(seed)
    fine = ndimage.gaussian_filter(rng.standard_normal((*image.shape[:2], 1)), (0.8, 0.8, 0))
    coarse = ndimage.gaussian_filter(rng.standard_normal(image.shape), (2.5, 2.5, 0))
    return recorded(image + 255 * std * (0.85 * fine / fine.std() + 0.53 * coarse / coarse.std()))


@pytest.mark.parametrize(
    "after", [lambda y: y, lambda y: compressed(y, quality=80)], ids=["png", "jpeg"]
)
@pytest.mark.parametrize("std", [0.02, 0.06])
def test_grain_is_measured_removed_and_named(std, after):
    result = unmar.restore(y := after(grainy(CLEAN, std)))
    assert result.noise == pytest.approx(std, rel=0.35)
    assert psnr(result.image, CLEAN) > psnr(y, CLEAN) + 1.5
    assert "was removed" in str(result)


def test_grain_is_measured_and_removed_under_blur():
    result = unmar.restore(
        y := grainy(255 * blurred((CLEAN / 255) ** 2.2, hook()).clip(0) ** (1 / 2.2), 0.02)
    )
    assert (result.damage, result.noise) == (["blur"], pytest.approx(0.02, rel=0.35))
    assert psnr(result.image, CLEAN) > psnr(y, CLEAN) + 2.5


@pytest.mark.parametrize("kernel", [psf.disc(4), hook()[:-1]], ids=["disc", "even hook"])
def test_a_given_kernel_acts_on_light_in_a_cameras_picture(kernel):
    y = grainy(255 * blurred((CLEAN / 255) ** 2.2, kernel).clip(0) ** (1 / 2.2), 0.012)
    camera, stated = unmar.restore(y, psf=kernel), unmar.restore(y, psf=kernel, noise=0.02)
    edited = unmar.restore(compressed(recorded(blurred(CLEAN, kernel)), quality=80), psf=kernel)
    assert [each.parameters["blur"]["gamma"] for each in (camera, stated, edited)] == [2.2, 1, 1]
    assert psnr(camera.image, CLEAN) > psnr(stated.image, CLEAN) + 2
    np.testing.assert_array_equal(unmar.restore(y, operator=camera).image, camera.image)


@pytest.mark.parametrize("name", NAMES)
def test_a_sharp_picture_that_is_said_to_be_blurred_is_not_smeared(name):
    result = unmar.restore(clean := photo(name, 192), damage="blur")
    assert psnr(result.image, clean) > 35
    assert "as you stated" in str(result)
    assert "% sure" not in str(result)


@pytest.mark.parametrize("name", NAMES)
def test_restoring_twice_loses_nothing(name):
    clean = photo(name, 192)
    once = unmar.restore(compressed(clean, quality=25)).image
    assert psnr(unmar.restore(once).image, clean) > psnr(once, clean) - 0.15


@pytest.mark.parametrize("name", ["grass", "gravel", "brick", "cell", "moon", "colorwheel"])
def test_what_is_rough_or_soft_by_nature_is_left_so(name):
    clean = getattr(data, name)()[:384, :384]
    assert psnr(unmar.restore(clean).image, clean) > 40


def test_a_redaction_bar_is_not_painted_over():
    barred = photo("chelsea", 256).copy()
    barred[90:112, 50:210] = 0
    np.testing.assert_array_equal(unmar.restore(barred).image, barred)


@pytest.mark.parametrize("pitch", [4, 6.3])
def test_a_halftone_is_not_taken_for_an_enlargement(pitch):
    rows, columns = 2 * np.pi * np.mgrid[:768, :768] / (3 * pitch)
    ink = photo("camera", 768) / 255 > 0.5 + (np.cos(rows) + np.cos(columns)) / 4
    scan = resized(recorded(ndimage.gaussian_filter(30 + 200.0 * ink, 2)), 256, Image.BOX)
    np.testing.assert_array_equal(unmar.restore(scan).image, scan)


def test_an_aliased_image_is_enlarged_about_as_well_as_by_bicubic():
    gains = []
    for clean in (photo(name, 256) for name in NAMES):
        small = np.ascontiguousarray(clean[1::4, 1::4])
        gains.append(
            psnr(unmar.restore(small, scale=4).image, clean) - psnr(resized(small, 256), clean)
        )
    assert np.mean(gains) > -0.3


@pytest.mark.parametrize("options", [{"scale": 2}, {}])
def test_colour_under_transparency_changes_nothing_that_shows(options):
    shown = np.hypot(*np.mgrid[-1:1:192j, -1:1:192j]) < 0.9
    y = photo() if options else recorded(blurred(photo(), hook()), 0.01)
    black, green = (
        unmar.restore(
            np.dstack([np.where(shown[..., None], y, fill), 255 * shown]).astype("u1"), **options
        )
        for fill in (0, (0, 255, 0))
    )
    visible = black.image[..., 3] > 0
    np.testing.assert_array_equal(black.image[visible], green.image[visible])
    assert black.damage == ["lowres" if options else "blur"]


def test_a_wrong_kernel_is_applied_only_in_part():
    y = recorded(blurred(CLEAN, hook()), 0.002)
    wrong = Blur(psf.line(25, 70), estimated=True, log_error_ratio=0.6)
    unsure, sure, trusted = (
        unmar.restore(y, operator=KnownDamage(frozenset({"blur"}), Damage([blur])))
        for blur in (replace(wrong, log_odds=2.0), wrong, replace(wrong, estimated=False))
    )
    assert unsure.details["strength"] < 0.6 < unmar.restore(y).details["strength"]
    assert "none of it was undone" in unsure.caution
    assert psnr(unsure.image, CLEAN) > psnr(y, CLEAN) - 1
    assert psnr(sure.image, CLEAN) > psnr(trusted.image, CLEAN) + 2


def test_blur_at_nearly_even_odds_is_not_undone():
    y, known = tensor(recorded(blurred(CLEAN, hook()), 0.005)), KnownDamage()
    job = Job(y, diagnose(y, known), known, load_prior())
    blur = job.diagnosis.stages.find(Blur)
    even, likely = (
        solve(job.with_stages(Damage([replace(blur, log_odds=odds)]))) for odds in (0.3, 1.5)
    )
    assert even.strength == 0
    assert likely.strength > 0.5


def test_a_kernel_that_fits_only_half_the_frame_does_little_harm_in_the_other():
    found, y = unmar.restore(recorded(blurred(CLEAN, hook()), 0.005)), blurred(CLEAN, hook())
    y[:, 128:] = blurred(CLEAN, hook().T[::-1])[:, 128:]
    y, right = recorded(y, 0.005), np.s_[:, 140:]
    careful, blind = (
        unmar.restore(y, **o).image for o in ({"operator": found}, {"psf": found.psf})
    )
    assert psnr(careful[right], CLEAN[right]) > psnr(blind[right], CLEAN[right]) + 2
    assert psnr(careful[:, :116], CLEAN[:, :116]) > psnr(y[:, :116], CLEAN[:, :116]) + 2


def test_the_stated_probability_of_blur_is_one():
    """Over easy and hard cases, it must beat a constant by far and be as sure as it is right."""
    rng, chances, truths = np.random.default_rng(0), [], []
    for index in range(32):
        image, is_blurred = photo(NAMES[index // 2 % 3], 160), index % 2
        kernel = (
            psf.shake(int(rng.integers(11, 25)), 0.6, rng)
            if index % 4 == 1
            else psf.disc(rng.uniform(2, 4))
        )
        y = grainy(blurred(image, kernel) if is_blurred else image, rng.uniform(0.003, 0.05), index)
        found = unmar.identify(compressed(y, quality=int(rng.integers(60, 95))))
        chances.append(sum(c.probability for c in found.candidates if "blur" in c.damage))
        truths.append(is_blurred)
    chances = np.array(chances)
    assert np.mean((chances - truths) ** 2) < 0.12
    assert np.mean(np.maximum(chances, 1 - chances)) == pytest.approx(
        np.mean((chances > 0.5) == truths), abs=0.1
    )
    assert len(np.unique(chances.round(3))) > 16


def test_nothing_found_says_what_was_checked_and_what_to_try():
    words = str(unmar.restore(photo("coffee")))
    for part in "no damage found", "unchanged", "Checked for blur, JPEG", "state the damage":
        assert part in words


def test_a_scale_that_is_not_whole():
    clean = photo(side=144)
    result = unmar.restore(small := resized(clean, 96), scale=1.5, uncertainty=True)
    assert psnr(result.image, clean) > psnr(resized(small, 144), clean) + 0.5
    assert (result.lower <= result.upper).all()
    assert (result.residual().shape, result.parameters["lowres"]) == ((96, 96, 3), {"scale": 1.5})


def test_the_callers_torch_settings_change_nothing():
    y = recorded(blurred(photo(side=96), psf.line(9)), 0.02)
    expected = unmar.restore(y).image
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            found = unmar.restore(y).image
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(found, expected)


def test_a_part_that_the_kernel_does_not_fit_keeps_the_input():
    clean = photo("astronaut", 384)
    y = blurred(clean, hook())
    y[:, 230:] = blurred(clean, psf.line(25, 70))[:, 230:]
    y, blur = recorded(y, 0.002), Blur(psf.line(25, 70), estimated=True, log_error_ratio=0.3)
    result = unmar.restore(y, operator=KnownDamage(frozenset({"blur"}), Damage([blur]))).image
    wrong, right = np.s_[:, :170], np.s_[:, 290:]
    assert psnr(result[wrong], clean[wrong]) > psnr(y[wrong], clean[wrong]) - 1
    assert psnr(result[right], clean[right]) > psnr(y[right], clean[right]) + 3
