"""Blur that varies over the frame, and blur that is very long."""

import numpy as np
import pytest
import torch
from helpers import PAD_MODES, blurred, convolve, hook, matrix, photo, psnr, recorded, tensor
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal

import unmar
from unmar import InputError
from unmar.bayes import GMRF, GaussianNoise, Problem
from unmar.blind.field import tilted_field
from unmar.blind.sweep import Sweep
from unmar.damage import Blur, VaryingBlur
from unmar.files.operator import load_operator
from unmar.operators import KernelField, psf
from unmar.solvers.proximal import local_wiener, proximal


def by_definition(kernels, x, boundary):
    """Every kernel on the whole image, and then bilinear weights at the pixels' middles."""
    blurs = np.array([[convolve(x, kernel, boundary) for kernel in row] for row in kernels])
    down, across = (
        np.maximum(1 - np.abs((np.arange(n) + 0.5) / -(-n // (k - 1)) - np.arange(k)[:, None]), 0)
        for k, n in zip(blurs.shape[:2], blurs.shape[2:], strict=True)
    )
    return np.einsum("ri,cj,rcij->ij", down, across, blurs)


@given(
    sizes=st.tuples(*[st.integers(2, 4)] * 2, *[st.integers(1, 5)] * 2),
    shape=st.tuples(*[st.integers(5, 12)] * 2),
    boundary=st.sampled_from([*PAD_MODES, "unknown"]),
)
def test_a_field_and_its_adjoint_are_what_scipy_gives(sizes, shape, boundary):
    rng = np.random.default_rng(sum(sizes))
    field = KernelField(kernels := rng.normal(size=sizes), shape, boundary)
    x, y = rng.normal(size=(2, *field.input_shape)), rng.normal(size=(2, *shape))
    np.testing.assert_allclose(field(x)[1], by_definition(kernels, x[1], boundary), atol=1e-10)
    assert np.vdot(field(x), y) == pytest.approx(np.vdot(x, field.adjoint(y)))


@pytest.mark.parametrize("shape", [(3, 3), (1, 2, 3, 3), (2, 2, 2, 3, 3)])
def test_what_is_no_field_is_refused(shape):
    with pytest.raises(InputError, match="a field takes"):
        KernelField(np.ones(shape), (8, 8))


def test_a_posterior_under_a_field_has_the_dense_mean():
    rng = np.random.default_rng(0)
    kernels = rng.random((2, 3, 3, 3))
    field, y = KernelField(kernels, (7, 8), "zero"), rng.normal(size=(7, 8))
    a = matrix(lambda x: by_definition(kernels, x, "zero"), (7, 8))
    steps = matrix(lambda x: np.r_[np.diff(x, axis=0).ravel(), np.diff(x).ravel()], (7, 8))
    expected = np.linalg.solve(4 * a.T @ a + 3 * steps.T @ steps, 4 * a.T @ y.ravel())
    found = Problem(field, y, GMRF(3), GaussianNoise(4)).map()
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-3)


def turned(pixels, degrees, drift):
    """The mean light over an exposure in which the camera rolls and drifts."""
    views = [
        ndimage.shift(
            ndimage.rotate(
                (pixels / 255) ** 2.2, degrees * t, reshape=False, order=1, mode="mirror"
            ),
            (*np.multiply(drift, t), 0),
            order=1,
            mode="mirror",
        )
        for t in np.linspace(-0.5, 0.5, 15)
    ]
    return recorded(255 * np.mean(views, 0) ** (1 / 2.2), 0.004)


def swept(frame):
    sweep = Sweep.steady(torch.tensor([3.0, -5, 8]), arm=150)
    return VaryingBlur.of(sweep.field(frame), frame, Blur.none())


def test_a_sweeps_field_blurs_as_turning_the_picture_does():
    clean, blur = photo(side=224), swept((224, 224))
    found = VaryingBlur(**vars(blur) | {"gamma": 2.2, "boundary": "mirror"})(tensor(clean))
    right, wrong = (tensor(turned(clean, sign * np.degrees(8 / 150), (3, -5))) for sign in (-1, 1))
    assert psnr(found, right, 1) > max(35, psnr(found, wrong, 1) + 10)


@given(top=st.integers(0, 60), left=st.integers(0, 90))
def test_a_cropped_field_blurs_its_part_as_the_whole_does(top, left):
    blur, x = swept((160, 190)), tensor(photo(side=220))
    rows, columns = blur.margin
    whole = blur(x[..., : 160 + rows, : 190 + columns])[..., top : top + 100, left : left + 100]
    part = blur.cropped((slice(top, top + 100), slice(left, left + 100)))
    less = (rows - part.margin[0]) // 2
    scene = x[..., top + less : top + 100 + rows - less, left + less : left + 100 + columns - less]
    assert psnr(part(scene), whole, 1) > 44


def test_local_wiener_filters_nearly_solve_the_data_step():
    blur, truth = swept((96, 96)), tensor(photo(side=120)).double()
    truth = truth[..., : 96 + blur.margin[0], : 96 + blur.margin[1]]
    field = blur.operator(truth.shape[-2:])
    y = field(truth)
    exact = proximal(field, y, start := field.guess(y), 0.01, 1e-4, 200)
    found = local_wiener(field, y, start, 0.01)
    before, after, least = (
        (y - field(x)).square().sum() + 0.01 * (x - start).square().sum()
        for x in (start, found, exact)
    )
    assert least <= after < least + 0.1 * (before - least)


@pytest.fixture(scope="module")
def rolled():
    clean = photo(side=352)
    y = turned(clean, 2.6, (4, -6))[16:-16, 16:-16]
    return clean[16:-16, 16:-16], y, unmar.restore(y, uncertainty=True)


def test_roll_is_found_and_undone_better_than_by_one_kernel(rolled):
    clean, y, result = rolled
    assert "varies from" in result.verdict
    assert result.kernels.shape[2:] == result.psf.shape
    assert psnr(result.image, clean) > psnr(y, clean) + 3
    assert psnr(result.image, clean) > psnr(unmar.restore(y, psf=result.psf).image, clean) + 3
    assert 0.9 < np.mean((result.lower <= clean / 255) & (clean / 255 <= result.upper)) < 0.99


def test_a_field_is_stored_whole_and_reused(rolled, tmp_path):
    _, y, result = rolled
    result.save_operator(tmp_path / "a.npz")
    (stored,), (found,) = load_operator(tmp_path / "a.npz").stages, result.diagnosis.stages
    np.testing.assert_equal(vars(stored), vars(found))
    other = photo("coffee", 352)
    y, other = turned(other, 2.6, (4, -6))[16:-16, 16:-16], other[16:-16, 16:-16]
    again = unmar.restore(y, operator=tmp_path / "a.npz")
    assert psnr(again.image, other) > psnr(y, other) + 2
    with pytest.raises(InputError, match="320 x 320"):
        unmar.restore(y[:200], operator=tmp_path / "a.npz")


def test_one_kernel_is_kept_where_it_explains_the_picture():
    assert unmar.identify(recorded(blurred(photo(side=320), hook()), 0.005)).kernels is None


def test_a_kernel_that_tilts_across_the_frame_is_followed():
    kernels = np.array([[psf.line(13, angle, 15) for angle in (25, 55)]] * 2)
    y = tensor(recorded(by_definition(kernels, photo("camera", 512), "reflexive"), 0.003))
    with torch.no_grad():
        field = tilted_field(y, 0.003, kernels.mean((0, 1))).numpy()

    def likeness(found, true):
        return signal.correlate(found, true).max()

    assert likeness(field[1, 0], kernels[0, 0]) > 1.1 * likeness(field[1, 0], kernels[0, 1])
    assert likeness(field[1, 2], kernels[0, 1]) > 1.1 * likeness(field[1, 2], kernels[0, 0])


def test_shake_of_over_a_hundred_pixels_is_found_and_undone():
    arc = 130 * np.exp(1j * np.linspace(0.2, 1.4, 900))
    kernel = ndimage.gaussian_filter(psf.exposed(arc - arc.mean(), 161), 0.8)
    clean = photo("camera", 900)
    y = recorded(blurred(clean, kernel), 0.004)
    result = unmar.restore(y, uncertainty=True)
    assert result.parameters["blur"]["length"] == pytest.approx(150, rel=0.15)
    assert psnr(result.image, clean) > psnr(y, clean) + 3
    assert np.mean((result.lower <= clean / 255) & (clean / 255 <= result.upper)) > 0.9
