"""Circular deconvolution that keeps strong edges and flattens the rest, by FFTs alone."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from unmar.operators.base import mix_channels
from unmar.operators.fourier import cosine_matrix, transfer_function

# The size of gradient that each round of `sharpened` takes for an edge.
_EDGES = np.geomspace(0.2, 0.04, 5)
# Tint is smoother than brightness.
_STIFFNESS = 1, 4, 4


def sharpened(y: Tensor, psf: Tensor, noise: float) -> Tensor:
    """A quick estimate of the scene behind y, (batch, 1 or 3, height, width)."""
    colours, stiffness = cosine_matrix(y.shape[1]), y.new_tensor(_STIFFNESS[: y.shape[1]])
    y = mix_channels(colours, y)
    scene = half_quadratic(
        y,
        y,
        transfer_function(psf.to(y), y.shape[-2:]),
        ((noise / _EDGES) ** 2).tolist(),
        lambda power, coupling: power / (power + noise**2 / coupling),
        stiffness[:, None, None],
    )
    return mix_channels(colours.T, scene)


def half_quadratic(
    blurred: Tensor,
    scene: Tensor,
    transfer: Tensor,
    couplings: Iterable[float],
    kept: Callable[[Tensor, float], Tensor],
    stiffness: Tensor | float = 1,
) -> Tensor:
    """For each coupling, minimise |blurred - kernel * x|^2 + coupling |gradient x - edges|^2.

    The edges are the last scene's gradients times kept(their power over the channels, coupling).
    `stiffness` multiplies the coupling, for each channel.
    """
    grid = tuple(blurred.shape[-2:])
    data, gain = transfer.conj() * torch.fft.rfft2(blurred), transfer.abs().square()
    rough = roughness(grid, blurred)
    for coupling in couplings:
        slopes = gradients(scene)
        power = slopes.square().sum(1, keepdim=True) / scene.shape[1]
        pull = torch.fft.rfft2(divergence(slopes.mul_(kept(power, coupling))))
        weight = coupling * stiffness
        scene = torch.fft.irfft2((data + weight * pull) * (1 / (gain + weight * rough)), grid)
    return scene


def gradients(x: Tensor) -> Tensor:
    return torch.cat([x - x.roll(1, axis) for axis in (-2, -1)], dim=-3)


def divergence(slopes: Tensor) -> Tensor:
    """The adjoint of `gradients`."""
    down, across = slopes.chunk(2, dim=-3)
    return down - down.roll(-1, -2) + across - across.roll(-1, -1)


def roughness(grid: tuple[int, ...], like: Tensor) -> Tensor:
    """The squared gain of `gradients` at each frequency of a real FFT."""
    rows, columns = torch.fft.fftfreq(grid[0]), torch.fft.rfftfreq(grid[1])
    return 4 * ((torch.pi * rows[:, None]).sin() ** 2 + (torch.pi * columns).sin() ** 2).to(like)
