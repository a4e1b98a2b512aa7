"""What real cameras do, and how far the default method says that it can be trusted."""

import imagecodecs
import numpy as np
import pytest
import torch
from helpers import blurred, compressed, hook, photo, psnr, recorded, resized, tensor
from PIL import Image, ImageDraw
from scipy import ndimage, signal
from skimage import data

import unmar
from unmar.blind.kernel import likeliest
from unmar.blind.streaks import find_streaks
from unmar.operators import psf
from unmar.priors import BuiltinPrior

CLEAN = photo(side=256)
RNG = np.random.default_rng


def in_light(scene, boost=0):
    light = (scene / 255) ** 2.2
    return recorded(
        255 * blurred(light + boost * (light > 0.95), hook()).clip(0, 1) ** (1 / 2.2), 0.004
    )


def test_blur_in_linear_light_is_told_from_blur_of_stored_values():
    camera = unmar.restore(y := in_light(CLEAN))
    editor = unmar.identify(recorded(blurred(CLEAN, hook()), 0.004))
    assert [found.parameters["blur"]["gamma"] for found in (camera, editor)] == [2.2, 1]
    assert psnr(camera.image, CLEAN) > psnr(unmar.restore(y, psf=hook()).image, CLEAN) + 1


def test_a_clipped_highlight_does_not_ring():
    found, scene = unmar.restore(in_light(CLEAN)), photo("coffee", 256) // 2
    scene[120:128, 120:128] = 255
    y, around = in_light(scene, boost=20), np.zeros((256, 256), bool)
    around[80:170, 80:170], around[105:145, 105:145] = True, False
    robust, naive = (unmar.restore(y, **o).image for o in ({"operator": found}, {"psf": found.psf}))
    assert psnr(robust[around], scene[around]) > psnr(naive[around], scene[around]) + 3
    assert psnr(robust[around], scene[around]) > psnr(y[around], scene[around])


def at_night(seed):
    """A dim scene with lamps far brighter than white, as it was and as a shaken camera saw it."""
    rng, lamps = RNG(seed), np.zeros((256, 256, 3))
    lamps[tuple(rng.integers(25, 230, (2, 14)))] = rng.uniform(10, 120, (14, 1))
    light = 0.15 * (photo("coffee", 256) / 255) ** 2.2
    light = light + ndimage.gaussian_filter(lamps, (0.7, 0.7, 0))
    sharp, shaken = (255 * x.clip(0, 1) ** (1 / 2.2) for x in (light, blurred(light, hook())))
    return recorded(sharp), recorded(shaken, 0.004)


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_lamps_show_that_the_blur_acted_on_light(seed):
    sharp, y = at_night(seed)
    result = unmar.restore(y)
    assert result.parameters["blur"]["gamma"] == 2.2
    assert psnr(result.image, sharp) > psnr(y, sharp) + 4


def test_bent_lights_in_a_sharp_night_scene_are_not_taken_for_trails():
    sharp, shaken = at_night(0)
    with_signs = np.where(shaken.min(2, keepdims=True) > 200, shaken, sharp)
    assert "blur" not in unmar.identify(with_signs).damage


def test_trails_in_linear_data_are_not_taken_for_a_cameras():
    rng, stars = RNG(0), np.zeros((200, 200))
    stars[tuple(rng.integers(15, 185, (2, 60)))] = rng.uniform(0.1, 1, 60) ** 2
    y = blurred(ndimage.gaussian_filter(stars, 0.8), hook())
    y = 0.05 + 0.9 * y / y.max() + 0.003 * rng.standard_normal(y.shape)
    assert unmar.restore(y, damage="blur").parameters["blur"]["gamma"] == 1


def test_a_good_kernel_gathers_clipped_trails_into_points():
    sharp, y = at_night(0)
    result = unmar.restore(y, operator=unmar.restore(in_light(CLEAN)))
    assert psnr(result.image, sharp) > psnr(y, sharp) + 6


def test_a_kernel_is_read_off_the_trail_of_a_lamp():
    y, trail = tensor(at_night(0)[1]), ndimage.gaussian_filter(hook(), 0.7)
    found = likeliest([psf.line(15, 90, 21), find_streaks(y, 61)[0].light], y, 0.004).psf
    assert signal.correlate(found, trail).max() > 0.75 * np.linalg.norm(found) * np.linalg.norm(
        trail
    )
    assert not find_streaks(torch.zeros(1, 3, 64, 64), 61)


@pytest.mark.parametrize("seed", [2, 3, 4, 5])
def test_shaken_text_is_restored(seed):
    canvas, words = Image.new("L", (300, 256), 225), "Pack my box with five dozen jugs of ink"
    for row in range(8):
        ImageDraw.Draw(canvas).text((8, 4 + 31 * row), words[2 * row :], 30, font_size=24)
    page = np.asarray(canvas)
    y = recorded(blurred(page, psf.shake(21, 0.6, seed)), 0.005)
    assert psnr(unmar.restore(y).image, page) > psnr(y, page) + 4


def grain(shape):
    noise = ndimage.gaussian_filter(RNG(0).standard_normal(shape), (0.7, 0.7, 0))
    return 12 * noise / noise.std()


@pytest.mark.parametrize(
    "noisy",
    [lambda x: RNG(0).poisson(x / 5) * 5.0, lambda x: x + grain(x.shape)],
    ids=["photons", "grain"],
)
def test_camera_noise_is_removed_better_than_as_white_noise(noisy):
    clean = data.astronaut()[:300, 100:400]
    y = recorded(noisy(clean))
    as_white = BuiltinPrior().denoise(tensor(y), np.std(y - clean.astype(float)) / 255)
    as_white = recorded(255 * as_white[0].permute(1, 2, 0).numpy())
    assert psnr(unmar.restore(y).image, clean) > psnr(as_white, clean) + 0.2


@pytest.mark.parametrize(
    ("small", "resample"),
    [
        (170, Image.BILINEAR),
        (128, Image.LANCZOS),
        (75, Image.LANCZOS),
        (64, Image.NEAREST),
        (45, Image.BICUBIC),
    ],
)
def test_enlargements_by_any_factor_and_filter(small, resample):
    y = resized(resized(CLEAN, small), 256, resample)
    result = unmar.restore(y)
    assert result.parameters["lowres"]["factor"] == pytest.approx(256 / small, rel=0.01)
    assert psnr(result.image, CLEAN) > psnr(y, CLEAN) + 0.4


def test_noise_that_was_enlarged_is_not_sharpened():
    y = resized(recorded(resized(CLEAN, 85), 0.05), 256)
    assert psnr(unmar.restore(y).image, CLEAN) > psnr(y, CLEAN) + 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: recorded(blurred(x, hook()), 0.01),
        lambda x: compressed(x, quality=15),
        lambda x: recorded(resized(x, 48), 0.01),
        lambda x: x * (RNG(0).random((192, 192, 1)) > 0.5),
        lambda x: recorded(x, 0.05),
    ],
    ids=["blur", "jpeg", "lowres", "missing", "noise"],
)
def test_intervals_cover_and_are_wide_where_the_error_is(damage):
    covered = []
    for name in "astronaut", "coffee", "chelsea":
        y, truth = damage(photo(name)), photo(name) / 255
        result = unmar.restore(y, scale=192 // len(y), uncertainty=True)
        covered.append(np.mean((result.lower <= truth + 1e-6) & (truth <= result.upper + 1e-6)))
        error, wide = np.abs(result.image / 255 - truth), result.std > np.median(result.std)
        assert error[wide].mean() > 1.25 * error[~wide].mean()
    assert 0.9 < np.mean(covered) < 0.99


def test_asking_for_more_does_not_change_the_image():
    for y in photo(side=96), compressed(photo(side=96), quality=15):
        asked = unmar.restore(y, uncertainty=True, draws=1)
        np.testing.assert_array_equal(asked.image, unmar.restore(y).image)


def test_draws_differ_are_sharper_and_agree_with_the_data():
    y = resized(CLEAN, 64)
    result = unmar.restore(y, scale=4, draws=2)

    def detail(x):
        return ndimage.laplace(x.mean(2)).std()

    assert 30 < psnr(*result.draws) < 45
    for draw in result.draws:
        assert detail(draw) > 1.05 * detail(result.image)
        assert psnr(resized(draw, 64), y) > 40


def test_the_residual_of_a_right_model_is_the_noise():
    result = unmar.restore(recorded(blurred(CLEAN // 2 + 60, hook()), 0.02), psf=hook())
    assert result.residual()[16:-16, 16:-16].std() == pytest.approx(0.02, rel=0.08)


def test_a_result_shows_itself_in_a_notebook():
    result = unmar.restore(photo(side=40), scale=2)
    np.testing.assert_array_equal(
        imagecodecs.png_decode(result._repr_png_())[:, -80:], result.image
    )


def test_noise_leaves_no_streaks_at_the_edges():
    flat = np.full((131, 131, 3), 128)
    error = (unmar.restore(recorded(flat, 0.2)).image - flat) ** 2
    first, last = (error[edge].mean() + error[:, edge].mean() for edge in (np.s_[:3], np.s_[-3:]))
    assert last < 2 * first


def test_heavy_noise_is_removed_along_with_a_hole():
    clean, hole = photo(side=96), np.zeros((96, 96), bool)
    hole[40:46, 40:46] = True
    y = recorded(clean, 0.08)
    assert psnr(unmar.restore(y, mask=hole).image[~hole], clean[~hole]) > psnr(y, clean) + 4


def test_long_shake_is_found_in_an_image_larger_than_one_region():
    clean, kernel = photo("coffee", 760)[..., 1], psf.shake(61, 0.6, 2)
    y = recorded(blurred(clean, kernel), 0.005)
    assert psnr(unmar.restore(y).image, clean) > psnr(y, clean) + 3
