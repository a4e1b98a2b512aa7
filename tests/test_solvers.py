import numpy as np
import pytest
import torch
from helpers import convolve, hook, matrix
from skimage.restoration import wiener

from unmar.operators import Chain, Convolution, Downsample, Mask, Resize
from unmar.solvers import conjugate_gradients, least_squares, proximal
from unmar.solvers.edges import sharpened
from unmar.solvers.lucy import richardson_lucy

RNG = np.random.default_rng(0)
KERNEL, MASK = RNG.dirichlet(np.ones(20)).reshape(5, 4), Mask(RNG.random((9, 10)) > 0.3)
OPERATORS = {
    "unknown border": Convolution(KERNEL, (9, 10), "unknown"),
    "periodic": Convolution(KERNEL, (9, 10), "periodic"),
    "reflexive": Convolution(KERNEL, (9, 10), "reflexive"),
    "mask": MASK,
    "blur and mask": Chain(Convolution(KERNEL, (9, 10), "unknown"), MASK),
    "shrink and blur": Chain(Downsample(2, (18, 20)), Convolution(KERNEL, (9, 10), "zero")),
}


def test_conjugate_gradients_solve_and_say_whether_they_did():
    factor, target = torch.tensor(RNG.normal(size=(20, 20))), torch.tensor(RNG.normal(size=20))
    system = factor @ factor.T + torch.eye(20)
    solution = conjugate_gradients(system.matmul, target, tolerance=1e-12)
    assert solution.converged
    np.testing.assert_allclose(solution.x, np.linalg.solve(system, target), atol=1e-9)
    assert not conjugate_gradients(system.matmul, target, iterations=2).converged
    assert not conjugate_gradients(system.matmul, 0 * target).x.any()


@pytest.mark.parametrize("name", OPERATORS)
def test_data_step_matches_dense_algebra(name):
    operator, rng = OPERATORS[name], np.random.default_rng(1)
    x, y = rng.random(operator.input_shape), rng.random(operator.output_shape)
    dense = matrix(operator, operator.input_shape)
    expected = np.linalg.solve(
        dense.T @ dense + 0.02 * np.eye(x.size), dense.T @ y.ravel() + 0.02 * x.ravel()
    )
    found = proximal(operator, torch.tensor(y), torch.tensor(x), 0.02, 1e-12, 500)
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-8)


def test_least_squares_undoes_an_enlargement():
    enlarge, x = Resize((7, 8), (20, 21)), torch.tensor(RNG.random((7, 8)))
    np.testing.assert_allclose(least_squares(enlarge, enlarge(x)), x, atol=1e-4)


def test_the_quick_start_beats_the_best_wiener_filter_on_flat_patches():
    rng = np.random.default_rng(0)
    scene = np.kron(rng.random((3, 7, 8)), np.ones((1, 13, 13))) / 4
    scene += scene.sum(0)
    y = np.stack([convolve(plane, hook(), "periodic") for plane in scene])
    y += 0.01 * rng.standard_normal(y.shape)
    found = sharpened(torch.tensor(y)[None], torch.tensor(hook()), 0.01)[0].numpy()
    linear = [[wiener(plane, hook(), balance) for plane in y] for balance in (1e-3, 1e-2, 1e-1)]
    assert np.std(found - scene) < 0.7 * min(np.std(x - scene) for x in linear)


@pytest.mark.parametrize("seed", range(3))
def test_richardson_lucy_finds_points_brighter_than_the_clipping(seed):
    rng, truth = np.random.default_rng(seed), np.full((24, 24), 0.05)
    truth[tuple(rng.integers(4, 20, (2, 3)))] = 20
    kernel = rng.random((5, 5)) ** 2
    kernel /= kernel.sum()
    y = torch.tensor(convolve(truth, kernel, "periodic").clip(0, 1))[None, None]
    assert (y == 1).any()
    found = richardson_lucy(Convolution(kernel, (24, 24), "periodic"), y, y == 1, y, 400)
    assert found.min() > 0
    assert np.linalg.norm(found[0, 0].numpy() - truth) < 0.05 * np.linalg.norm(truth)
