"""Bounds, priors given as code, and kinds of data, against dense algebra or quadrature."""

import numpy as np
import pytest
import torch
from helpers import convolve, difference_matrix, matrix, photo, psnr
from posteriors import A, Y, assert_moments, misfit, quadrature
from scipy import optimize, stats
from torch._subclasses import FakeTensorMode

from unmar import InputError
from unmar.bayes import (
    GMRF,
    LMRF,
    ConvergenceWarning,
    Denoiser,
    Gamma,
    Gaussian,
    GaussianNoise,
    LogDensity,
    MultivariateGaussian,
    PoissonNoise,
    Problem,
    Proximal,
)
from unmar.operators import Chain, Convolution, Differences, Identity, Mask, psf
from unmar.operators.adapters import as_operator
from unmar.priors import Prior
from unmar.solvers.normal import diagonalise

pytestmark = pytest.mark.filterwarnings("error::unmar.bayes.ConvergenceWarning")
NOISE, MANY = GaussianNoise(4), {"draws": 4800, "warmup": 1600, "chains": 32}


def midpoints(low, high, points=301):
    return low + (high - low) / points / 2, high - (high - low) / points / 2


def gaussian(precision, pull):
    covariance = np.linalg.inv(precision)
    return covariance @ pull, covariance.diagonal()


@pytest.mark.parametrize(
    ("sampler", "lower", "upper"),
    [("auto", 0.9, None), ("auto", [0, -1], [0.4, 0.3]), ("mh", None, [0.2, np.inf])],
)
def test_bounded_posterior_matches_quadrature(sampler, lower, upper):
    lows, highs = np.broadcast_arrays(lower or [-3, -3], np.minimum(upper or [4, 4], 4))
    problem = Problem(A, Y, Gaussian(2), NOISE, bounds=(lower, upper))
    posterior = problem.sample(sampler=sampler, **MANY | {"draws": 9600})
    assert (posterior.draws >= (lower or -np.inf)).all()
    assert (posterior.draws <= (upper or np.inf)).all()
    expected = quadrature(
        lambda x: -4 * misfit(x) - (x**2).sum(1), *map(midpoints, lows, highs, strict=True)
    )
    assert_moments(posterior.draws, *expected)
    rows, targets = np.r_[2 * A, 2**0.5 * np.eye(2)], np.r_[2 * Y, 0, 0]
    mode = optimize.lsq_linear(rows, targets, (lows, highs), tol=1e-12).x
    np.testing.assert_allclose(problem.map(), mode, atol=1e-5)


def test_positivity_leaves_an_unknown_precision_its_own_posterior():
    def log_density(points):
        x, log_precision = points[:, :2], points[:, 2]
        return -4 * misfit(x) + 4 * log_precision - np.exp(log_precision) * (1 + (x**2).sum(1) / 2)

    posterior = Problem(A, Y, Gaussian(Gamma(3, 1)), NOISE, bounds=(0, None)).sample(**MANY)
    draws = np.dstack([posterior.draws, np.log(posterior.hyper["prior_precision"])])
    ranges = midpoints(0, 3, 81), midpoints(0, 3, 81), (-3, 3.5)
    assert_moments(draws, *quadrature(log_density, *ranges, points=81))


def test_a_large_bounded_posterior_is_a_truncated_normal():
    y = np.linspace(-2, 2, 2400)
    posterior = Problem(Identity((2400,)), y, Gaussian(1), NOISE, bounds=(0, None)).sample(400, 200)
    truth = stats.truncnorm(-0.8 * y * 5**0.5, np.inf, 0.8 * y, 5**-0.5)
    for part in np.split(np.arange(2400), 4):
        assert posterior.mean[part].mean() == pytest.approx(truth.mean()[part].mean(), rel=0.02)
        assert posterior.std[part].mean() == pytest.approx(truth.std()[part].mean(), rel=0.03)


@pytest.mark.parametrize("sampler", ["auto", "pcn"])
def test_a_full_covariance_matches_its_closed_form(sampler):
    covariance, mean = np.array([[1.0, -0.45], [-0.45, 0.3]]), np.array([0.5, -1.0])
    posterior = Problem(A, Y, MultivariateGaussian(covariance, mean, 2), NOISE).sample(
        sampler=sampler, **MANY | {"draws": 9600}
    )
    precision = 2 * np.linalg.inv(covariance)
    assert_moments(
        posterior.draws, *gaussian(4 * A.T @ A + precision, 4 * A.T @ Y + precision @ mean)
    )


@pytest.mark.parametrize(("library", "sampler"), [(torch, "hmc"), (np, "mh")])
def test_a_log_density_matches_quadrature(library, sampler):
    prior = LogDensity(lambda x: -2 * library.log1p(9 * x**2).sum() - (x[0] - x[1]) ** 2)
    posterior = Problem(A, Y, prior, NOISE).sample(800 if library is torch else 6000, 200)
    assert posterior.sampler == sampler

    def log_density(x):
        return -4 * misfit(x) - 2 * np.log1p(9 * x**2).sum(1) - (x[:, 0] - x[:, 1]) ** 2

    assert_moments(posterior.draws, *quadrature(log_density, (-3, 3), (-3, 3)))


def test_myula_matches_quadrature_of_the_moreau_envelope():
    def log_density(points):
        x, log_precision = points[:, :2], points[:, 2]
        huber = np.where(np.abs(x) < 0.06, x**2 / 0.04, 3 * np.abs(x) - 0.09).sum(1)
        return 5.5 * log_precision - np.exp(log_precision) * (1 + misfit(x)) - huber

    prior = Proximal(lambda x, step: x - x.clip(-3 * step, 3 * step), smoothing=0.02)
    posterior = Problem(A, Y, prior, GaussianNoise(Gamma(4, 1))).sample(2400, 480, chains=16)
    assert (posterior.sampler, posterior.exact) == ("langevin", False)
    draws = np.dstack([posterior.draws, np.log(posterior.hyper["noise_precision"])])
    assert_moments(draws, *quadrature(log_density, (-2, 2.5), (-2, 2.5), (-2, 3), points=121))


class Wiener(Prior):
    """The exact denoiser of Gaussian images of 4 x 4 pixels."""

    differences = difference_matrix((4, 4), "zero")
    covariance = np.linalg.inv(100 * differences.T @ differences)

    def denoise(self, x, sigma):
        gain = self.covariance @ np.linalg.inv(self.covariance + sigma**2 * np.eye(16))
        return 0.5 + ((x - 0.5).flatten(-2) @ torch.tensor(gain).to(x)).reshape(x.shape)


def test_plug_and_play_with_an_exact_denoiser_matches_dense_algebra():
    kernel, y = psf.shake(3, seed=2), np.random.default_rng(0).uniform(0.4, 0.6, (4, 4, 3))
    problem = Problem(Convolution(kernel, (4, 4)), y, Denoiser(0.02, Wiener()), GaussianNoise(900))
    posterior = problem.sample(**MANY)
    blur = matrix(lambda x: convolve(x, kernel), (4, 4))
    prior = np.linalg.inv(Wiener.covariance + 0.02**2 * np.eye(16))
    pull = 900 * blur.T @ y.reshape(16, 3) + prior @ np.full((16, 3), 0.5)
    mean, variance = gaussian(900 * blur.T @ blur + prior, pull)
    assert_moments(posterior.draws.reshape(32, -1, 16, 3), mean, variance[:, None])


def test_the_builtin_denoiser_beats_a_gaussian_prior_and_covers_the_truth():
    truth, blur = photo("camera", 96)[16:48, 32:64] / 255, Convolution(psf.gaussian(1), (32, 32))
    y = blur(truth) + 0.02 * np.random.default_rng(0).standard_normal(truth.shape)
    with pytest.warns(ConvergenceWarning):
        learned = Problem(blur, y, Denoiser(), GaussianNoise(2500)).sample(60, 20, chains=2)
    smooth = Problem(blur, y, GMRF(Gamma(1, 1e-4)), GaussianNoise(2500)).map()
    assert psnr(learned.mean, truth, 1) > psnr(smooth, truth, 1) + 0.5
    assert np.mean(np.abs(learned.mean - truth) < 2 * learned.std) > 0.9


def test_a_precision_for_each_datum_matches_dense_algebra():
    rng, kernel = np.random.default_rng(0), psf.shake(3, seed=2)
    y, precisions = rng.random((5, 6, 3)), rng.choice([0, 10, 1000], (5, 6, 3))
    problem = Problem(Convolution(kernel, (5, 6)), y, Gaussian(3), GaussianNoise(precisions))
    blur, posterior = matrix(lambda x: convolve(x, kernel), (5, 6)), problem.sample(800)
    for channel in range(3):
        weighted = blur.T * precisions[..., channel].ravel()
        mean, variance = gaussian(
            weighted @ blur + 3 * np.eye(30), weighted @ y[..., channel].ravel()
        )
        assert_moments(posterior.draws[..., channel].reshape(4, -1, 30), mean, variance)
        np.testing.assert_allclose(problem.sensitivity(y)[..., channel].ravel(), mean, atol=1e-6)


def test_weights_scale_an_unknown_precision_and_zeros_do_not_count():
    weights, y = np.array([0, 1, 4, 0, 9, 1]), np.array([50, 0.3, -0.2, 9, 0.1, -0.5])
    problem = Problem(np.eye(6), y, Gaussian(1e10), GaussianNoise(Gamma(2, 1), weights))
    truth = stats.gamma(2 + 4 / 2, scale=1 / (1 + weights @ y**2 / 2))
    assert_moments(problem.sample(**MANY).hyper["noise_precision"], truth.mean(), truth.var())


@pytest.mark.parametrize("sampler", ["auto", "pcn"])
def test_two_data_sets_with_different_noise_match_quadrature(sampler):
    design, counts = np.array([[2.0, 1.0], [0.5, 3.0]]), np.array([9, 4])

    def log_density(points):
        x, log_precision = points[:, :2], points[:, 2]
        rates = (x @ design.T + 5).clip(1e-300)
        fit = 4.5 * log_precision - np.exp(log_precision) * (1 + misfit(x))
        return fit + (counts * np.log(rates) - rates).sum(1) - (x**2).sum(1)

    posterior = Problem(
        {"scan": A, "camera": design},
        {"scan": Y, "camera": counts},
        Gaussian(2),
        {"scan": GaussianNoise(Gamma(3, 1)), "camera": PoissonNoise(5)},
    ).sample(sampler=sampler, **MANY)
    draws = np.dstack([posterior.draws, np.log(posterior.hyper["scan_noise_precision"])])
    assert_moments(draws, *quadrature(log_density, (-2, 3), (-2, 3), (-3, 3), points=81))


def test_a_nonlinear_numpy_model_matches_quadrature():
    def model(x):
        if np.abs(x).max() > 100:
            raise np.linalg.LinAlgError("the solver failed")
        x[:] = np.exp(x) + 0.3 * x[::-1]
        return x

    def log_density(x):
        return -4.5 * ((np.exp(x) + 0.3 * x[:, ::-1] - [2, 0.7]) ** 2).sum(1) - (x**2).sum(1) / 2

    problem = Problem(model, np.array([2, 0.7]), Gaussian(1), GaussianNoise(9), (2,))
    posterior = problem.sample(**MANY | {"draws": 12800})
    assert posterior.sampler == "mh"
    assert_moments(posterior.draws, *quadrature(log_density, (-5, 3), (-5, 3)))


def test_a_linear_numpy_model_is_sampled_exactly():
    problem = Problem(lambda x: np.dot(A, x), Y, Gaussian(2), NOISE, (2,))
    np.testing.assert_allclose(problem.map(), gaussian(4 * A.T @ A + 2 * np.eye(2), 4 * A.T @ Y)[0])
    assert problem.sample(400).sampler == "gaussian"


@pytest.mark.parametrize("home", ["cpu", "meta"])
def test_a_function_is_only_called_on_the_device_of_its_constants(home, monkeypatch):
    """Fake tensors hold no values, but refuse to mix devices. Here "meta" stands for a GPU."""
    monkeypatch.setattr("unmar.operators.adapters._is_linear", lambda function: False)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("meta"))
    with FakeTensorMode(allow_non_fake_inputs=True):
        constant, seen = torch.ones(3, dtype=torch.float64, device=home), set()

        def function(x):
            result = (x * constant).exp()
            seen.add(x.device.type)
            return result

        operator = as_operator(function, (3,))
        for device in "cpu", "meta":
            x = torch.zeros(2, 3, device=device)
            assert operator(x).device == operator.pull_back(x, lambda y: y).device == x.device
    assert seen == {home}


@pytest.mark.parametrize(
    "kernel", [psf.shake(7, seed=1), np.ones((1, 4)) / 4], ids=["shake", "row"]
)
@pytest.mark.parametrize("ends", ["periodic", "reflexive"])
def test_an_unknown_border_is_preconditioned_as_dense_algebra_says(kernel, ends):
    blur = Convolution(kernel, (9, 12), "unknown")
    grid, differences = blur.input_shape, difference_matrix(blur.input_shape, ends)
    dense = matrix(lambda x: convolve(x, kernel, "unknown"), grid)
    roots = Chain(blur, Mask(np.ones((9, 12)))), Differences(grid, ends)
    normal = diagonalise(roots, grid, [1e4, 10], 2, dense=False)
    units = torch.eye(dense.shape[1], dtype=torch.float64).reshape(-1, *grid)
    border, basis = normal.border([1e4, 10], units), normal.basis
    extra = basis.synthesise(border(basis.analyse(units))).flatten(1).numpy()
    draws = [border.draw(*pair) for pair in ((units, 0 * units), (0 * units, units))]
    root = basis.synthesise(torch.cat(draws)).flatten(1).numpy()
    np.testing.assert_allclose(root.T @ root, extra, atol=1e-9)
    circular = basis.synthesise(basis.analyse(units) / normal.diagonal([1e4, 10])).flatten(1)
    system = 1e4 * dense.T @ dense + 10 * differences.T @ differences
    values = np.linalg.eigvals((circular.numpy() + extra) @ system).real
    limits = (0.999, 1.001) if (len(kernel), ends) == (1, "periodic") else (0.15, 2.001)
    assert limits[0] < values.min() <= values.max() < limits[1]
    np.testing.assert_allclose(normal.extremes([1e4, 10]), (values.min(), values.max()), rtol=0.1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bounds": (1, 0)}, "lower below"),
        ({"bounds": 0}, "a pair"),
        ({"bounds": (np.zeros(5), None)}, "shape"),
        ({"bounds": ("a", None)}, "a number or an array"),
        ({"noise": GaussianNoise(np.ones(2))}, "each datum"),
        ({"noise": GaussianNoise(np.array([1, -1, 1]))}, "not negative"),
        ({"prior": MultivariateGaussian(np.ones((2, 2)))}, "positive definite"),
        ({"prior": MultivariateGaussian(np.tri(2))}, "symmetric"),
        ({"prior": LogDensity(lambda x: -(x**2))}, "one number"),
        ({"prior": LogDensity(lambda x: x.log().sum())}, "start="),
        ({"prior": Proximal(lambda x, step: x[:1], 1)}, "shape"),
        ({"prior": Proximal(lambda x, step: x, 0)}, "smoothing"),
        ({"prior": Proximal(lambda x, step: x / 2, 1)}, "use the langevin"),
        ({"prior": Denoiser()}, "grey or colour"),
        ({"operator": Identity((4, 4)), "data": np.full((4, 4), 99), "prior": Denoiser()}, "0, 1"),
        ({"data": {"a": Y}}, "each one's name"),
        ({"operator": [A, A], "data": [Y, Y]}, "dictionaries"),
        ({"operator": {"a": A, "b": np.eye(3)}, "data": {"a": Y, "b": Y}}, "share one unknown"),
        ({"operator": lambda x: x.nothing, "shape": (2,)}, "fails on a float64 tensor"),
        ({"operator": np.sin, "shape": (99, 99)}, "LinearOperator"),
    ],
)
def test_an_unusable_model_is_refused(changes, cause):
    arguments = {"operator": A, "data": Y, "prior": LMRF(1), "noise": NOISE} | changes
    with pytest.raises(InputError, match=cause):
        Problem(**arguments).sample(sampler="hmc")
