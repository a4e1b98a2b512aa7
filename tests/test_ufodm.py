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
from skimage.metrics import structural_similarity

import unmar
from unmar import InputError
from unmar.damage import Blur, Damage
from unmar.diagnosis import KnownDamage, diagnose
from unmar.methods.base import Job
from unmar.methods.ufodm import Family, Settings
from unmar.methods.ufodm.candidates import hypotheses
from unmar.methods.ufodm.sampler import guidance, sample
from unmar.operators import Convolution, psf
from unmar.priors import Prior

CLEAN = photo(side=64)
QUICK = {"steps": 20, "first_step": 10, "rounds": 1, "iterations": 10}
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
    return hypotheses(job, Settings(**settings))[0]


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
    found = guidance(StandardNormal(), x, sigma, 0.1)(hypothesis)
    np.testing.assert_allclose(found.ravel(), expected, atol=2e-5)


@pytest.mark.parametrize("repeats", [1, 3])
def test_samples_follow_the_closed_form_posterior(toy, repeats):
    hypothesis, blur, y = toy
    object.__setattr__(
        hypothesis.measurement, "y", hypothesis.measurement.y.expand(600, -1, -1, -1)
    )
    settings = Settings(first_step=700, steps=1000, clip=False, travel_repeats=repeats)
    run = sample(hypothesis, StandardNormal(), 0.1, settings, np.random.default_rng(0))
    covariance = np.linalg.inv(4 * np.eye(30) + blur.T @ blur / 0.1**2)
    draws, std = run.image.flatten(1).numpy(), np.sqrt(np.diag(covariance))
    assert run.calls == 700 * repeats
    assert (
        np.abs((draws.mean(0) - covariance @ (2 + blur.T @ y / 0.1**2)) / std).max() < 4 / 600**0.5
    )
    assert np.mean(draws.std(0) / std) == pytest.approx(1, abs=0.04)


def test_the_defaults_are_the_papers():
    settings = Settings()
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
    "settings", [{"step_size": 1e-3}, {"update": "langevin", "langevin_step": 2e-9}]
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


def test_given_the_clean_image_the_search_finds_the_quality():
    hypothesis = first_hypothesis(
        tensor(compressed(CLEAN, quality=10)), KnownDamage(frozenset({"jpeg"}))
    )
    rng = np.random.default_rng(0)
    for _ in range(195):
        hypothesis = hypothesis.refitted(tensor(CLEAN), 0.02, Settings(), rng)
    assert round(hypothesis.values[0]) == 10


def test_a_known_kernel_is_undone():
    y = recorded(blurred(CLEAN, hook()), 0.02)
    result = unmar.restore(y, method="ufodm", psf=hook(), noise=0.02)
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


def test_candidates_of_your_own():
    y = recorded(blurred(CLEAN, psf.disc(2)), 0.005)
    disc = Family("disc", lambda radius: Convolution(psf.disc(radius), (64, 64)), [(1.8, 2.1, 2.2)])
    wrong = Convolution(psf.line(40), (64, 64))
    result = unmar.restore(y, method="ufodm", settings={**QUICK, "candidates": [wrong, disc]})
    assert (result.details["operator"], set(result.details["scores"])) == (
        "disc",
        {"disc", "Convolution"},
    )
    assert 1.8 <= result.details["fitted"][0] <= 2.2
    assert psnr(result.image, CLEAN) > psnr(y, CLEAN) + 1


def test_the_command_records_the_steps_from_our_own_kernel(here):
    Image.fromarray(recorded(blurred(photo(side=96), hook()), 0.01)).save("a.png")
    options = " ".join(f"--set {name}={value}" for name, value in QUICK.items())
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
        ({"update": "adam"}, "map or langevin"),
        ({"first_step": 200}, "at most steps"),
        ({"candidates": "blur+jpeg"}, "no operator"),
        ({"candidates": "missing"}, "needs a mask"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        unmar.restore(CLEAN, method="ufodm", settings=settings)
