"""Circular deconvolution that keeps strong edges and flattens the rest, by FFTs alone."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def half_quadratic(
    blurred: Tensor,
    scene: Tensor,
    transfer: Tensor,
    couplings: Iterable[float],
    kept: Callable[[Tensor, float], Tensor],
) -> Tensor:
    """For each coupling, minimise |blurred - kernel * x|^2 + coupling |gradient x - edges|^2.

    The edges are the last scene's gradients times kept(their power over the channels, coupling).
    """
    grid = tuple(blurred.shape[-2:])
    data, gain = transfer.conj() * torch.fft.rfft2(blurred), transfer.abs().square()
    rough = roughness(grid, blurred)
    for coupling in couplings:
        slopes = gradients(scene)
        power = slopes.square().sum(1, keepdim=True) / scene.shape[1]
        down, across = slopes.mul_(kept(power, coupling)).chunk(2, dim=1)
        pull = torch.fft.rfft2(down - down.roll(-1, 2) + across - across.roll(-1, 3))
        scene = torch.fft.irfft2(
            torch.add(data, pull, alpha=coupling) * (1 / (gain + coupling * rough)), grid
        )
    return scene


def gradients(x: Tensor) -> Tensor:
    return torch.cat([x - x.roll(1, axis) for axis in (-2, -1)], dim=-3)


def roughness(grid: tuple[int, ...], like: Tensor) -> Tensor:
    """The squared gain of `gradients` at each frequency of a real FFT."""
    rows, columns = torch.fft.fftfreq(grid[0]), torch.fft.rfftfreq(grid[1])
    return 4 * ((torch.pi * rows[:, None]).sin() ** 2 + (torch.pi * columns).sin() ** 2).to(like)
