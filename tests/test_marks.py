"""Dust, hairs and cracks are found and filled, and nothing that belongs to the picture is."""

import numpy as np
import pytest
import torch
from helpers import blurred, compressed, hook, photo, psnr, recorded, resized, tensor
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import data

import unmar
from training.simulator import Dice, lookalikes
from training.simulator.prints import scan
from unmar.diagnosis import marks
from unmar.diagnosis.marks import Marks


def cover(side, seed=0, width=2, specks=50):
    """Two curls and some ellipses. The simulator draws neither in this way."""
    rng, canvas = np.random.default_rng(seed), Image.new("L", (4 * side,) * 2)
    pen, t = ImageDraw.Draw(canvas), np.linspace(0, 1, 200)
    for a, b, c in rng.uniform(0, 1, (2, 3)):
        x, y = (
            0.1 + 0.7 * t + 0.08 * np.sin(9 * t + 6 * a),
            0.2 + 0.6 * b + 0.12 * np.sin(13 * t * c),
        )
        pen.line((4 * side * np.stack([x, y], 1)).ravel().tolist(), 255, 4 * width, "curve")
    for corner in rng.uniform(0, 4 * side, (specks, 2)):
        pen.ellipse(
            [*corner, *(corner + width * rng.uniform(2, 9, 2))], int(rng.integers(150, 256))
        )
    return 0.85 * ndimage.gaussian_filter(np.asarray(canvas.reduce(4)) / 255, 0.25 * width)


def marked(clean, alpha, shade=240):
    alpha = alpha if clean.ndim == 2 else alpha[..., None]
    return recorded(clean + alpha * (shade - clean.astype(float)))


CLEAN, COVER = recorded(photo("chelsea", 256), 0.004), cover(256)
DUSTY = marked(CLEAN, COVER)


@pytest.fixture(scope="module")
def result():
    return unmar.restore(DUSTY, uncertainty=True)


def test_dust_is_named_and_removed(result):
    assert result.damage == ["missing"]
    assert "dust and scratches" in result.verdict
    assert result.mask[COVER > 0.4].mean() > 0.85
    assert psnr(result.image, CLEAN) > psnr(DUSTY, CLEAN) + 6


def test_pixels_away_from_the_marks_keep_their_values(result):
    np.testing.assert_array_equal(result.image[~result.mask], DUSTY[~result.mask])
    # The mask also takes in parts of the whiskers that a hair crosses.
    assert result.mask[ndimage.maximum_filter(COVER, 7) < 0.01].mean() < 0.02


def test_the_glints_of_a_dusty_picture_are_kept():
    clean, alpha = data.coffee()[44:300, 200:456], cover(256, 2)
    found = unmar.restore(marked(clean, alpha))
    small = ndimage.white_tophat(clean.min(2), 13) > 100
    glints = small & (ndimage.maximum_filter(alpha, 9) < 0.01)
    assert found.damage == ["missing"]
    assert found.image[glints].mean() > 0.92 * clean[glints].mean()


def test_intervals_cover_the_filled_pixels(result):
    inside = (result.lower <= CLEAN / 255 + 0.002) & (result.upper >= CLEAN / 255 - 0.002)
    assert 0.9 < inside[result.mask].mean() < 0.995


@pytest.mark.parametrize(("name", "shade"), [("camera", 245), ("chelsea", 10)])
def test_doubtful_marks_are_removed_when_the_user_says_there_are_some(name, shade):
    clean = photo(name, 256)
    dusty = marked(clean, cover(256, 1), shade)
    assert psnr(unmar.restore(dusty, damage="missing").image, clean) > psnr(dusty, clean) + 2.5


def test_the_fill_has_the_grain_of_its_surroundings():
    smooth = ndimage.gaussian_filter(photo("chelsea", 256)[..., 1].astype(float), 5)
    alpha = np.minimum(1.4 * cover(256, width=4, specks=20), 1)
    found = unmar.restore(marked(recorded(smooth, 0.006), alpha), damage="missing").image
    detail = np.abs(ndimage.laplace(found.astype(float)))
    assert 0.7 < np.median(detail[alpha == 1]) / np.median(detail[alpha == 0]) < 1.6


def test_dust_under_compression_leaves_the_jpeg_to_be_found():
    saved = compressed(DUSTY, quality=60)
    found = unmar.restore(saved)
    assert found.damage == ["jpeg", "missing"]
    assert psnr(found.image, CLEAN) > psnr(saved, CLEAN) + 3


def test_a_painted_mask_adds_to_the_dust():
    painted, y = np.zeros((256, 256), bool), DUSTY.copy()
    painted[20:30, 200:210], y[20:30, 200:210] = True, (0, 200, 0)
    found = unmar.restore(y, mask=painted)
    without_dust = unmar.restore(CLEAN, mask=painted).image
    assert (
        psnr(found.image[painted], CLEAN[painted]) > psnr(without_dust[painted], CLEAN[painted]) - 3
    )
    assert psnr(found.image, CLEAN) > psnr(DUSTY, CLEAN) + 6


def test_a_stored_operator_does_not_carry_dust_to_another_picture(result):
    other = photo("coffee", 256)
    np.testing.assert_array_equal(unmar.restore(other, operator=result).image, other)


def test_wide_marks_of_a_large_scan_are_found_in_a_smaller_view(monkeypatch):
    monkeypatch.setattr(marks, "_MOST_PIXELS", 256**2)
    alpha = cover(768, width=9, specks=25)
    found = Marks(tensor(marked(recorded(photo("chelsea", 768), 0.005), alpha)))
    assert found.log_odds > 0
    assert found.mask[alpha > 0.4].mean() > 0.8
    assert found.mask[ndimage.maximum_filter(alpha, 15) < 0.01].mean() < 0.05


LOOKALIKES = {
    "whiskers and eyes": data.chelsea,
    "stars": lambda: data.hubble_deep_field()[:400, :400],
    "wires and lamps": data.rocket,
    "handwriting": data.text,
    "print": data.page,
    "grass": data.grass,
    "noise": lambda: recorded(photo("coffee", 256), 0.1),
    "shake": lambda: recorded(blurred(photo("astronaut", 256), hook()), 0.01),
    "blocks": lambda: compressed(photo("coffee", 256), quality=10),
    "aliased": lambda: data.astronaut()[::2, ::2],
    "enlarged": lambda: resized(photo("astronaut", 96), 288),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_is_not_dust(name):
    assert Marks(tensor(LOOKALIKES[name]())).log_odds < 0


def test_the_simulators_veil_is_what_the_marks_added():
    """A picture and its marked twin differ by the veil, unless grain or JPEG came afterwards."""
    scenes, errors = tensor(photo(side=96)), []
    for seed in range(80):
        image, veil, _ = scan(np.random.default_rng(seed), scenes, torch.ones(1, dtype=torch.bool))
        errors.append(float((image - veil - scenes).abs().max()) if veil.any() else 1)
    assert sorted(errors)[15] < 0.51 / 255
    assert not scan(np.random.default_rng(0), scenes, torch.zeros(1, dtype=torch.bool)).veil.any()


def test_lookalikes_change_every_scene():
    scenes = tensor(photo(side=96)).expand(16, -1, -1, -1)
    furnished = lookalikes.furnished(Dice(np.random.default_rng(0), scenes), scenes)
    assert (furnished - scenes).abs().amax((1, 2, 3)).min() > 0.05
