"""Blur whose kernel changes smoothly over the frame."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.errors import InputError
from unmar.operators.base import Operator, as_tensor
from unmar.operators.convolution import Convolution
from unmar.operators.extension import Extension
from unmar.operators.fourier import fast_shape, transfer_function


class KernelField(Operator):
    """y[i] = sum_n weight_n[i] (kernel_n * x)[i], after Nagy and O'Leary (1998).

    `kernels` is (rows, columns, height, width), with at least two rows and columns. They stand at
    the corners of equal cells of whole pixels, which cover y from its top left corner, and the
    weights are bilinear. `shape` and `boundary` are as for `Convolution`.

    >>> dots = np.ones((2, 2, 1, 1)) * [[[1.0]], [[5.0]]]
    >>> KernelField(dots, (1, 2))(np.ones((1, 2)))
    array([[2., 4.]])
    """

    def __init__(
        self, kernels: np.ndarray | Tensor, shape: Sequence[int], boundary: str = "reflexive"
    ) -> None:
        self.kernels, self.boundary = as_tensor(kernels).clone(), boundary
        if self.kernels.ndim != 4 or min(self.kernels.shape[:2]) < 2 or len(shape) != 2:
            raise InputError(
                "a field takes 2-D images, and kernels (2 or more rows, 2 or more columns, "
                f"height, width), not {tuple(self.kernels.shape)}"
            )
        self.psf = self.kernels.mean((0, 1))
        self._even = Convolution(self.psf, shape, boundary)
        super().__init__(self._even.input_shape, shape)
        self._counts = [n - 1 for n in self.kernels.shape[:2]]
        self._cell = [-(-n // count) for n, count in zip(shape, self._counts, strict=True)]
        self._last = [n - 1 for n in self.psf.shape]
        self._patch = [cell + last for cell, last in zip(self._cell, self._last, strict=True)]
        self._grid = fast_shape(self._patch)
        self._spare = [c * k - n for c, k, n in zip(self._cell, self._counts, shape, strict=True)]
        self._spectra: dict[tuple[torch.dtype, torch.device], Tensor] = {}

    def frame(self, x: Tensor) -> Tensor:
        """The part of the scene x that lies under the output."""
        return self._even.frame(x)

    def guess(self, y: Tensor) -> Tensor:
        return self._even.guess(y)

    def _forward(self, x: Tensor) -> Tensor:
        scene = x if self.boundary == "unknown" else self._extension(x)
        scene = F.pad(scene, (0, self._spare[1], 0, self._spare[0]))
        for size, step in zip(self._patch, self._cell, strict=True):
            scene = scene.unfold(x.ndim - 2 + (scene.ndim > x.ndim), size, step)
        spectrum, (height, width) = torch.fft.rfft2(scene, self._grid), self._cell
        cells = x.new_zeros(*scene.shape[:-2], height, width)
        for transfer, weight in self._corners(x):
            blurred = torch.fft.irfft2(spectrum * transfer, self._grid)
            cells = cells.addcmul(blurred[..., :height, :width], weight)
        y = cells.transpose(-3, -2).flatten(-2).flatten(-3, -2)
        return y[..., : self.output_shape[0], : self.output_shape[1]]

    def _adjoint(self, y: Tensor) -> Tensor:
        cells = F.pad(y, (0, self._spare[1], 0, self._spare[0]))
        cells = cells.unflatten(-1, (-1, self._cell[1])).unflatten(-3, (-1, self._cell[0]))
        cells = cells.transpose(-3, -2)
        spectra = [
            torch.fft.rfft2(cells * weight, self._grid).mul_(transfer.conj())
            for transfer, weight in self._corners(y)
        ]
        patches = torch.fft.irfft2(sum(spectra[1:], spectra[0]), self._grid)
        height, width = self._extension.output_shape
        scene = y.new_zeros(*y.shape[:-2], height + self._spare[0], width + self._spare[1])
        for row, column in np.ndindex(*self._counts):
            top, left = row * self._cell[0], column * self._cell[1]
            patch = patches[..., row, column, : self._patch[0], : self._patch[1]]
            scene[..., top : top + self._patch[0], left : left + self._patch[1]] += patch
        scene = scene[..., :height, :width]
        return scene if self.boundary == "unknown" else self._extension.adjoint(scene)

    @cached_property
    def _extension(self) -> Extension:
        margins = [(n - 1 - n // 2, n // 2) for n in self.psf.shape]
        return Extension(self.output_shape, margins, self.boundary.replace("unknown", "zero"))

    def _corners(self, like: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each corner of the cells, their transfer functions and its weight in a cell."""
        if (key := (like.dtype, like.device)) not in self._spectra:
            self._spectra[key] = transfer_function(self.kernels.to(like), self._grid, self._last)
        down, across = ((torch.arange(n).to(like) + 0.5) / n for n in self._cell)
        return [
            (self._spectra[key][rows, columns], first[:, None] * second)
            for rows, first in ((slice(-1), 1 - down), (slice(1, None), down))
            for columns, second in ((slice(-1), 1 - across), (slice(1, None), across))
        ]


def kernels_at(kernels: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """A field's kernels on another lattice. Coordinates are shares of the frame, from 0 to 1."""

    def tents(shares: Tensor, count: int) -> Tensor:
        nodes = torch.arange(count).to(kernels)
        return (1 - (shares.clamp(0, 1).to(kernels)[:, None] * (count - 1) - nodes).abs()).relu()

    down, across = tents(rows, kernels.shape[0]), tents(columns, kernels.shape[1])
    return torch.einsum("ar,bc,rcij->abij", down, across, kernels)
