import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    blurred,
    compressed,
    convolve,
    hook,
    matrix,
    photo,
    psnr,
    read,
    recorded,
    records,
    resized,
    tensor,
)
from PIL import Image
from scipy import stats
from skimage.metrics import structural_similarity

import unmar
from unmar import InputError
from unmar.damage import Blur, Damage
from unmar.diagnosis import KnownDamage, diagnose
from unmar.methods.base import Job
from unmar.methods.ufodm import Family, Settings
from unmar.methods.ufodm.candidates import hypotheses
from unmar.methods.ufodm.sampler import Guidance, sample
from unmar.operators import Convolution, psf
from unmar.priors import Prior

CLEAN = photo(side=64)
QUICK = {"printed": True, "steps": 20, "first_step": 10, "rounds": 1, "iterations": 10}
KERNEL = np.array([[0, 0.1, 0], [0.2, 0.4, 0], [0, 0.1, 0.2]])


class StandardNormal(Prior):
    """Independent pixels of unit variance on [-1, 1], for which the guidance is exact."""

    def denoise(self, x, sigma):
        return 0.5 + (x - 0.5) / (1 + 4 * sigma**2)


def known_blur(kernel, noise):
    stages = Damage([] if kernel is None else [Blur(kernel, boundary="periodic")])
    return KnownDamage(frozenset({"blur"}), stages, noise, "periodic")


def first_hypothesis(y, told, **settings):
    job = Job(y, diagnose(y, told), told, StandardNormal())
    return hypotheses(job, Settings.of({"printed": True, **settings}))[0]


@pytest.fixture
def toy():
    """A hypothesis, its matrix, and its data."""
    y = 0.5 + 0.3 * torch.randn(1, 1, 6, 5, generator=torch.Generator().manual_seed(0))
    blur = matrix(lambda x: convolve(x, KERNEL, "periodic"), (6, 5))
    return (
        first_hypothesis(y, known_blur(KERNEL, 0.1)),
        blur,
        y.numpy().ravel(),
    )


@pytest.mark.parametrize("sigma", [0.02, 0.5, 4])
def test_guidance_gives_the_closed_form_conditional_mean(toy, sigma):
    hypothesis, blur, y = toy
    x = 0.5 + sigma * torch.randn(1, 1, 6, 5, generator=torch.Generator().manual_seed(1))
    precision = (4 + sigma**-2) * np.eye(30) + blur.T @ blur / 0.1**2
    expected = np.linalg.solve(precision, 2 + x.numpy().ravel() / sigma**2 + blur.T @ y / 0.1**2)
    found = Guidance(StandardNormal(), x, sigma, 0.1)(hypothesis)
    np.testing.assert_allclose(found.ravel(), expected, atol=2e-5)


@pytest.mark.parametrize("repeats", [1, 3])
def test_samples_follow_the_closed_form_posterior(toy, repeats):
    hypothesis, blur, y = toy
    object.__setattr__(
        hypothesis.measurement, "y", hypothesis.measurement.y.expand(600, -1, -1, -1)
    )
    settings = Settings.of({"printed": True, "clip": False, "travel_repeats": repeats})
    settings = replace(settings, first_step=700, steps=1000)
    run = sample(hypothesis, StandardNormal(), 0.1, settings, np.random.default_rng(0))
    covariance = np.linalg.inv(4 * np.eye(30) + blur.T @ blur / 0.1**2)
    draws, std = run.image.flatten(1).numpy(), np.sqrt(np.diag(covariance))
    assert run.calls == 700 * repeats
    assert (
        np.abs((draws.mean(0) - covariance @ (2 + blur.T @ y / 0.1**2)) / std).max() < 4 / 600**0.5
    )
    assert np.mean(draws.std(0) / std) == pytest.approx(1, abs=0.04)


def test_the_evidence_bounds_the_closed_form_from_below_and_closely(toy):
    hypothesis, blur, y = toy
    object.__setattr__(
        hypothesis.measurement, "y", hypothesis.measurement.y.expand(300, -1, -1, -1)
    )
    settings = Settings.of({"printed": True, "first_step": 500, "steps": 500, "clip": False})
    run = sample(hypothesis, StandardNormal(), 0.1, settings, np.random.default_rng(0))
    fit = stats.norm(hypothesis.render(run.unguided).flatten(1), 0.1).logpdf(y).sum()
    exact = stats.multivariate_normal([0.5] * 30, blur @ blur.T / 4 + 0.01 * np.eye(30)).logpdf(y)
    assert run.divergence / 300 > 20
    assert exact - 2 < (fit - run.divergence) / 300 < exact + 0.5


def test_printed_gives_the_papers_settings():
    settings = Settings.of({"printed": True})
    assert (settings.rounds, settings.update, settings.choice) == (3, "map", "ssim")
    assert settings.itinerary() == list(range(65, 0, -1))
    assert 2 * settings.sigmas()[-1] == pytest.approx(8.5, abs=0.1)
    assert Settings(first_step=3, travel_length=2, travel_repeats=2).itinerary() == [
        3,
        2,
        3,
        2,
        1,
        1,
    ]


@pytest.mark.parametrize("boundary", ["periodic", "unknown"])
@pytest.mark.parametrize(
    "settings",
    [
        {"update": "map", "step_size": 1e-3},
        {"update": "langevin", "langevin_step": 2e-9},
    ],
)
def test_given_the_sharp_image_each_update_finds_the_kernel(boundary, settings):
    clean = photo(side=96)
    y = convolve(clean.astype(float), hook()[..., None], boundary.replace("unknown", "reflexive"))
    settings = {"kernel_size": 21, "kernel_std": 3.0, **settings}
    told = KnownDamage(frozenset({"blur"}), noise=0.02, boundary=boundary)
    hypothesis = first_hypothesis(tensor(y), told, **settings)
    before = np.linalg.norm(hypothesis.psf - hook())
    for _ in range(12):
        hypothesis = hypothesis.refitted(
            tensor(clean), 0.02, Settings(**settings), np.random.default_rng(0)
        )
    assert np.linalg.norm(hypothesis.psf - hook()) < 0.65 * before


@pytest.mark.parametrize("boundary", ["periodic", "unknown"])
def test_the_learned_update_improves_a_rough_kernel_inside_the_loop(boundary):
    clean, true = photo(side=112), np.pad(psf.line(9, 30), 4)
    y = convolve(clean.astype(float), true[..., None], boundary.replace("unknown", "reflexive"))
    settings = {
        "candidates": "blur",
        "start": "gaussian",
        "kernel_size": len(true),
        "kernel_std": 2,
    }
    found = unmar.restore(
        recorded(y, 0.01), method="ufodm", noise=0.01, boundary=boundary, settings=settings
    ).psf
    assert np.linalg.norm(found - true) < 0.6 * np.linalg.norm(psf.gaussian(2, len(true)) - true)


def test_given_the_clean_image_the_search_finds_the_quality():
    hypothesis = first_hypothesis(
        tensor(compressed(CLEAN, quality=10)), KnownDamage(frozenset({"jpeg"}))
    )
    rng = np.random.default_rng(0)
    for _ in range(195):
        hypothesis = hypothesis.refitted(tensor(CLEAN), 0.02, Settings(), rng)
    assert round(hypothesis.values[0]) == 10


@pytest.mark.parametrize(("quality", "first"), [(10, 95), (30, 5)])
def test_the_quality_is_found_under_noise_and_not_raised_to_copy_the_input(quality, first):
    y = recorded(compressed(photo(side=96), quality=quality), 0.02)
    settings = {"candidates": "jpeg", "start": "gaussian", "quality": first, "refit_every": 1}
    result = unmar.restore(y, method="ufodm", noise=0.02, settings=settings)
    assert result.details["fitted"] == [pytest.approx(quality, rel=0.07)]


def test_a_known_kernel_is_undone():
    y = recorded(blurred(CLEAN, hook()), 0.02)
    result = unmar.restore(y, method="ufodm", psf=hook(), noise=0.02, settings={"printed": True})
    assert (result.damage, result.details["network_calls"]) == (["blur"], 65)
    assert psnr(result.image, CLEAN) > psnr(y, CLEAN) + 2
    again = blurred(result.image, hook()) / 255
    ssim = structural_similarity(y / 255, again, data_range=1, channel_axis=2)
    assert result.details["scores"] == {"blur": pytest.approx(ssim, abs=0.01)}


@pytest.mark.parametrize(
    ("small", "holes", "names"),
    [
        (False, False, {"blur", "jpeg", "lowres"}),
        (False, True, {"blur", "jpeg", "lowres", "missing"}),
        (True, True, {"lowres", "missing+lowres", "blur+lowres"}),
    ],
)
def test_every_candidate_is_scored_and_the_best_wins(small, holes, names):
    y = recorded(resized(CLEAN, 32) if small else CLEAN, 0.01)
    y = y * (np.random.default_rng(0).random((*y.shape[:2], 1)) > 0.4 * holes)
    result = unmar.restore(y, method="ufodm", scale=1 + small, settings=QUICK)
    scores = result.details["scores"]
    assert set(scores) == names
    assert set(result.damage) == set(max(scores, key=scores.get).split("+"))
    assert result.image.shape == CLEAN.shape


def dropped(pixels, share):
    return pixels * (np.random.default_rng(0).random((*pixels.shape[:2], 1)) > share)


@pytest.mark.parametrize(
    ("name", "damage", "side", "gain"),
    [
        ("blur", lambda x: blurred(x, hook()), 112, 2),
        ("jpeg", lambda x: compressed(x, quality=10), 96, 0.5),
        ("lowres", lambda x: resized(resized(x, 16), 64), 64, 0.3),
        ("missing", lambda x: dropped(x, 0.5), 64, 10),
        ("missing+lowres", lambda x: dropped(resized(x, 48), 0.3), 96, 6),
        ("blur+lowres", lambda x: resized(recorded(blurred(x, psf.line(25, 30))), 56), 224, 0.5),
        ("none", lambda x: x, 96, 0.5),
    ],
)
def test_by_default_each_damage_is_chosen_and_lessened(name, damage, side, gain):
    y = recorded(damage(clean := photo(side=side)), 0.02)
    result = unmar.restore(y, method="ufodm", noise=0.02, scale=side // len(y))
    chances = result.details["probabilities"]
    assert (result.details["operator"], len(chances) > 1) == (name, True)
    assert (result.probability, list(result.candidates[0].damage)) == (chances[name], result.damage)
    assert (chances[name] > 0.5, sum(chances.values())) == (True, pytest.approx(1))
    assert psnr(result.image, clean) > psnr(resized(y, side), clean) + gain


@pytest.mark.parametrize("name", ["astronaut", "camera"])
def test_an_undamaged_picture_is_left_alone(name):
    result = unmar.restore(clean := photo(name, 64), method="ufodm", content="photo")
    assert result.details["operator"] == "none"
    np.testing.assert_array_equal(result.image, clean)


def test_the_first_kernel_is_a_quarter_of_the_side_as_in_the_paper():
    told = KnownDamage(frozenset({"blur"}), noise=0.02)
    kernel = first_hypothesis(tensor(CLEAN), told).psf
    np.testing.assert_allclose(kernel, psf.gaussian(5 / 4, 17))


@pytest.mark.parametrize(("radius", "first"), [(2, 4.5), (3, 1)])
def test_candidates_of_your_own_are_fitted(radius, first):
    y = recorded(blurred(CLEAN, psf.disc(radius)), 0.01)
    disc = Family(
        "disc", lambda r: Convolution(psf.disc(r), (64, 64), "reflexive"), [(0.5, first, 6)]
    )
    wrong = Convolution(psf.line(40), (64, 64))
    result = unmar.restore(y, method="ufodm", noise=0.01, settings={"candidates": [wrong, disc]})
    assert (result.details["operator"], set(result.details["scores"])) == (
        "disc",
        {"disc", "Convolution"},
    )
    assert str(result).startswith("disc (over 99% sure). Noise")
    assert result.details["fitted"] == [pytest.approx(radius, abs=0.25)]
    assert psnr(result.image, CLEAN) > psnr(y, CLEAN) + 1


def test_the_command_records_the_steps_from_our_own_kernel(here):
    Image.fromarray(recorded(blurred(photo(side=96), hook()), 0.01)).save("a.png")
    options = " ".join(f"--set {name}={json.dumps(value)}" for name, value in QUICK.items())
    (record,) = records(
        f"restore a.png --method ufodm --as blur {options} --set history=4 --set start=estimate"
    )
    assert read(record["history"]).shape == (3 * 96 + 16, 4 * 96 + 24, 3)
    assert record["details"]["network_calls"] == 19


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"round": 3}, "unknown setting"),
        ({"rounds": 1.5}, "positive int"),
        ({"update": "adam"}, "learned or map or langevin"),
        ({"first_step": 200}, "at most steps"),
        ({"candidates": "blur+jpeg"}, "no operator"),
        ({"candidates": "missing"}, "needs a mask"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        unmar.restore(CLEAN, method="ufodm", settings=settings)
