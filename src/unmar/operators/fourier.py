"""Circular convolution by real FFTs."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from unmar.operators.base import Shape, last_axes


def fast_size(least: int) -> int:
    """The smallest size from `least` up that is a power of two times 1, 3, 5, 7, 9 or 15."""
    sizes = (odd << max(-(-least // odd) - 1, 0).bit_length() for odd in (1, 3, 5, 7, 9, 15))
    return min(sizes)


def fast_shape(least: Sequence[int]) -> Shape:
    return tuple(map(fast_size, least))


def transfer_function(kernel: Tensor, shape: Shape, origin: Sequence[int] | None = None) -> Tensor:
    """The real FFT, on a grid of `shape`, of a kernel whose tap `origin` is moved to index 0.

    The origin defaults to the kernel's centre, size // 2.
    """
    sizes, axes = kernel.shape[-len(shape) :], tuple(range(-len(shape), 0))
    grid = kernel.new_zeros(*kernel.shape[: -len(shape)], *shape)
    grid[last_axes(map(slice, sizes))] = kernel
    shifts = [-(n // 2) for n in sizes] if origin is None else [-n for n in origin]
    return torch.fft.rfftn(grid.roll(shifts, axes), dim=axes)


def filtered(x: Tensor, spectrum: Tensor, shape: Shape, prescaled: bool = False) -> Tensor:
    """x, padded with zeros to `shape`, with its real FFT multiplied by `spectrum`.

    A `prescaled` spectrum has been divided by the number of samples, which saves a pass.
    """
    product = torch.fft.rfftn(x, shape)
    in_place = spectrum.ndim == len(shape) and not (spectrum.requires_grad or x.requires_grad)
    product = product.mul_(spectrum) if in_place else product * spectrum
    return torch.fft.irfftn(product, shape, norm="forward" if prescaled else "backward")


@cache
def cosine_matrix(size: int) -> Tensor:
    """The orthonormal DCT in float64. Across colours, it parts brightness from tint."""
    waves = torch.arange(size, dtype=torch.float64)
    matrix = torch.cos(torch.pi * waves[:, None] * (waves + 0.5) / size)
    return matrix / matrix.norm(dim=1, keepdim=True)
