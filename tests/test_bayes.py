import json
import runpy
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from helpers import difference_matrix
from scipy import optimize, sparse
from scipy.sparse.linalg import LinearOperator

from unmar import InputError
from unmar.bayes import (
    GMRF,
    LMRF,
    ConvergenceWarning,
    Gamma,
    Gaussian,
    GaussianNoise,
    Laplace,
    PoissonNoise,
    Posterior,
    Problem,
)
from unmar.bayes.samplers.hamiltonian import Dynamics
from unmar.operators import Convolution, Identity, Mask, psf
from unmar.testproblems import deconvolution_1d, deconvolution_2d

RNG = np.random.default_rng(0)
A, Y = RNG.normal(size=(9, 6)), RNG.normal(size=9)
NOISE, VAGUE = GaussianNoise(4), Gamma(1, 1e-4)


@pytest.fixture(scope="module")
def posterior():
    case = deconvolution_1d(32)
    return Problem(case.operator, case.data, GMRF(VAGUE), GaussianNoise(VAGUE)).sample(800)


@pytest.mark.parametrize(
    "operator",
    [
        A,
        torch.tensor(A),
        sparse.csr_array(A),
        LinearOperator(A.shape, matvec=A.__matmul__, rmatvec=A.T.__matmul__),
        lambda x: torch.tensor(A) @ x.flatten(),
    ],
    ids=["array", "tensor", "sparse", "scipy", "function"],
)
def test_every_form_of_operator_gives_the_closed_form_mode(operator):
    differences = difference_matrix((2, 3), "reflexive")
    expected = np.linalg.solve(4 * A.T @ A + 3 * differences.T @ differences, 4 * A.T @ Y)
    problem = Problem(operator, Y, GMRF(3), NOISE, shape=(2, 3))
    np.testing.assert_allclose(problem.map().ravel(), expected, atol=1e-9)
    assert problem.sample(400).sampler == "gaussian"


def test_laplace_mode_is_soft_thresholding():
    found = Problem(Identity((9,)), Y, Laplace(2), NOISE).map()
    np.testing.assert_allclose(found, np.sign(Y) * np.maximum(np.abs(Y) - 0.5, 0), atol=2e-3)


def test_lmrf_mode_matches_the_dual_problem():
    y, differences = RNG.normal(size=(6, 8)), difference_matrix((6, 8), "periodic")
    dual = optimize.lsq_linear(differences.T, y.ravel(), (-0.25, 0.25), tol=1e-12).x
    found = Problem(
        Convolution(np.ones((1, 1)), (6, 8), "periodic"), y, LMRF(1, "periodic"), NOISE
    ).map()
    np.testing.assert_allclose(found.ravel(), y.ravel() - differences.T @ dual, atol=3e-3)


def test_poisson_mode_solves_its_quadratic():
    counts = np.array([0, 1, 5, 40])
    found = Problem(np.eye(4), counts, Gaussian(0.5, 6), PoissonNoise()).map()
    np.testing.assert_allclose(found, 2 + np.sqrt(4 + 2 * counts), rtol=1e-5)


def test_the_answer_follows_the_scale_of_the_data():
    case = deconvolution_2d(48, boundary="reflexive")

    def solve(scale):
        priors = LMRF(Gamma(1, 1e-4 * scale)), GaussianNoise(Gamma(1, 1e-4 * scale**2))
        return Problem(case.operator, scale * case.data, *priors).sample(600)

    small, large = solve(1), solve(65535)
    assert np.median(large.std / small.std) == pytest.approx(65535, rel=0.04)
    for found, scale in (small, 1), (large, 65535):
        assert found.hyper["noise_precision"].mean() ** -0.5 == pytest.approx(
            case.noise * scale, rel=0.05
        )


def test_colour_keeps_its_layout_and_a_tensor_its_type():
    blur, y = Convolution(psf.gaussian(1), (10, 12)), RNG.random((10, 12, 3))
    last = Problem(blur, y, GMRF(5), NOISE).sample(400)
    first = Problem(blur, torch.tensor(y).permute(2, 0, 1).float(), GMRF(5), NOISE).sample(400)
    assert last.draws.shape == (4, 100, 10, 12, 3)
    assert first.mean.dtype == first.interval()[0].dtype == torch.float32
    np.testing.assert_allclose(first.mean.permute(1, 2, 0), last.mean, atol=0.15)


def test_masked_values_do_not_count_as_measurements():
    known = RNG.random(600) > 0.5
    y = np.where(known, 0.1 * RNG.standard_normal(600), 7)
    found = Problem(Mask(known), y, Gaussian(1e6), GaussianNoise(VAGUE)).sample(400)
    assert found.hyper["noise_precision"].mean() == pytest.approx(1 / y[known].var(), rel=0.03)


def test_thinning_bounds_memory_and_leaves_the_moments_alone():
    problem = Problem(A, Y, Gaussian(1), NOISE)
    whole, thin = problem.sample(2000), problem.sample(2000, memory=2000)
    assert thin.draws.nbytes <= 2200
    np.testing.assert_array_equal(thin.draws, whole.draws[:, :: thin.thinning])
    np.testing.assert_allclose(thin.std, whole.draws.std((0, 1), ddof=1))
    np.testing.assert_allclose(thin.interval(), whole.interval(), atol=0.25 * whole.std.max())


def test_another_seed_gives_other_draws():
    problem = Problem(A, Y, Gaussian(1), NOISE)
    assert not np.array_equal(problem.sample(400, seed=1).draws, problem.sample(400, seed=2).draws)


def test_a_chain_that_has_not_converged_says_so():
    case = deconvolution_1d()
    with pytest.warns(ConvergenceWarning, match="not converged"):
        found = Problem(case.operator, case.data, LMRF(20), GaussianNoise(1e4)).sample(
            100, 20, sampler="mh"
        )
    assert "Warning" in repr(found)


def test_diagnostics_and_export(posterior):
    assert posterior.converged
    assert posterior.ess.shape == posterior.rhat.shape == (32,)
    assert posterior.ess.min() > 300
    assert posterior.rhat.max() < 1.03
    exported = posterior.to_arviz()["posterior"]
    np.testing.assert_allclose(exported["x"].mean(["chain", "draw"]), posterior.mean, atol=1e-12)
    np.testing.assert_array_equal(exported["prior_precision"], posterior.hyper["prior_precision"])


def test_saving_and_loading_lose_nothing(posterior, tmp_path):
    posterior.save(tmp_path / "result")
    loaded = Posterior.load(tmp_path / "result")
    np.testing.assert_equal(vars(loaded), {name: getattr(posterior, name) for name in vars(loaded)})
    (tmp_path / "junk").write_text("junk")
    with pytest.raises(InputError, match="not a readable"):
        Posterior.load(tmp_path / "junk")


def test_format_one_still_opens_and_a_newer_one_is_refused(tmp_path):
    draws = RNG.random((2, 8, 3))
    facts = {"sampler": "hmc", "exact": True, "bias": None, "faults": 0, "thinning": 1, "parts": []}
    arrays = {
        "mean": draws[0, 0],
        "std": draws[0, 1],
        "draws": draws,
        "watched": draws,
        "hyper.prior_rate": draws[..., 0],
    }
    for version in 1, 99:
        np.savez(
            tmp_path / f"{version}.npz",
            unmar_posterior=json.dumps({"version": version, **facts}),
            **arrays,
        )
    np.testing.assert_array_equal(
        Posterior.load(tmp_path / "1.npz").hyper["prior_rate"], draws[..., 0]
    )
    with pytest.raises(InputError, match="newer"):
        Posterior.load(tmp_path / "99.npz")


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Problem(A, Y[:5], Gaussian(1), NOISE), "the data are"),
        (lambda: Problem(A, Y, Gaussian(1), NOISE, shape=(4, 2)), "does not suit"),
        (lambda: Problem(A, Y * np.nan, Gaussian(1), NOISE), "NaN"),
        (lambda: Problem(A, -np.ones(9), Gaussian(1), PoissonNoise()), "negative"),
        (lambda: Problem(A, Y, Gaussian(0), NOISE), "positive"),
        (lambda: Problem(A, Y, Gaussian(1, np.ones(5)), NOISE), "mean"),
        (lambda: Problem(A, Y, LMRF(Gamma(0, 0)), NOISE), "improper"),
        (lambda: Problem(A - A.mean(1, keepdims=True), Y, LMRF(1), NOISE), "improper"),
        (lambda: Problem(A, Y, {"a": GMRF(1), "b": LMRF(1)}, NOISE), "improper"),
        (lambda: Problem(torch.sin, Y, Gaussian(1), NOISE), "shape="),
        (lambda: Problem(torch.log, Y, Gaussian(1), NOISE, (9,)), "start="),
        (lambda: Problem(A, Y, LMRF(1), NOISE).sample(sampler="pcn"), "Gaussian prior"),
        (lambda: Problem(A, Y, LMRF(1), NOISE).sample(sampler="gaussian"), "Gaussian or GMRF"),
        (lambda: Problem(A, Y, LMRF(1), NOISE).sample(sampler="nuts"), "unknown sampler"),
    ],
)
def test_an_impossible_model_is_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


@pytest.mark.parametrize("name", ["deblurring", "heat", "poisson_equation", "pipe_ct"])
def test_example_converges_and_covers_its_truth(name, tmp_path, monkeypatch):
    script = Path(__file__).parents[1] / "examples" / f"{name}.py"
    monkeypatch.chdir(tmp_path)
    made = runpy.run_path(str(script))
    lower, upper = made["posterior"].interval()
    assert made["posterior"].converged
    assert np.mean(np.asarray((lower <= made["truth"]) & (made["truth"] <= upper))) > 0.9
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000


def test_a_posterior_shows_itself_in_a_notebook(posterior):
    assert imagecodecs.png_decode(posterior._repr_png_()).std() > 10


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("sampler", ["fast", "hmc"])
def test_sampling_on_cuda_agrees_with_the_cpu(sampler):
    case = deconvolution_2d(48)
    problem = Problem(case.operator, case.data, LMRF(10), GaussianNoise(0.0036**-2))
    cpu, cuda = (problem.sample(sampler=sampler, device=device) for device in ("cpu", "cuda"))
    assert np.median(np.abs(cpu.mean - cuda.mean) / cpu.std) < 0.2


@pytest.mark.parametrize("boundary", ["periodic", "zero", "unknown"])
def test_a_path_keeps_every_tensor_on_its_device(boundary):
    """PyTorch's meta device holds no values, but like CUDA it will not mix with the CPU."""
    blur = Convolution(psf.shake(9), (48, 48), boundary)
    model = Problem(blur, RNG.random((48, 48)), LMRF(10), NOISE)._model
    dynamics = Dynamics(replace(model, device="meta"), model.centre)
    velocity = dynamics.velocity(torch.Generator(), model.centre.x)
    x, *_ = dynamics.leapfrog(model.centre.x.to("meta"), velocity, 0.1, 2)
    assert (x.device.type, x.shape) == ("meta", model.centre.x.shape)
