import numpy as np
import pytest
import torch
from helpers import compressed, matrix, photo, psnr, tensor
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import fft, ndimage

from unmar import InputError
from unmar.operators import Chain, Convolution, Downsample, Jpeg, Mask, Resize, noise, psf
from unmar.operators.jpeg import block_dct, block_idct

SHAPES = st.tuples(st.integers(1, 30), st.integers(1, 30))


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos"])
@given(shape=SHAPES, new_shape=SHAPES)
def test_resize_matches_pillow_with_a_true_adjoint(name, shape, new_shape):
    rng = np.random.default_rng(0)
    x, y, resize = rng.random(shape), rng.random(new_shape), Resize(shape, new_shape, name)
    expected = Image.fromarray(x.astype("f4")).resize(
        new_shape[::-1], Image.Resampling[name.upper()]
    )
    np.testing.assert_allclose(resize(x), np.asarray(expected), atol=1e-5)
    assert np.vdot(resize(x), y) == pytest.approx(np.vdot(x, resize.adjoint(y)))


def test_chain_applies_in_order_and_transposes():
    rng = np.random.default_rng(0)
    blur = Convolution(rng.random((4, 3)), (8, 10), "unknown")
    parts = blur, Downsample(2, (8, 10)), Mask(rng.random((4, 5)) > 0.3)
    chain = Chain(*parts)
    dense = np.linalg.multi_dot([matrix(part, part.input_shape) for part in reversed(parts)])
    np.testing.assert_allclose(matrix(chain, chain.input_shape), dense, atol=1e-12)
    np.testing.assert_allclose(matrix(chain.adjoint, (4, 5)), dense.T, atol=1e-12)


def test_chain_checks_shapes_and_linearity():
    with pytest.raises(InputError, match="Mask takes"):
        Chain(Downsample(2, (8, 8)), Mask(np.ones((8, 8))))
    with pytest.raises(TypeError, match="Jpeg is not linear"):
        Chain(Downsample(2, (16, 16)), Jpeg(50, (8, 8))).adjoint(np.zeros((3, 8, 8)))


@given(shape=SHAPES, share=st.floats(0, 0.99))
def test_mask_guess_keeps_known_pixels_and_a_flat_image_flat(shape, share):
    known = np.random.default_rng(0).random(shape) > share
    known[0, 0] = True
    guess = Mask(known).guess(torch.full((2, *shape), 0.4).where(torch.tensor(known), 9))
    np.testing.assert_allclose(guess, 0.4, atol=1e-5)


def test_block_dct_matches_scipy():
    plane = np.random.default_rng(0).random((16, 24))
    found = block_dct(torch.tensor(plane))
    np.testing.assert_allclose(found[1, 2], fft.dctn(plane[8:, 16:], norm="ortho"), atol=1e-12)
    np.testing.assert_allclose(block_idct(found), plane, atol=1e-12)


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
@pytest.mark.parametrize("quality", [5, 30, 75])
@pytest.mark.parametrize("offset", [(0, 0), (3, 13)])
def test_jpeg_matches_libjpeg(subsampling, quality, offset):
    pixels = photo()[:123, :150]
    pixels, subsampling = (
        (pixels[..., 1], "4:4:4") if subsampling == "grey" else (pixels, subsampling)
    )
    padded = np.pad(pixels, [(offset[0], 0), (offset[1], 0), (0, 0)][: pixels.ndim], "edge")
    expected = tensor(compressed(padded, quality=quality, subsampling=subsampling))
    found = Jpeg(quality, pixels.shape[:2], subsampling, offset)(tensor(pixels))
    difference = (found - expected[..., offset[0] :, offset[1] :]).abs()
    # libjpeg's integer DCT rounds a few coefficients that lie near a boundary the other way.
    assert (difference <= 1.01 / 255).float().mean() > 0.96
    assert psnr(difference, 0, peak=1) > 44


@pytest.mark.parametrize(
    "kernel",
    [psf.gaussian(2.3), psf.moffat(1.5), psf.disc(4.2), psf.line(11.5, 33), psf.shake(40, 0.8, 3)],
)
def test_psfs_are_centred_and_keep_brightness(kernel):
    assert kernel.min() >= 0
    assert kernel.sum() == pytest.approx(1)
    np.testing.assert_allclose(
        ndimage.center_of_mass(kernel), np.array(kernel.shape) // 2, atol=1e-6
    )


def test_psfs_have_their_stated_size():
    assert psf.spread(psf.gaussian(2.3)) == pytest.approx((2.3, 2.3), rel=0.01)
    assert psf.spread(psf.disc(8)) == pytest.approx((4, 4), rel=0.01)
    assert psf.spread(psf.line(24, 60))[0] == pytest.approx(24 / 12**0.5, rel=0.01)
    assert psf.moffat(2, 3)[10, 12] / psf.moffat(2, 3)[10, 10] == pytest.approx(1 / 8)
    rising = psf.line(10, 45)
    assert rising[3, -4] > 0 == rising[3, 3]


def test_shake_is_seeded_and_bends_with_intensity():
    assert np.array_equal(psf.shake(seed=1), psf.shake(seed=1))
    calm, wild = ([psf.spread(psf.shake(64, i, seed))[1] for seed in range(9)] for i in (0, 1))
    assert max(calm) < 0.5 < 2 < np.median(wild)


@given(shape=SHAPES)
def test_trimming_keeps_the_blur(shape):
    rng = np.random.default_rng(0)
    kernel, x = np.pad(rng.random(shape), [(3, 2), (0, 4)]), rng.random((9, 9))
    np.testing.assert_allclose(
        Convolution(psf.trimmed(kernel), (9, 9))(x), Convolution(kernel, (9, 9))(x), atol=1e-10
    )


def test_noise_has_the_stated_variance():
    flat, ramp = np.full(200_000, 0.4), np.linspace(0, 1, 200_000)
    assert noise.gaussian(flat, 0.1).std() == pytest.approx(0.1, rel=0.01)
    counted = noise.poisson(flat, 50)
    assert (counted.mean(), counted.var()) == pytest.approx((0.4, 0.4 / 50), rel=0.02)
    assert (noise.quantised(ramp, 4) - ramp).std() == pytest.approx(1 / 15 / 12**0.5, rel=0.01)
