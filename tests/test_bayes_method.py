"""The methods with nothing learned: uncertain kernels, other kinds of blur, missing pixels."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import convolve, photo, psnr, recorded, tensor
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import unmar
from unmar.damage import Blur, Damage, Noise
from unmar.diagnosis import Diagnosis, KnownDamage
from unmar.methods import bayes
from unmar.methods.base import Job
from unmar.operators import Chain, Identity, psf

CLEAN, KERNEL = photo("camera", 96)[10:62, 24:76] / 255, psf.line(7, 30, 9)
BLURRED = convolve(CLEAN, KERNEL, "unknown") + np.random.default_rng(0).normal(0, 0.004, (44, 44))
TRUTH = CLEAN[4:-4, 4:-4]


def restored(blur):
    diagnosis = Diagnosis(Damage([blur]), Noise(0.004), {})
    result = bayes.restore(Job(tensor(255 * BLURRED), diagnosis, KnownDamage(), None, True))
    lower, upper = (result.uncertainty[name][0, 0].numpy() for name in ("lower", "upper"))
    return result, np.mean((lower < TRUTH) & (upper > TRUTH))


def test_intervals_allow_for_the_error_of_an_estimated_kernel():
    wrong = psf.line(8, 42, 11)
    trusted, narrow = restored(Blur(wrong))
    doubted, wide = restored(Blur(wrong, estimated=True))
    assert wide > max(narrow + 0.1, 0.85)
    assert "kernel_share" not in trusted.details
    assert 0.05 < doubted.details["kernel_share"] < 0.9


def test_any_linear_blur_will_do():
    @dataclass(frozen=True)
    class Other(Blur):
        kernels = KERNEL[None, None]

        def operator(self, shape):
            return Chain(Identity(shape), super().operator(shape))

    result, covered = restored(Other(KERNEL, estimated=True))
    assert psnr(result.image[0, 0], TRUTH, 1) > psnr(BLURRED, TRUTH, 1) + 4
    assert covered > 0.9


def test_tikhonov_does_not_take_missing_pixels_for_noiseless_data():
    y = recorded(255 * convolve(photo("camera", 64) / 255, KERNEL), 0.01)
    lost = np.random.default_rng(0).random(y.shape) < 0.2
    result = unmar.restore(y * ~lost, psf=KERNEL, mask=lost, method="tikhonov")
    assert psnr(result.image, photo("camera", 64)) > psnr(y, photo("camera", 64)) + 1


@given(st.tuples(*[st.integers(1, 6)] * 2), st.tuples(*[st.integers(0, 3)] * 2))
def test_padding_and_warping_a_kernel_do_not_shift_the_image(shape, more):
    kernel = psf.normalised(np.random.default_rng(0).random(shape))
    larger = psf.padded(kernel, np.add(shape, more))
    np.testing.assert_allclose(convolve(CLEAN, larger), convolve(CLEAN, kernel), atol=1e-12)
    other = psf.warped(kernel, 0.7)
    assert other.sum() == pytest.approx(1)
    centroids = (
        ndimage.center_of_mass(other),
        ndimage.center_of_mass(psf.padded(kernel, other.shape)),
    )
    np.testing.assert_allclose(*centroids, atol=1e-9)
