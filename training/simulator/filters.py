"""Filters whose width differs from image to image."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.operators.fourier import fast_shape, filtered
from unmar.solvers.edges import roughness


def bell(std: Tensor, grid: tuple[int, ...]) -> Tensor:
    """The spectrum of the discrete Gaussian, which has that variance however narrow it is."""
    return torch.exp(-0.5 * std**2 * roughness(grid, std))


def smoothed(field: Tensor, std: Tensor) -> Tensor:
    """For noise, which may wrap round."""
    grid = tuple(field.shape[-2:])
    return filtered(field, bell(std, grid), grid)


def softened(image: Tensor, std: Tensor) -> Tensor:
    height, width = image.shape[-2:]
    padded = F.pad(image, [6] * 4, mode="replicate")
    grid = fast_shape(padded.shape[-2:])
    return filtered(padded, bell(std, grid), grid)[..., 6 : 6 + height, 6 : 6 + width]


def rms(x: Tensor) -> Tensor:
    return (x.square().mean((1, 2, 3), keepdim=True) + 1e-14).sqrt()


def unit(x: Tensor) -> Tensor:
    return x / rms(x)


def grey(x: Tensor) -> Tensor:
    return x.mean(1, keepdim=True)
