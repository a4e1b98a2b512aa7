"""Fitting a blur kernel to sharp edges, and moving it between grids."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.operators.fourier import fast_shape, fast_size, filtered


def fit_kernel(
    kernel: Tensor, support: Tensor, edges: Tensor, misfit: Tensor, iterations: int = 20
) -> tuple[Tensor, Tensor]:
    """Minimise |misfit - (new - kernel) * edges|^2 over kernels that are >= 0 and sum to 1.

    `kernel` and `support`, which is 1 where taps may be above zero, are (batch, 1, size, size).
    `edges` and `misfit` are (batch, channels, ...) on one
    circular grid. The normal equations are Toeplitz, so each step of accelerated projected
    gradients needs only FFTs of twice the kernel's size. Returns the new kernel and the last
    gradient step, which shows how firmly the zero taps are held at zero.
    """
    size = kernel.shape[-1]
    (normal, pull), grid = normal_equations(edges, misfit, size), fast_shape([2 * size - 1] * 2)
    rate = 1 / (normal.amax((-2, -1), keepdim=True) + 1e-6)
    normal, pull = rate * normal, rate * pull

    current = ahead = kernel
    threshold, step = torch.zeros_like(rate), pull
    barrier = support - 1
    for iteration in range(iterations):
        step = pull - filtered(ahead - kernel, normal, grid)[..., :size, :size]
        moved = ahead + step + barrier
        # One Newton step for the simplex's threshold is enough, as it changes slowly.
        above = moved > threshold
        threshold = (_total(moved * above) - 1) / _total(above).clamp_min(1)
        previous, current = current, (moved - threshold).relu()
        ahead = torch.lerp(previous, current, 1 + iteration / (iteration + 3))
    return current, support * (step - threshold)


def normal_equations(scene: Tensor, misfit: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """For the least squares of misfit - change * scene: the spectrum of the normal matrix, on a
    fast grid of at least 2 size - 1, and the right-hand side."""
    spectrum = torch.fft.rfft2(scene)
    products = spectrum.conj() * torch.stack([spectrum, torch.fft.rfft2(misfit)])
    auto, cross = torch.fft.irfft2(products.sum(2, keepdim=True), scene.shape[-2:])
    lags = torch.arange(fast_size(2 * size - 1), device=scene.device)
    lags = torch.where(lags < size, lags, lags - len(lags))
    return torch.fft.rfft2(_at_lags(auto, lags)).real, _at_lags(cross, lags[:size] - size // 2)


def neighbourhood(kernel: Tensor, reach: int = 3) -> Tensor:
    """1 within `reach` taps of the kernel's clear part, else 0. Far taps would only fit texture."""
    smooth = F.avg_pool2d(kernel, 3, 1, 1)
    clear = smooth >= 0.04 * smooth.amax((-2, -1), keepdim=True)
    return F.max_pool2d(clear.to(kernel), 2 * reach + 1, 1, reach)


def unit_sum(kernel: Tensor) -> Tensor:
    return kernel / _total(kernel).clamp_min(1e-12)


def centroid(kernel: Tensor) -> Tensor:
    """(batch, 2): the row and column of the centre of mass, from the middle tap."""
    taps = torch.arange(kernel.shape[-1], device=kernel.device) - kernel.shape[-1] // 2
    return torch.stack([(kernel.sum(axis) * taps).sum((1, 2)) for axis in (3, 2)], dim=1)


def resampled(
    x: Tensor, shape: tuple[int, ...], zoom: Tensor | float, centre: Tensor, outside: str
) -> Tensor:
    """x magnified by `zoom` about the point `centre`, (batch, 2) pixels from its middle."""
    old, new = centre.new_tensor(x.shape[-2:]), centre.new_tensor(shape)
    scale = torch.diag((new / (zoom * old)).flip(0)).expand(len(x), 2, 2)
    affine = torch.cat([scale, (2 * centre / old).flip(1)[..., None]], dim=2)
    points = F.affine_grid(affine, [len(x), 1, *shape], align_corners=False)
    return F.grid_sample(x, points, "bicubic", outside, align_corners=False)


def _at_lags(correlation: Tensor, lags: Tensor) -> Tensor:
    height, width = correlation.shape[-2:]
    return correlation.index_select(-2, lags % height).index_select(-1, lags % width)


def _total(kernel: Tensor) -> Tensor:
    return kernel.sum((-2, -1), keepdim=True)
