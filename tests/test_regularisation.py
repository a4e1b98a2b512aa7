import numpy as np
import pytest
import torch
from helpers import convolve, difference_matrix, matrix
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft

from unmar import InputError
from unmar.operators import BOUNDARIES, Convolution, Differences, psf
from unmar.solvers import condition_number, minimum_norm, tikhonov
from unmar.solvers.bases import Cosine, Fourier
from unmar.testproblems import deconvolution_1d, deconvolution_2d

CASE = deconvolution_1d(64, boundary="zero")
DENSE = matrix(CASE.operator, (64,))
ALPHAS = np.geomspace(1e-7, 10, 1500)


def solve(alpha, penalty):
    return np.linalg.solve(DENSE.T @ DENSE + alpha * penalty.T @ penalty, DENSE.T)


@given(
    shape=st.lists(st.integers(1, 7), min_size=1, max_size=2),
    boundary=st.sampled_from(BOUNDARIES[:5]),
)
def test_differences_count_each_pair_once(shape, boundary):
    differences, expected = Differences(shape, boundary), difference_matrix(shape, boundary)
    found = matrix(differences, shape)
    np.testing.assert_allclose(found.T @ found, expected.T @ expected)
    np.testing.assert_allclose(matrix(differences.adjoint, differences.output_shape), found.T)
    assert differences.rank == np.linalg.matrix_rank(found)


@given(shape=st.tuples(st.integers(1, 9), st.integers(1, 9)))
def test_transforms_are_orthonormal(shape):
    x = torch.tensor(np.random.default_rng(0).normal(size=(2, *shape)))
    np.testing.assert_allclose(
        Cosine(shape).analyse(x), fft.dctn(x, axes=(1, 2), norm="ortho"), atol=1e-12
    )
    for basis in Cosine(shape), Fourier(shape):
        np.testing.assert_allclose(basis.synthesise(basis.analyse(x)), x, atol=1e-12)
        np.testing.assert_allclose(
            basis.total(basis.power(basis.analyse(x))), x.square().sum((1, 2))
        )


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(
    "kernel", [psf.gaussian(1, 5), psf.shake(6, seed=2)], ids=["symmetric", "shake"]
)
def test_general_form_matches_dense_algebra(boundary, kernel):
    blur, y = Convolution(kernel, (11, 14), boundary), np.random.default_rng(0).random((14, 11, 14))
    ends = "periodic" if boundary == "periodic" else "reflexive"
    dense = matrix(lambda x: convolve(x, kernel, boundary), blur.input_shape)
    penalty = difference_matrix(blur.input_shape, ends)
    expected = np.linalg.solve(
        dense.T @ dense + 0.01 * penalty.T @ penalty, dense.T @ y.reshape(14, -1).T
    )
    found = tikhonov(blur, y, 0.01, Differences(blur.input_shape, ends))
    np.testing.assert_allclose(found.x.reshape(14, -1), expected.T, atol=1e-6)
    direct = boundary == "periodic" or (boundary == "reflexive" and len(kernel) == 5)
    assert ("conjugate" not in found.route) == direct
    assert found.converged


@pytest.mark.parametrize(
    "penalty", [np.eye(64), difference_matrix((64,), "reflexive")], ids=["standard", "general"]
)
def test_each_rule_finds_what_a_dense_search_finds(penalty):
    inverses = [solve(alpha, penalty) for alpha in ALPHAS]
    residual = np.array([np.linalg.norm(DENSE @ m @ CASE.data - CASE.data) for m in inverses])
    roughness = np.array([np.linalg.norm(penalty @ m @ CASE.data) for m in inverses])
    freedom = 64 - np.array([np.trace(DENSE @ m) for m in inverses])
    dx, dy = np.gradient(np.log(residual)), np.gradient(np.log(roughness))
    curvature = (dx * np.gradient(dy) - dy * np.gradient(dx)) / np.hypot(dx, dy) ** 3
    searched = {
        "gcv": (residual / freedom).argmin(),
        "lcurve": curvature.argmax(),
        "discrepancy": np.abs(residual - 1.01 * CASE.noise * 8).argmin(),
    }
    for rule, index in searched.items():
        found = tikhonov(CASE.operator, CASE.data, rule, penalty, CASE.noise)
        assert found.alpha == pytest.approx(ALPHAS[index], rel=0.06), rule


@pytest.mark.parametrize("rule", ["gcv", "lcurve", "discrepancy"])
def test_rules_work_where_no_transform_diagonalises(rule):
    case = deconvolution_2d(48, psf=psf.shake(9, seed=3), boundary="zero", noise=0.01)
    smooth = Differences((48, 48))

    def error(alpha):
        return np.linalg.norm(
            tikhonov(case.operator, case.data, alpha, smooth, case.noise).x - case.truth
        )

    assert error(rule) < 1.5 * min(map(error, np.geomspace(1e-3, 0.3, 6)))


def test_minimum_norm_is_the_pseudoinverse():
    rng = np.random.default_rng(0)
    deficient, y = rng.normal(size=(8, 3)) @ rng.normal(size=(3, 10)), rng.normal(size=8)
    np.testing.assert_allclose(
        minimum_norm(deficient, y).x, np.linalg.pinv(deficient) @ y, atol=1e-10
    )
    wide, many = Convolution(np.array([0.7, 0.3]), (9,), "unknown"), rng.normal(size=(300, 9))
    np.testing.assert_allclose(
        minimum_norm(wide, many).x, many @ np.linalg.pinv(matrix(wide, (10,))).T, atol=1e-8
    )


def test_condition_number():
    assert condition_number(CASE.operator) == pytest.approx(np.linalg.cond(DENSE), rel=1e-4)
    assert condition_number(CASE.operator, 0.04) == pytest.approx(np.linalg.norm(DENSE, 2) / 0.2)
    large = Convolution(np.outer([0.8, 0.2], [0.7, 0.3]), (60, 64), "periodic")
    assert condition_number(large) == pytest.approx(1 / (0.6 * 0.4))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": "best"}, "one of gcv"),
        ({"alpha": -1}, "positive"),
        ({"alpha": "discrepancy"}, "noise level"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        tikhonov(CASE.operator, CASE.data, **options)
