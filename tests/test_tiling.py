import numpy as np
import pytest
import torch
from helpers import blurred, compressed, hook, photo, psnr, recorded, resized, tensor
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import unmar
from unmar.methods import tiles
from unmar.priors import BuiltinPrior
from unmar.tiling import Tiling

CLEAN = photo(side=300)


@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 150)),
    size=st.integers(24, 64),
    stride=st.sampled_from([1, 4, 8]),
    full=st.booleans(),
    at_once=st.integers(1, 5),
)
def test_a_pointwise_function_and_its_gradient_are_unchanged(shape, size, stride, full, at_once):
    x = torch.rand(2, 1, *shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
    tiled = Tiling(size, 8, stride, full).apply(torch.sin, x, at_once)
    torch.testing.assert_close(tiled, x.sin())
    torch.testing.assert_close(torch.autograd.grad(tiled.sum(), x)[0], x.cos())


def test_the_prior_in_tiles_leaves_no_seam():
    prior, x = BuiltinPrior(), tensor(recorded(CLEAN, 0.1))[..., :250]
    pieces = Tiling(160, 64).apply(lambda tile: prior.denoise(tile, 0.1), x)
    assert (pieces - prior.denoise(x, 0.1)).abs().max() < 1.5 / 255


@pytest.mark.parametrize(
    ("damaged", "options"),
    [
        (lambda: recorded(blurred(CLEAN, hook()), 0.01), {"psf": hook()}),
        (lambda: compressed(CLEAN, quality=15)[3:, 5:], {}),
        (lambda: resized(resized(CLEAN, 111), 300), {}),
        (lambda: resized(CLEAN, 150), {"scale": 2}),
        (lambda: CLEAN * (np.random.default_rng(0).random((300, 300, 1)) > 0.4), {}),
    ],
)
def test_tiled_equals_whole(damaged, options, monkeypatch):
    whole = unmar.restore(damaged(), uncertainty=True, **options)
    monkeypatch.setattr(tiles, "TILE", 200)
    monkeypatch.setattr(tiles, "_LEAST_TILE_IN_OVERLAPS", 2)
    tiled = unmar.restore(damaged(), uncertainty=True, **options)
    assert not np.array_equal(tiled.std, whole.std)
    difference = (tiled.image.astype(float) - whole.image)[8:-8, 8:-8].clip(-6, 6)
    # A seam would show in the error of one row or column; a stray pixel does not.
    assert max(np.sqrt(np.mean(difference**2, (axis, 2))).max() for axis in (0, 1)) < 1.2
    assert np.median(np.abs(np.log(tiled.std / whole.std))) < 0.03


def test_the_quick_way_for_many_megapixels_gives_up_little(monkeypatch):
    y = recorded(blurred(CLEAN, hook()), 0.01)
    monkeypatch.setattr(tiles, "TILE", 200)
    monkeypatch.setattr(tiles, "_LEAST_TILE_IN_OVERLAPS", 2)
    thorough = psnr(unmar.restore(y).image, CLEAN)
    monkeypatch.setattr("unmar.methods.fast.QUICK_ABOVE", 0)
    quick = psnr(unmar.restore(y).image, CLEAN)
    assert quick != thorough
    assert quick > max(thorough - 1.5, psnr(y, CLEAN) + 5)


def test_tikhonov_in_tiles_equals_whole(monkeypatch):
    y, options = recorded(blurred(CLEAN, hook()), 0.01)[..., 1], {"psf": hook(), "noise": 0.01}
    whole = unmar.restore(y, method="tikhonov", **options)
    monkeypatch.setattr(tiles, "TILE", 200)
    monkeypatch.setattr(tiles, "_LEAST_TILE_IN_OVERLAPS", 2)
    assert 45 < psnr(unmar.restore(y, method="tikhonov", **options).image, whole.image) < 100


def test_one_scratch_is_found_anywhere_in_a_large_image():
    canvas = Image.fromarray(np.tile(photo("chelsea", 300), (7, 8, 1)))
    ImageDraw.Draw(canvas).line([(1900, 1500), (2300, 1900)], "white", 3)
    found = unmar.identify(canvas)
    assert found.damage == ["missing"]
    np.testing.assert_array_equal(found.mask, (np.asarray(canvas) == 255).all(2))
