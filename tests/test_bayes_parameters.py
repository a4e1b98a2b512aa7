"""Unknown parameters of the operator, against quadrature of their marginal posterior."""

import numpy as np
import pytest
from helpers import convolve, difference_matrix, matrix
from posteriors import A, Y, assert_moments, quadrature
from scipy import fft, stats

from unmar import InputError
from unmar.bayes import (
    GMRF,
    Gamma,
    Gaussian,
    GaussianNoise,
    Laplace,
    PoissonNoise,
    Posterior,
    Problem,
    Uniform,
)
from unmar.operators import Convolution, psf

pytestmark = pytest.mark.filterwarnings("error::unmar.bayes.ConvergenceWarning")


def test_motion_matches_quadrature_with_the_image_integrated_out(tmp_path):
    rng, shape = np.random.default_rng(0), (24, 24)

    def transfer(length, angle):
        return fft.fft2(np.roll(np.pad(psf.line(length, angle, 15), (0, 9)), -7, (0, 1)))

    y = fft.ifft2(fft.fft2(rng.standard_normal(shape)) * transfer(7, 150)).real
    y += 0.1 * rng.standard_normal(shape)
    power = np.abs(fft.fft2(y, norm="ortho")) ** 2

    def log_density(points):
        variances = (np.abs(transfer(*point)) ** 2 + 0.01 for point in points)
        return np.array([-np.sum(np.log(v) + power / v) / 2 for v in variances])

    posterior = Problem(
        lambda length, angle: Convolution(psf.line(length, angle, 15), shape, "periodic"),
        y,
        Gaussian(1),
        GaussianNoise(100),
        parameters={"length": Uniform(2, 12), "angle": Uniform(0, 180)},
    ).sample(600, 60, chains=2)
    draws = np.dstack([posterior.hyper["length"], posterior.hyper["angle"]])
    assert_moments(draws, *quadrature(log_density, (6, 8), (142, 158), points=31))
    posterior.save(tmp_path / "motion.npz")
    np.testing.assert_equal(Posterior.load(tmp_path / "motion.npz").hyper, posterior.hyper)


def test_width_noise_and_signal_match_dense_algebra_with_an_unknown_boundary():
    def kernel(width):
        return psf.gaussian(width, 7).sum(0)

    rng, differences = np.random.default_rng(0), difference_matrix((26,), "zero")
    prior = np.linalg.inv(differences.T @ differences)
    y = convolve(rng.multivariate_normal(np.zeros(26), prior), kernel(1.2), "unknown")
    y += 0.1 * rng.standard_normal(20)
    points, logs, means, variances = [], [], [], []
    for width in np.linspace(0.5, 2.5, 61)[:-1] + 1 / 60:
        blur = matrix(lambda x, width=width: convolve(x, kernel(width), "unknown"), (26,))
        for log_precision in np.linspace(1, 7, 41):
            marginal = blur @ prior @ blur.T + np.exp(-log_precision) * np.eye(20)
            gain = prior @ blur.T @ np.linalg.inv(marginal)
            evidence = -(y @ np.linalg.solve(marginal, y) + np.linalg.slogdet(marginal)[1]) / 2
            logs.append(evidence + 3 * log_precision - 0.03 * np.exp(log_precision))
            means.append(np.r_[width, log_precision, gain @ y])
            variances.append(np.r_[0, 0, (prior - gain @ blur @ prior).diagonal()])
    weights, points = np.exp(logs - np.max(logs)), np.array(means)
    mean = np.average(points, 0, weights)
    variance = np.average(variances + (points - mean) ** 2, 0, weights)

    posterior = Problem(
        lambda width: Convolution(kernel(width), (20,), "unknown"),
        y,
        GMRF(1, "zero"),
        GaussianNoise(Gamma(3, 0.03)),
        parameters={"width": Uniform(0.5, 2.5)},
    ).sample(500, 40, chains=2)
    hyper = posterior.hyper["width"], np.log(posterior.hyper["noise_precision"])
    assert_moments(np.dstack([*hyper, posterior.draws]), mean, variance)


def test_completing_the_data_of_an_unknown_boundary_keeps_the_marginal():
    def kernel(tail):
        return np.array([[1 - tail, tail / 2], [0, tail / 2]])

    rng = np.random.default_rng(0)
    y = convolve(rng.standard_normal((18, 18)), kernel(0.3), "unknown")
    y = (y + 0.2 * rng.standard_normal(y.shape)).ravel()
    first, last = (
        matrix(lambda x, t=t: convolve(x, kernel(t), "unknown"), (18, 18)) for t in (0, 1)
    )

    def log_density(tails):
        blurs = (first + tail * (last - first) for tail in tails[:, 0])
        marginals = (blur @ blur.T + 0.04 * np.eye(len(y)) for blur in blurs)
        return (
            np.array([-y @ np.linalg.solve(m, y) - np.linalg.slogdet(m)[1] for m in marginals]) / 2
        )

    posterior = Problem(
        lambda tail: Convolution(kernel(tail), (17, 17), "unknown"),
        y.reshape(17, 17),
        Gaussian(1),
        GaussianNoise(25),
        parameters={"tail": Uniform(0, 0.6)},
    ).sample(500, 40, chains=2)
    assert_moments(posterior.hyper["tail"], *quadrature(log_density, (0, 0.6), points=41))


def test_a_laplace_prior_with_an_unknown_rate_matches_quadrature():
    """The Gaussian approximation is wrong here, so the accept step has to mend it."""

    def log_density(points):
        x, gain, log_rate = points.T
        fit = -2 * ((np.outer(x * gain, A[:, 0]) - Y) ** 2).sum(1)
        prior = 4 * log_rate - np.exp(log_rate) * (1 + np.abs(x))
        return fit + prior + 3 * np.log(gain) - 3 * gain

    posterior = Problem(
        lambda gain: gain * A[:, :1],
        Y,
        Laplace(Gamma(3, 1)),
        GaussianNoise(4),
        parameters={"gain": Gamma(4, 3)},
    ).sample(700, 60, chains=2)
    hyper = posterior.hyper["gain"], np.log(posterior.hyper["prior_rate"])
    expected = quadrature(log_density, (-2, 5), (0.01, 6), (-3, 3), points=91)
    assert_moments(np.dstack([posterior.draws, *hyper]), *expected)


def test_bounds_counts_and_a_scipy_prior_combine():
    counts = np.array([3, 0, 1])

    def log_density(points):
        x, offset = points.T
        rates = np.outer(x, A[:, 0] + 1) * np.exp(offset)[:, None] + 0.5
        return (counts * np.log(rates) - rates).sum(1) - x**2 / 2 - 2 * offset**2

    posterior = Problem(
        lambda offset: np.exp(offset) * (A[:, :1] + 1),
        counts,
        Gaussian(1),
        PoissonNoise(0.5),
        parameters={"offset": stats.norm(0, 0.5)},
        bounds=(0, None),
    ).sample(600, 60, chains=2)
    expected = quadrature(log_density, (0.005, 5.005), (-2.5, 2.5), points=501)
    assert_moments(np.dstack([posterior.draws, posterior.hyper["offset"]]), *expected)


def blur(width):
    return Convolution(psf.gaussian(width), (8, 8), "unknown")


@pytest.mark.parametrize(
    ("operator", "parameters", "cause"),
    [
        (blur, {"width": (1, 2)}, "Uniform, Gamma or"),
        (blur, {"radius": Uniform(1, 2)}, "takes radius"),
        (blur(1), {"x": Uniform(1, 2)}, "an operator already"),
        (blur, {"width": Uniform(1, 2)}, "fixed size"),
        (lambda x: blur(x), {"x": Uniform(1, 2)}, "both called 'x'"),
    ],
)
def test_unusable_parameters_are_refused(operator, parameters, cause):
    with pytest.raises(InputError, match=cause):
        Problem(operator, np.ones((8, 8)), GMRF(1), GaussianNoise(1), parameters=parameters).map()
