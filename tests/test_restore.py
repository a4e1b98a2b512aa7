import numpy as np
import pytest
import torch
from helpers import blurred, compressed, convolve, hook, photo, psnr, recorded, resized, tensor
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import unmar
from unmar import InputError
from unmar.operators import psf
from unmar.priors import BuiltinPrior, Prior

CLEAN = photo(side=256)
SHAKEN = blurred(CLEAN, hook())


def dropped(pixels, share):
    return pixels * (np.random.default_rng(1).random((*pixels.shape[:2], 1)) > share)


@pytest.mark.parametrize(
    ("damage", "make", "least_gain"),
    [
        (["blur"], lambda: recorded(SHAKEN, 0.02), 4),
        (["jpeg"], lambda: recorded(compressed(CLEAN, quality=10), 0.02), 1.5),
        (["lowres"], lambda: recorded(resized(CLEAN, 64), 0.02), 0.6),
        (["missing"], lambda: recorded(dropped(CLEAN, 0.5), 0.02), 18),
        (["lowres", "missing"], lambda: recorded(dropped(resized(CLEAN, 64), 0.3), 0.02), 7),
        (
            ["blur", "lowres"],
            lambda: recorded(resized(recorded(blurred(CLEAN, psf.line(25))), 64), 0.02),
            1,
        ),
        (["blur", "jpeg"], lambda: compressed(recorded(SHAKEN, 0.005), quality=70), 3),
        (["lowres"], lambda: resized(resized(CLEAN, 100), 256), 1),
        ([], lambda: recorded(CLEAN, 0.1), 8),
    ],
)
def test_names_the_damage_and_undoes_it(damage, make, least_gain):
    damaged = make()
    result = unmar.restore(damaged, scale=256 // len(damaged))
    assert result.damage == damage
    assert psnr(result.image, CLEAN) > psnr(resized(damaged, 256), CLEAN) + least_gain


@pytest.mark.parametrize(("method", "least_gain"), [("fast", 7), ("tikhonov", 4), ("bayes", 4)])
@pytest.mark.parametrize("boundary", ["unknown", "periodic"])
def test_a_known_kernel_of_even_size_does_not_shift_the_image(method, least_gain, boundary):
    clean, kernel = photo("camera", 96), np.pad(psf.line(9, 20, 11), (3, 0))
    y = recorded(
        convolve(clean.astype(float), kernel, boundary.replace("unknown", "reflexive")), 0.005
    )
    result = unmar.restore(y, psf=5 * kernel, method=method, boundary=boundary)
    assert psnr(result.image, clean) > psnr(y, clean) + least_gain


def test_intervals_cover_in_the_units_of_the_data():
    clean, kernel = photo("camera", 64) / 255, psf.gaussian(1.2)
    y = (
        4000
        * (blurred(clean, kernel) + 0.01 * np.random.default_rng(0).standard_normal(clean.shape))
        - 900
    )
    result = unmar.restore(y, psf=kernel, noise=40, method="bayes", uncertainty=True)
    truth = 4000 * clean - 900
    assert 0.9 < np.mean((result.lower < truth) & (truth < result.upper)) < 0.999
    assert np.median((result.upper - result.lower) / result.std) == pytest.approx(3.92, rel=0.07)
    assert result.noise == pytest.approx(40)


def test_a_mask_changes_only_the_missing_pixels():
    clean, lost = photo(side=96), np.random.default_rng(0).random((96, 96)) < 0.3
    result = unmar.restore(clean * ~lost[..., None], mask=lost, damage="missing", noise=0)
    np.testing.assert_array_equal(result.image[~lost], clean[~lost])
    assert psnr(result.image, clean) > 26


def test_white_in_a_mask_means_missing_even_on_a_plain_ground():
    page, marked = np.full((96, 96, 3), 255, np.uint8), np.zeros((96, 96), bool)
    page[30:60, 30:60], marked[30:60, 30:60] = photo(side=30), True
    assert unmar.restore(page, mask=marked).image.min() > 245


def test_the_seed_decides_the_result():
    y = compressed(photo(side=96), quality=15)
    first, again, other = (unmar.restore(y, seed=seed).image for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_every_type_of_one_image_gives_the_same_picture():
    y = recorded(photo(side=64), 0.08)
    expected = unmar.restore(y).image
    np.testing.assert_array_equal(unmar.restore(Image.fromarray(y)).image, expected)
    for pixels, white in (257 * y.astype(np.uint16), 65535), (y / 255, 1), (y.astype("f4"), 255):
        restored = unmar.restore(pixels).image
        assert restored.dtype == pixels.dtype
        assert psnr((restored / white).clip(0, 1) * 255, expected) > 55
    restored = unmar.restore(tensor(y).double()).image
    assert (restored.shape, restored.dtype) == ((1, 3, 64, 64), torch.float64)
    assert psnr(restored.clamp(0, 1), tensor(expected), peak=1) > 55


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 45), st.integers(1, 45)),
    channels=st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    dtype=st.sampled_from(["u1", "u2", "i2", "f4", "f8"]),
    scale=st.integers(1, 3),
    level=st.sampled_from([0, 100, None]),
)
def test_any_small_image_keeps_its_form_and_flat_stays_flat(shape, channels, dtype, scale, level):
    values = np.random.default_rng(0).integers(0, 256, shape + channels)
    pixels = (values if level is None else 0 * values + level).astype(dtype)
    image = unmar.restore(pixels, scale=scale).image
    assert (image.shape, image.dtype) == (
        (scale * shape[0], scale * shape[1], *channels),
        pixels.dtype,
    )
    assert np.isfinite(image).all()
    assert level is None or np.abs(image.astype(float) - level).max() <= 3


def test_a_prior_of_your_own_is_used():
    class Flat(Prior):
        def denoise(self, x, sigma):
            return torch.full_like(x, 0.2)

    assert (
        unmar.restore(CLEAN[:40, :40], noise=0.1, damage="none", prior=Flat()).image == 51
    ).all()


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("sigma", [0.005, 0.1, 1, 30])
def test_the_builtin_prior_beats_the_best_gaussian_filter(sigma, grey):
    clean = tensor(photo("camera" if grey else "chelsea", 100))[..., :93]
    x = clean + sigma * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    filtered = [ndimage.gaussian_filter(x, (0, 0, s, s)) for s in (0, 0.3, 0.5, 0.8, 2, 4, 8, 30)]
    assert psnr(BuiltinPrior().denoise(x, sigma), clean, 1) > max(
        psnr(f, clean, 1) for f in filtered
    )


def test_bfloat16_costs_no_quality(monkeypatch):
    clean, results = photo(side=64), []
    for has_it in False, True:
        monkeypatch.setattr(torch.cpu, "get_capabilities", {"avx512_bf16": has_it}.copy)
        results.append(unmar.restore(recorded(clean, 0.05), device="cpu").image)
    assert not np.array_equal(*results)
    assert psnr(results[1], clean) > psnr(results[0], clean) - 0.02


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_agrees_with_the_cpu():
    y = recorded(SHAKEN, 0.01)
    assert psnr(*(unmar.restore(y, psf=hook(), device=d).image for d in ("cpu", "cuda"))) > 45


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.full((8, 8), np.nan), {}, "every pixel holds NaN"),
        (np.zeros((8, 8, 5)), {}, "may be a stack or have 5 channels"),
        (np.zeros((0, 8)), {}, "expected"),
        (CLEAN, {"psf": np.array([[1, -1]])}, "sums to zero"),
        (CLEAN, {"psf": np.ones((3, 300))}, "larger than the image"),
        (CLEAN, {"psf": np.full((3, 3), np.nan)}, "NaN"),
        (CLEAN, {"mask": np.eye(9)}, "the mask is 9 x 9 px but the image is 256 x 256"),
        (CLEAN, {"mask": np.ones((256, 256))}, "every pixel"),
        (CLEAN, {"damage": "fog"}, "unknown damage"),
        (CLEAN, {"damage": "jpeg"}, "no JPEG block grid"),
        (CLEAN, {"noise": -1}, "noise"),
        (CLEAN, {"noise": 1e300}, "far more than"),
        (CLEAN, {"scale": np.nan}, "scale"),
        (CLEAN, {"scale": 0}, "scale"),
        (CLEAN, {"scale": 100}, "limit"),
        (CLEAN, {"prior": "absent.safetensors"}, "there is no prior"),
        (CLEAN, {"uncertainty": True, "method": "tikhonov"}, "use the fast or bayes method"),
        (CLEAN, {"draws": 2, "method": "ufodm"}, "no draws"),
        (CLEAN, {"draws": -1}, "draws"),
        (CLEAN, {"scale": 8, "method": "bayes"}, "2 megapixels"),
    ],
)
def test_bad_input_names_its_cause(image, options, cause):
    with pytest.raises(InputError, match=cause):
        unmar.restore(image, **options)
