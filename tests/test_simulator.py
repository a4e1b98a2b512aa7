"""The simulator's labels must be true of the files that it makes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import convolve, photo, tensor
from scipy import ndimage

from training.simulator import Dice, Mix, optics, sensor, shoot
from unmar.operators import psf

SCENES = torch.cat([tensor(photo(name, 96)) for name in ("astronaut", "coffee", "chelsea")] * 8)
NOTHING = Mix(
    night=0, blur=0, dust=0, noise=0, enlarged=0, resampled=0, jpeg=0, missing=0, later_noise=0
)


def rng():
    return np.random.default_rng(0)


def test_without_damage_the_file_is_the_truth():
    shots = shoot(rng(), SCENES, NOTHING)
    assert (shots.image - shots.truth).abs().max() < 0.51 / 255
    assert not (shots.blurred | shots.enlarged).any()


def test_the_noise_is_the_files_difference_from_the_truth():
    shots = shoot(rng(), SCENES.repeat(3, 1, 1, 1), replace(NOTHING, noise=1))
    assert (shots.image - shots.truth - shots.noise).abs().max() < 0.51 / 255
    grains = sensor.grain(shots.noise)
    assert grains.min() == 0
    assert grains.max() > 0.8


def test_the_kernel_is_the_one_that_blurred():
    shots = shoot(rng(), SCENES, replace(NOTHING, blur=1, light=0, turning=0))
    errors = [
        np.abs(convolve(truth[1].numpy(), kernel[0].numpy()) - quiet[1].numpy()).max()
        for truth, kernel, quiet in zip(shots.truth, shots.kernels, shots.quiet, strict=True)
    ]
    # Some files are sharpened afterwards.
    assert np.median(errors) < 1e-4


@pytest.mark.parametrize("width", [0.7, 1.2])
def test_grain_is_the_width_of_the_gaussian(width):
    field = ndimage.gaussian_filter(rng().standard_normal((1, 1, 200, 200)), (0, 0, width, width))
    assert float(sensor.grain(torch.tensor(field))) == pytest.approx(width, rel=0.08)


def test_a_turning_camera_keeps_the_light_and_blurs_the_corners_differently():
    points = torch.zeros(1, 1, 201, 201)
    points[..., [30, 100, 170], [30, 100, 170]] = 1
    kernel = torch.tensor(psf.line(15, 30)).float()[None, None]
    seen = optics.turning(Dice(np.random.default_rng(4), points), points, kernel, (0.1, 2))[
        0, 0
    ].numpy()
    first, middle, last = (seen[at - 20 : at + 21, at - 20 : at + 21] for at in (30, 100, 170))
    assert [each.sum() for each in (first, middle, last)] == pytest.approx([1, 1, 1], abs=0.03)
    assert psf.spread(middle)[0] == pytest.approx(15 / 12**0.5, rel=0.05)
    assert np.abs(first - last).sum() > 0.2
