import numpy as np
import pytest
import torch
from helpers import convolve, matrix
from hypothesis import given
from hypothesis import strategies as st

from unmar import InputError
from unmar.operators import BOUNDARIES, Convolution, convolution

SIDES = st.integers(1, 24)


def kernel_of(kind, shape, rng):
    if kind == "separable" and len(shape) == 2:
        return np.outer(rng.normal(size=shape[0]), rng.normal(size=shape[1]))
    kernel = rng.normal(size=shape)
    return kernel * (rng.random(shape) < 0.1) if kind == "sparse" else kernel


@pytest.mark.parametrize("boundary", BOUNDARIES)
@given(
    sizes=st.lists(st.tuples(SIDES, SIDES), min_size=1, max_size=2),
    kind=st.sampled_from(["dense", "separable", "sparse"]),
    seed=st.integers(0, 99),
)
def test_matches_scipy_with_a_true_adjoint(boundary, sizes, kind, seed):
    rng = np.random.default_rng(seed)
    shape, psf_shape = zip(*sizes, strict=True)
    psf = kernel_of(kind, psf_shape, rng)
    blur = Convolution(psf, shape, boundary)
    x, y = rng.normal(size=blur.input_shape), rng.normal(size=shape)
    np.testing.assert_allclose(blur(x), convolve(x, psf, boundary), atol=1e-11)
    assert np.vdot(blur(x), y) == pytest.approx(np.vdot(x, blur.adjoint(y)), abs=1e-10)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("psf_shape", [(2, 3), (4, 6), (5, 5)])
def test_adjoint_is_the_dense_transpose(boundary, psf_shape):
    psf = np.random.default_rng(0).random(psf_shape)
    blur = Convolution(psf, (6, 8), boundary)
    dense = matrix(lambda x: convolve(x, psf, boundary), blur.input_shape)
    np.testing.assert_allclose(matrix(blur.adjoint, (6, 8)), dense.T, atol=1e-12)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_each_image_of_a_batch_can_have_its_own_kernel(boundary):
    rng = np.random.default_rng(0)
    psfs = rng.random((2, 1, 5, 4))
    blur = Convolution(psfs, (9, 11), boundary)
    x = rng.random((2, 3, *blur.input_shape))
    expected = [[convolve(plane, psfs[i, 0], boundary) for plane in x[i]] for i in range(2)]
    np.testing.assert_allclose(blur(x), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_keeps_the_type_and_leaves_the_input_alone(dtype):
    x = torch.rand(3, 16, 16, generator=torch.Generator().manual_seed(0)).to(dtype)
    before, blur = x.clone(), Convolution(np.full((5, 4), 0.05), (16, 16))
    assert blur(x).dtype == blur.adjoint(x).dtype == dtype
    assert blur(x.numpy()).dtype == x.numpy().dtype
    assert torch.equal(x, before)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_gradients_reach_the_image_and_the_kernel(boundary):
    rng = np.random.default_rng(0)
    psf = torch.tensor(rng.random((3, 4)), requires_grad=True)
    x = torch.tensor(rng.random(Convolution(psf, (5, 6), boundary).input_shape), requires_grad=True)
    assert torch.autograd.gradcheck(lambda k, x: Convolution(k, (5, 6), boundary)(x), (psf, x))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_cuda_agrees_with_the_cpu(boundary):
    blur = Convolution(np.random.default_rng(0).random((7, 6)), (20, 30), boundary)
    x = torch.rand(blur.input_shape)
    torch.testing.assert_close(blur.adjoint(blur(x.cuda())).cpu(), blur.adjoint(blur(x)))


@pytest.mark.parametrize(
    ("psf", "shape", "boundary", "cause"),
    [
        (np.ones((3, 3)), (8, 8), "wrap", "unknown boundary"),
        (np.ones(3), (8, 8), "zero", "does not suit"),
        (np.full((3, 3), np.nan), (8, 8), "zero", "NaN"),
        (np.ones((3, 3)), (0, 8), "zero", "positive"),
    ],
)
def test_refuses_bad_arguments(psf, shape, boundary, cause):
    with pytest.raises(InputError, match=cause):
        Convolution(psf, shape, boundary)


def test_refuses_an_image_of_another_shape():
    with pytest.raises(InputError, match=r"ends in \(8, 8\)"):
        Convolution(np.ones((3, 3)), (8, 8))(np.ones((8, 9)))


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("size", [(1, 2, 3), (4, 3, 5), (13, 2, 2)])
@pytest.mark.parametrize("large", [0, 10**6])
def test_a_volume_pulled_back_in_parts_matches_dense_algebra(size, boundary, large, monkeypatch):
    monkeypatch.setattr(convolution, "LARGE_VOLUME", large)
    rng = np.random.default_rng(0)
    blur = Convolution(psf := rng.random(size), (3, 5, 4), boundary)
    x, weights = rng.random(blur.input_shape), torch.tensor(rng.random(blur.output_shape))
    dense = matrix(lambda x: convolve(x, psf, boundary), blur.input_shape)
    expected = dense.T @ ((dense @ x.ravel() + 1) * weights.numpy().ravel())
    x = torch.tensor(x)
    for at, part in convolution.pulled_back(blur, x, lambda y, at: y.add_(1).mul_(weights[at])):
        x[at] = part
    np.testing.assert_allclose(x.ravel(), expected)
