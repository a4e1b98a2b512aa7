"""Measurements keep their flux, in any units, and are restored with no tuning."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import convolve, photo, recorded
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from specimens import apertures, beads, cell, counted, galaxy, gaussian, richardson_lucy, rms, sky

import unmar
from unmar import InputError, content, files
from unmar.methods.counts import estimators, noise, restoration
from unmar.operators import BOUNDARIES, Convolution, convolution, volume
from unmar.operators.psf import moffat
from unmar.priors import Prior

PSF, SEEING = gaussian(1.4, 1.4), moffat(3, 3.5, 17)
STARS, PLACES = sky()
FIELD = counted(STARS, SEEING, read_noise=4)


def looks(pixels):
    return content.of(files.from_array(pixels))


@pytest.mark.parametrize("name", ["astronaut", "camera", "coffee", "page", "moon", "brick"])
@pytest.mark.parametrize("std", [0, 0.05])
def test_a_photograph_is_one_in_every_usual_type(name, std):
    pixels = recorded(photo(name, 96), std)
    deep = (257 * (pixels + np.random.default_rng(0).random(pixels.shape))).clip(0, 65535)
    copies = pixels, 257 * pixels.astype("u2"), pixels / 255, pixels.astype("f4")
    assert {looks(x) for x in (*copies, deep.astype("u2"), deep / 65535)} == {"photo"}


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
@pytest.mark.parametrize(
    "values",
    [
        FIELD,
        FIELD / FIELD.max() * 60000,
        counted(galaxy()),
        counted(cell(200)),
        counted(cell(5)),
        50 * counted(cell(800)),
        counted(beads((64, 64), 100)) + 100,
        np.dstack([counted(STARS, SEEING, seed) for seed in range(3)]),
    ],
    ids=range(8),
)
def test_counts_are_a_measurement_and_never_called_damaged(values, dtype):
    found = unmar.identify(values.astype(dtype))
    assert (found.content, found.damage) == ("measurement", [])
    assert "Treated as a measurement" in str(found)


def test_neither_choice_wrecks_the_other_kind():
    clean = photo(side=64)
    result = unmar.restore(noisy := recorded(clean, 0.06), content="measurement")
    assert result.image.dtype == np.uint8
    assert rms(result.image - clean.astype(float)) < 0.85 * rms(noisy - clean.astype(float))
    for options in {"content": "photo"}, {"method": "tikhonov"}:
        result = unmar.restore(FIELD, **options)
        assert (result.content, result.damage) == ("photo", [])
        assert "Treated as a photograph" in str(result)
        np.testing.assert_allclose(
            apertures(result.image, PLACES)[3:], apertures(FIELD, PLACES)[3:], rtol=0.1
        )


@pytest.mark.parametrize("psf", [None, SEEING], ids=["denoised", "deconvolved"])
def test_stars_keep_their_flux_have_no_rings_and_lie_in_their_intervals(psf):
    result = unmar.restore(FIELD, psf=psf, uncertainty=True)
    truth, given = convolve(STARS, SEEING) if psf is None else STARS, apertures(FIELD, PLACES)
    assert np.abs(apertures(result.image, PLACES) - given).max() < 250 + 0.01 * given.max()
    np.testing.assert_allclose(apertures(result.image, PLACES), given, rtol=0.06)
    assert result.image.sum() == pytest.approx(FIELD.sum(), rel=1e-4)
    assert result.image[30:42].mean() == pytest.approx(150, abs=1)
    assert result.image.min() > 100
    assert rms(result.image - truth) < rms(FIELD - truth)
    covered = (result.lower <= truth) & (truth <= result.upper)
    assert covered.mean() > 0.93
    assert covered[tuple(PLACES.T)].sum() >= 7


def test_a_grey_sky_in_three_filters_stays_grey_and_as_bright():
    filters = np.dstack([counted(STARS, SEEING, seed) for seed in range(3)]).astype("u2")[:72, :72]
    result = unmar.restore(filters, psf=SEEING)
    assert (result.content, result.damage) == ("measurement", ["blur"])
    np.testing.assert_allclose(result.image[30:42].mean((0, 1)), 150, atol=1.5)


def test_a_galaxy_keeps_its_arms():
    truth = galaxy()
    image = unmar.restore((counted(truth, read_noise=5) / 2 + 1000).astype("u2")).image
    blocks = [x.reshape(12, 8, 12, 8).mean((1, 3)) for x in (2 * (image - 999.5), truth)]
    np.testing.assert_allclose(*blocks, rtol=0.03, atol=3)


@pytest.mark.parametrize(
    "truth", [cell(200), cell(5), beads((96, 96), 6), beads((96, 96), 300)], ids=range(4)
)
def test_deconvolution_rivals_richardson_lucy_stopped_by_the_truth(truth):
    counts = counted(truth, PSF)
    best = min(rms(x - truth) for x in richardson_lucy(counts, PSF, 60))
    result, floats = (
        unmar.restore(counts.astype(t), psf=PSF, uncertainty=t == "u2") for t in ("u2", "f4")
    )
    assert rms(result.image - truth) < 1.05 * best
    assert result.image.min() >= 0
    assert result.image.sum(dtype=float) == pytest.approx(counts.sum(), rel=1e-3)
    assert np.abs(result.image - floats.image).max() <= 1
    covered = (65535 * result.lower <= truth) & (truth <= 65535 * result.upper)
    assert covered[truth > np.quantile(truth, 0.95)].mean() > 0.8


def test_richardson_lucy_is_the_textbooks_and_stops_near_its_best():
    counts = counted(truth := beads((96, 96), 100), PSF)
    result = unmar.restore(counts, psf=PSF, method="richardson-lucy", gain=1, read_noise=0)
    estimates = list(richardson_lucy(counts, PSF, 100))
    np.testing.assert_allclose(result.image, estimates[result.details["iterations"] - 1], rtol=0.01)
    assert rms(result.image - truth) < 1.25 * min(rms(x - truth) for x in estimates)


@settings(max_examples=8)
@given(exponent=st.integers(-20, 20), offset=st.integers(-3000, 3000), blurred=st.booleans())
def test_the_result_is_the_same_in_any_units(exponent, offset, blurred):
    unit, options = 3 * 10.0**exponent, {"psf": PSF if blurred else None, "content": "measurement"}
    counts = counted(cell(side=48), options["psf"], read_noise=3) + 50
    first, other = (unmar.restore(x, **options) for x in (counts, unit * (counts + offset)))
    np.testing.assert_allclose(other.image / unit - offset, first.image, atol=0.3)
    assert other.noise / unit == pytest.approx(first.noise, rel=0.01)


@pytest.mark.parametrize("psf", [None, PSF], ids=["denoised", "deconvolved"])
@pytest.mark.parametrize(
    "marks",
    [
        {(9, 9): 65535},
        {(9, 9): 3e4, (20, 5): 900, (3, 21): 0},
        {(range(4), range(24)): -9999},
        {(9, 9): -3e38},
    ],
    ids=["hot", "several", "no data", "least float"],
)
def test_extreme_values_are_kept_and_change_nothing_else(marks, psf):
    counts = (counted(cell(side=64), psf) + 300).astype("f4")
    spoilt = counts.copy()
    for (rows, columns), value in marks.items():
        spoilt[np.ix_(np.atleast_1d(rows), np.atleast_1d(columns))] = value
    expected, result = (unmar.restore(x, psf=psf).image for x in (counts, spoilt))
    np.testing.assert_array_equal(result[spoilt != counts], spoilt[spoilt != counts])
    assert rms((result - expected)[32:]) < 1
    assert np.abs(result - expected)[spoilt == counts].max() < 15


@pytest.mark.parametrize(("dtype", "mark"), [("f4", -9999), ("f4", -3.4e38), ("i2", -32768)])
@pytest.mark.parametrize("side", [1, 12])
def test_a_mark_for_no_data_does_not_wreck_a_terrain_model(dtype, mark, side):
    ground = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 4)
    heights = (1200 + 100 * ground / ground.std()).astype(dtype)
    heights[:side, :side] = mark
    result = unmar.restore(heights)
    assert (result.content, result.damage) == ("measurement", [])
    np.testing.assert_allclose(result.image, heights, atol=1, rtol=0)


def test_the_prior_is_used_only_where_held_out_counts_show_that_it_helps():
    class Stripes(Prior):
        def denoise(self, x, sigma):
            return x + 4 * sigma * torch.sin(torch.arange(x.shape[-1]) / 3)

    counts = counted(truth := photo("camera", 64) + 5.0)
    good, bad = (unmar.restore(counts, gain=1, prior=prior) for prior in ("builtin", Stripes()))
    assert good.details["share"] > 0.5
    assert (bad.details["share"], bad.prior) == (0, "none")
    assert rms(good.image - truth) < rms(bad.image - truth) <= 1.01 * rms(counts - truth)


def test_an_extreme_value_changes_nothing_else_in_a_photograph():
    pixels = recorded(photo(side=64), 0.05) / 255
    spoilt = pixels.copy()
    spoilt[2, 2] = -9999
    expected, result = (unmar.restore(x, damage="none", noise=0.05) for x in (pixels, spoilt))
    assert (result.content, *result.image[2, 2]) == ("photo", -9999, -9999, -9999)
    assert np.abs(result.image - expected.image)[24:].max() < 0.02


@pytest.mark.parametrize(("gain", "read_noise"), [(1, 0), (0.3, 2), (4, 8)])
def test_the_noise_is_estimated(gain, read_noise):
    truth = cell(400, 160)
    found = noise.estimate(counted(truth, read_noise=read_noise) / gain + 500)
    light = np.array([30, 300])
    np.testing.assert_allclose(
        found.at(light / gain + 500), (light + read_noise**2) / gain**2, rtol=0.15
    )


@pytest.mark.parametrize("told", [{"gain": 2}, {"read_noise": 6}, {"gain": 2, "read_noise": 6}])
def test_a_gain_or_read_noise_is_used(told):
    values = counted(np.full((64, 64), 64.0), read_noise=6) / 2 + 100
    offset = {"offset": 100} if "read_noise" in told else {}
    result = unmar.restore(values, content="measurement", **told, **offset)
    assert result.noise == pytest.approx(5, rel=0.06)
    assert result.channels[0].gain == pytest.approx(2, rel=0.1)


def test_the_summary_gives_noise_and_intervals_in_the_datas_units():
    result = unmar.restore(
        counted(np.full((48, 48), 900.0)).astype("u2"), noise=30 / 65535, uncertainty=True
    )
    assert "noise 30 at a level of 90" in str(result) or "noise 30 at a level of 89" in str(result)
    half = 65535 * np.median(result.upper - result.lower) / 2
    assert result.record()["channels"][0]["interval"] == pytest.approx(half, rel=0.01)
    assert f"+/-{half:.2g}"[:4] in str(result)


@pytest.mark.parametrize("count", [2, 3, 4, 6])
def test_channels_are_independent(count):
    truths = [cell(side=48), beads((48, 48), 50), np.full((48, 48), 80.0), cell(900, 48).T] * 2
    counts = np.dstack([counted(x, seed=n) for n, x in enumerate(truths[:count])]).astype("f4")
    image = unmar.restore(counts, axes="YXC" if count > 4 else None).image
    for n in 0, count - 1:
        np.testing.assert_array_equal(
            image[..., n], unmar.restore(counts[..., n], content="measurement").image
        )
        assert rms(image[..., n] - truths[n]) < 0.7 * rms(counts[..., n] - truths[n])


def test_each_channel_may_have_its_own_psf():
    psfs = [gaussian(1, 1), gaussian(2.5, 1)]
    counts = np.stack([counted(beads((48, 48), 200), psf) for psf in psfs])
    result = unmar.restore(torch.tensor(counts), axes="CYX", psf=psfs)
    for plane, psf, found in zip(counts, psfs, result.image, strict=True):
        np.testing.assert_allclose(
            found, unmar.restore(plane, psf=psf, content="measurement").image
        )


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("size", [(1, 2, 3), (4, 3, 5), (13, 2, 2)])
@pytest.mark.parametrize("large", [0, 10**6])
def test_convolution_of_a_volume_and_its_adjoint(size, boundary, large, monkeypatch):
    monkeypatch.setattr(convolution, "LARGE_VOLUME", large)
    monkeypatch.setattr(volume, "_PIECE", 200)
    rng = np.random.default_rng(0)
    blur = Convolution(psf := rng.random(size), (5, 8, 7), boundary)
    x, y = rng.random(blur.input_shape), rng.random(blur.output_shape)
    np.testing.assert_allclose(blur(x), convolve(x, psf, boundary))
    assert np.vdot(blur(x), y) == pytest.approx(np.vdot(x, blur.adjoint(y)))
    batch = torch.tensor(np.stack([x, x]), requires_grad=True)
    (blur(batch) * torch.tensor(y)).sum().backward()
    np.testing.assert_allclose(batch.grad[1], blur.adjoint(y))


def test_a_volume_taken_plane_by_plane_gets_the_same_estimates(monkeypatch):
    class Shrinking(Prior):
        def denoise(self, x, sigma):
            return x.lerp(x.mean(), 0.1)

    psf = gaussian(1.5, 1, 1)
    counts = counted(beads((10, 24, 20), 300), psf)
    given = estimators.Counts(torch.tensor(counts).float(), psf)
    weighted = replace(
        given, weights=torch.tensor(np.random.default_rng(0).random(counts.shape, "f4"))
    )
    smooth = estimators.Settings(12, sieve=1, on_sky=True, share=1, boundary="unknown")
    whole = estimators.restored(weighted, smooth, Shrinking())
    monkeypatch.setattr(convolution, "LARGE_VOLUME", 0)
    in_planes = estimators.restored(weighted, smooth, Shrinking())
    np.testing.assert_allclose(in_planes, whole, rtol=1e-3, atol=0.01)
    plain = estimators.sieved(given, estimators.Settings(9, plain=True))
    np.testing.assert_allclose(plain, [*richardson_lucy(counts, psf, 9)][-1], rtol=1e-3)


def test_a_time_series_of_volumes_has_one_diagnosis():
    psf, truths = gaussian(2, 1, 1), np.stack([beads((12, 32, 32), 300, 5, n) for n in range(2)])
    counts = np.stack([counted(truth, psf) for truth in truths])
    result = unmar.restore(counts.astype("u2"), axes="TZYX", psf=psf)
    assert len({(page.noise, *page.damage, str(page.details)) for page in result.pages}) == 1
    for found, seen, truth in zip(result.image, counts, truths, strict=True):
        assert found.sum(dtype=float) == pytest.approx(seen.sum(), rel=1e-3)
        assert rms(found - truth) < min(rms(x - truth) for x in richardson_lucy(seen, psf, 60))
    again = convolve(result.image[0].astype(float), psf)[0]
    np.testing.assert_allclose(65535 * result.residual()[..., 0], counts[0, 0] - again, atol=0.01)


def test_tiles_agree_with_the_whole(monkeypatch):
    psf = gaussian(1, 1, 1)
    counts = counted(truth := beads((6, 32, 200), 300, 30), psf)
    whole = unmar.restore(counts, axes="ZYX", psf=psf).image
    monkeypatch.setattr(restoration, "TILE_VOXELS", 1)
    tiled = unmar.restore(counts, axes="ZYX", psf=psf).image
    assert 0 < rms(tiled - whole) < 0.25 * rms(whole - truth)
    assert tiled.sum() == pytest.approx(counts.sum(), rel=1e-3)


@given(
    depth=st.integers(2, 400),
    side=st.integers(64, 4000),
    size=st.tuples(st.integers(1, 64), st.integers(1, 33)),
    boundary=st.sampled_from(["reflexive", "unknown"]),
)
def test_a_tile_of_a_volume_is_of_bounded_size(depth, side, size, boundary):
    psf = np.ones((size[0], size[1], size[1]))
    for rows, columns in restoration.tiles_for((depth, side, side), psf, boundary).windows(
        [side] * 2
    ):
        padded = [part.stop - part.start + size[1] - 1 for part in (rows, columns)]
        assert (depth + size[0] - 1) * np.prod(padded) < 1.1 * restoration.TILE_VOXELS


def test_with_no_point_sources_the_psf_is_estimated_from_edges():
    truth = 20 * photo("camera", 96).astype(float) + 100
    counts = counted(truth, gaussian(1.6, 1.6))
    result = unmar.restore(counts, content="measurement", damage="blur")
    assert result.channels[0].psf_is_estimated
    assert rms(result.image - truth) < 0.9 * rms(counts - truth)
    assert result.image.sum() == pytest.approx(counts.sum(), rel=0.005)


@pytest.mark.parametrize("psf", [SEEING, gaussian(2.2, 1.3), gaussian(2, 1.2, 1.2)], ids=range(3))
def test_the_psf_is_estimated_from_point_sources(psf):
    light = STARS + galaxy(108) / 20
    if psf.ndim == 3:
        light = np.full((20, 40, 40), 20.0)
        light[[8, 9, 10, 11], [10, 10, 30, 30], [10, 30, 10, 30]] += 1e5
    found = unmar.restore(counted(light, psf), axes="ZYX"[-psf.ndim :], damage="blur").psf
    point = np.pad(np.ones([1] * psf.ndim), 15)
    assert np.abs(convolve(point, found, "zero") - convolve(point, psf, "zero")).sum() < 0.08


def test_missing_pixels_are_filled_and_not_guessed():
    counts, lost = counted(truth := cell(side=64), PSF), np.zeros((64, 64), bool)
    lost[20:23] = True
    for options in (
        {"image": np.where(lost, np.nan, counts)},
        {"image": counts * ~lost, "mask": lost},
    ):
        result = unmar.restore(**options, psf=PSF, content="measurement")
        assert result.damage == ["blur", "missing"]
        assert rms((result.image - truth)[lost]) < 6


def test_integers_become_floats_only_where_flux_would_be_lost():
    bright = unmar.restore(counts := counted(np.full((48, 48), 400.3)).astype("u2")).image
    assert bright.dtype == np.uint16
    assert bright.sum(dtype=int) == pytest.approx(counts.sum(dtype=int), abs=3)
    result = unmar.restore(FIELD.astype("u2"), psf=SEEING)
    assert result.image.max() > 65535
    assert "float32" in str(result)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"content": "art"}, "unknown content"),
        ({"content": "measurement", "damage": "jpeg"}, "only for photographs"),
        ({"content": "measurement", "method": "ufodm"}, "only for photographs"),
        ({"content": "photo", "gain": 2}, "only for measurements"),
        ({"draws": 1, "gain": 2}, "only for photographs"),
        ({"method": "richardson-lucy"}, "needs a PSF"),
        ({"psf": np.ones((5, 5, 5))}, "needs a volume"),
        ({"psf": [PSF, PSF]}, "2 PSFs for 1 channels"),
        ({"psf": np.ones((200, 3))}, "larger than the image"),
        ({"mask": np.eye(3)}, "the mask is 3 x 3"),
        ({"gain": 0}, "gain"),
        ({"read_noise": np.nan}, "read noise"),
        ({"offset": 3}, "needs the read noise"),
        ({"gain": 1, "noise": 2}, "not both"),
        ({"noise": -1}, "noise"),
        ({"axes": "ZYX"}, "do not suit"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        unmar.restore(FIELD, **options)
