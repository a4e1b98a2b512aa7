"""Deconvolution that keeps strong edges and flattens the rest, by FFTs alone."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from unmar.operators import Convolution
from unmar.operators.fourier import cosine_matrix, fast_shape, filtered, transfer_function, wrapped
from unmar.operators.jpeg import mix_channels
from unmar.solvers.proximal import proximal

# The size of gradient that each round of `sharpened` takes for an edge.
_EDGES = np.geomspace(0.2, 0.04, 5)
# Tint is smoother than brightness.
_STIFFNESS = 1, 4, 4


def sharpened(blur: Convolution, y: Tensor, noise: float) -> Tensor:
    """A quick estimate of the scene, for a blur whose boundary is periodic or unknown."""
    colours, stiffness = (
        cosine_matrix(y.shape[1]),
        y.new_tensor(_STIFFNESS)[: y.shape[1], None, None],
    )
    scene = y = mix_channels(colours, y)
    couplings = ((noise / _EDGES) ** 2).tolist()
    if blur.boundary == "periodic":
        transfer = transfer_function(blur.psf.to(y), blur.input_shape)
    else:
        # A first solution supplies the part of the circle that the frame did not record.
        grid, last = fast_shape(blur.input_shape), [n - 1 for n in blur.psf.shape]
        transfer = transfer_function(blur.psf.to(y), grid, last)
        scene = wrapped(proximal(blur, y, blur.guess(y), couplings[1], iterations=12), grid)
        whole = filtered(scene, transfer, grid)
        whole[..., : y.shape[-2], : y.shape[-1]] = y
        y, scene = whole, wrapped(blur.guess(y), grid)
    scene = half_quadratic(
        y, scene, transfer, couplings, lambda power, c: power / (power + noise**2 / c), stiffness
    )
    return mix_channels(colours.T, scene[..., : blur.input_shape[0], : blur.input_shape[1]])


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
        down, across = slopes.mul_(kept(power, coupling)).chunk(2, dim=1)
        pull = torch.fft.rfft2(down - down.roll(-1, 2) + across - across.roll(-1, 3))
        weight = coupling * stiffness
        scene = torch.fft.irfft2((data + weight * pull) * (1 / (gain + weight * rough)), grid)
    return scene


def gradients(x: Tensor) -> Tensor:
    return torch.cat([x - x.roll(1, axis) for axis in (-2, -1)], dim=-3)


def roughness(grid: tuple[int, ...], like: Tensor) -> Tensor:
    """The squared gain of `gradients` at each frequency of a real FFT."""
    rows, columns = torch.fft.fftfreq(grid[0]), torch.fft.rfftfreq(grid[1])
    return 4 * ((torch.pi * rows[:, None]).sin() ** 2 + (torch.pi * columns).sin() ** 2).to(like)
