"""Each sampler against a closed form or quadrature, within the error that its ESS allows."""

import numpy as np
import pytest
from helpers import convolve, difference_matrix, matrix
from posteriors import A, Y, assert_moments, misfit, quadrature

from unmar.bayes import (
    GMRF,
    LMRF,
    Gamma,
    Gaussian,
    GaussianNoise,
    Laplace,
    PoissonNoise,
    Problem,
)
from unmar.operators import BOUNDARIES, Convolution, Identity, psf

pytestmark = pytest.mark.filterwarnings("error::unmar.bayes.ConvergenceWarning")


@pytest.mark.parametrize("sampler", ["gaussian", "hmc", "gibbs", "mh", "cwmh", "pcn", "ugla"])
def test_gaussian_posterior_matches_its_closed_form(sampler):
    centre = np.array([0.5, -1.0])
    covariance = np.linalg.inv(4 * A.T @ A + 2 * np.eye(2))
    posterior = Problem(A, Y, Gaussian(2, centre), GaussianNoise(4)).sample(
        6400, 1600, chains=16, sampler=sampler
    )
    assert_moments(posterior.draws, covariance @ (4 * A.T @ Y + 2 * centre), covariance.diagonal())
    assert posterior.exact == (sampler != "ugla")


@pytest.mark.parametrize("sampler", ["hmc", "gibbs", "mh", "cwmh"])
def test_lmrf_posterior_matches_quadrature(sampler):
    def log_density(x):
        return -4 * misfit(x) - 3 * np.abs(x @ difference_matrix((2,), "zero").T).sum(1)

    posterior = Problem(A, Y, LMRF(3, "zero"), GaussianNoise(4)).sample(
        9600, 1600, chains=16, sampler=sampler
    )
    assert_moments(posterior.draws, *quadrature(log_density, (-3, 3), (-3, 3)))


def test_fast_sampler_is_within_its_stated_bias_of_quadrature():
    """Here 2,400 values are independent copies of one posterior."""
    mean, variance = quadrature(
        lambda x: (-2 * (x - 0.6) ** 2 - 5 * np.abs(x))[:, 0], (-4, 4), points=4001
    )
    posterior = Problem(
        Identity((2400,)), np.full(2400, 0.6), Laplace(5), GaussianNoise(4)
    ).sample()
    assert posterior.sampler == "fast"
    assert posterior.mean.mean() == pytest.approx(mean[0], abs=0.04 * variance[0] ** 0.5)
    assert posterior.std.mean() == pytest.approx(variance[0] ** 0.5, rel=0.03)


def test_ugla_is_near_but_not_at_the_lmrf_posterior():
    mean, variance = quadrature(lambda x: -4 * misfit(x) - 3 * np.abs(x).sum(1), (-3, 3), (-3, 3))
    posterior = Problem(A, Y, Laplace(3), GaussianNoise(4)).sample(
        6400, 800, chains=16, sampler="ugla"
    )
    np.testing.assert_allclose(posterior.mean, mean, atol=0.6 * variance.min() ** 0.5)
    np.testing.assert_allclose(posterior.std, variance**0.5, rtol=0.3)


@pytest.mark.parametrize("sampler", ["hmc", "mh", "pcn"])
def test_poisson_posterior_matches_quadrature(sampler):
    design, counts = np.abs(A), np.array([7, 2, 0])

    def log_density(x):
        rates = x @ design.T + 0.5
        fit = (counts * np.log(rates.clip(1e-300)) - rates).sum(1) - 0.1 * ((x - 2) ** 2).sum(1)
        return np.where(rates.min(1) > 0, fit, -np.inf)

    problem = Problem(design, counts, Gaussian(0.2, 2), PoissonNoise(background=0.5))
    posterior = problem.sample(9600, 1600, chains=16, sampler=sampler)
    assert_moments(posterior.draws, *quadrature(log_density, (-8, 14), (-8, 12)))


@pytest.mark.parametrize("sampler", ["auto", "pcn"])
def test_nonlinear_posterior_matches_quadrature(sampler):
    def log_density(x):
        return -4.5 * ((np.exp(x) + 0.3 * x[:, ::-1] - [2, 0.7]) ** 2).sum(1) - (x**2).sum(1) / 2

    problem = Problem(
        lambda x: x.exp() + 0.3 * x.flip(0), np.array([2, 0.7]), Gaussian(1), GaussianNoise(9), (2,)
    )
    posterior = problem.sample(1600 if sampler == "auto" else 8000, 400, sampler=sampler)
    assert_moments(posterior.draws, *quadrature(log_density, (-5, 3), (-5, 3)))


def test_both_precisions_match_quadrature_of_their_marginal():
    rng = np.random.default_rng(0)
    blur = Convolution(np.array([0.2, 0.5, 0.3]), (12,), "zero")
    dense, differences = matrix(blur, (12,)), difference_matrix((12,), "zero")
    y = blur(np.sin(np.arange(12) / 2)) + 0.2 * rng.standard_normal(12)
    spread, vectors = np.linalg.eigh(dense @ np.linalg.inv(differences.T @ differences) @ dense.T)

    def log_density(logs):
        noise, prior = np.exp(logs).T[..., None]
        variance = spread / prior + 1 / noise
        evidence = -((vectors.T @ y) ** 2 / variance + np.log(variance)).sum(1) / 2
        return evidence + 2 * logs.sum(1) - 0.1 * noise[:, 0] - 0.5 * prior[:, 0]

    problem = Problem(blur, y, GMRF(Gamma(2, 0.5), "zero"), GaussianNoise(Gamma(2, 0.1)))
    hyper = problem.sample(4800, chains=16).hyper
    logs = np.log(np.stack([hyper["noise_precision"], hyper["prior_precision"]], -1))
    assert_moments(logs, *quadrature(log_density, (-2, 7), (-4, 5)))


@pytest.mark.parametrize("sampler", ["hmc", "gibbs"])
def test_lmrf_rate_counts_the_rank_of_the_differences(sampler):
    """On a circle of two samples D has two rows but rank one."""

    def log_density(points):
        x, log_rate = points[:, :2], points[:, 2]
        return (
            -4 * misfit(x) + 4 * log_rate - np.exp(log_rate) * (2 + 2 * np.abs(x[:, 0] - x[:, 1]))
        )

    problem = Problem(A, Y, LMRF(Gamma(3, 2), "periodic"), GaussianNoise(4))
    posterior = problem.sample(6400, 1600, chains=16, sampler=sampler)
    draws = np.dstack([posterior.draws, np.log(posterior.hyper["prior_rate"])])
    assert_moments(draws, *quadrature(log_density, (-2, 3), (-2, 3), (-4, 3), points=121))


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(
    "kernel", [psf.gaussian(1.2, 6), psf.shake(7, seed=1)], ids=["separable", "shake"]
)
def test_large_gaussian_posterior_matches_dense_algebra(boundary, kernel):
    """Too large for the dense basis, so this goes through the transforms."""
    rng, blur = np.random.default_rng(0), Convolution(kernel, (12, 15), boundary)
    y = rng.random((12, 12, 15))
    ends = "periodic" if boundary == "periodic" else "reflexive"
    dense = matrix(lambda x: convolve(x, kernel, boundary), blur.input_shape)
    differences = difference_matrix(blur.input_shape, ends)
    covariance = np.linalg.inv(400 * dense.T @ dense + 20 * differences.T @ differences)
    posterior = Problem(blur, y, GMRF(20, ends), GaussianNoise(400)).sample(600)
    mean = 400 * y.reshape(12, -1) @ dense @ covariance
    scores = (posterior.mean.reshape(12, -1) - mean) / covariance.diagonal() ** 0.5
    assert np.sqrt(np.mean(scores**2)) < 2 / np.sqrt(posterior.diagnostics["x"]["ess"])
    variance = (posterior.std**2).reshape(12, -1).mean(0)
    np.testing.assert_allclose(variance, covariance.diagonal(), rtol=0.25)
    assert np.mean(variance / covariance.diagonal()) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("boundary", ["periodic", "zero", "reflexive"])
def test_fast_sampler_agrees_with_an_exact_one(boundary):
    blur = Convolution(psf.gaussian(1.5, 10), (48, 45), boundary)
    truth = np.kron(np.random.default_rng(0).random((6, 5)), np.ones((8, 9)))
    y = blur(truth) + 0.01 * np.random.default_rng(1).standard_normal(truth.shape)
    problem = Problem(blur, y, LMRF(Gamma(1, 1e-4), boundary), GaussianNoise(1e4))
    fast, exact = problem.sample(800), problem.sample(800, sampler="hmc")
    assert (fast.sampler, fast.exact) == ("fast", False)
    assert np.median(fast.std / exact.std) == pytest.approx(1, abs=0.03)
    assert fast.hyper["prior_rate"].mean() == pytest.approx(
        exact.hyper["prior_rate"].mean(), rel=0.03
    )


@pytest.mark.parametrize("prior", [Laplace(8), Gaussian(30), GMRF(50, "zero")], ids=repr)
def test_intervals_cover_a_truth_drawn_from_the_prior(prior):
    rng, shape = np.random.default_rng(0), (64, 64)
    truth = rng.laplace(0, 1 / 8, shape) if prior == Laplace(8) else rng.normal(0, 30**-0.5, shape)
    if isinstance(prior, GMRF):
        values, vectors = np.linalg.eigh(
            difference_matrix((64,), "zero").T @ difference_matrix((64,), "zero")
        )
        truth = (
            vectors
            @ (rng.standard_normal(shape) / np.sqrt(50 * (values[:, None] + values)))
            @ vectors.T
        )
    blur = Convolution(psf.gaussian(1.0, 6), shape, "reflexive")
    y = blur(truth) + 0.01 * rng.standard_normal(shape)
    posterior = Problem(blur, y, prior, GaussianNoise(1e4)).sample(600)
    for level in 0.5, 0.95:
        lower, upper = posterior.interval(level)
        assert np.mean((lower < truth) & (truth < upper)) == pytest.approx(level, abs=0.025)


def test_two_parts_match_quadrature():
    def log_density(x):
        return -12.5 * (x.sum(1) - 1.5) ** 2 - 2 * (x[:, 0] - 0.4) ** 2 - 2 * np.abs(x[:, 1])

    priors = {"smooth": Gaussian(4, 0.4), "sparse": Laplace(2)}
    for sampler in "hmc", "gibbs":
        problem = Problem(np.eye(1), np.array([1.5]), priors, GaussianNoise(25))
        posterior = problem.sample(4800, 1600, chains=16, sampler=sampler)
        draws = np.dstack([posterior.part(name).draws for name in priors])
        assert_moments(draws, *quadrature(log_density, (-3, 4), (-3, 4)))
