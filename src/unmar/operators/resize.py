"""Resampling onto a coarser or finer grid."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.operators.base import Operator


def _cubic(t: np.ndarray, a: float) -> np.ndarray:
    t = np.abs(t)
    return np.where(t < 1, ((a + 2) * t - a - 3) * t**2 + 1, a * (t - 1) * (t - 2) ** 2 * (t < 2))


# Name: (radius, weight at a distance), in samples of the coarser grid.
FILTERS: dict[str, tuple[float, Callable[[np.ndarray], np.ndarray]]] = {
    "box": (0.5, lambda t: 1.0 * ((t > -0.5) & (t <= 0.5))),
    "bilinear": (1, lambda t: np.maximum(1 - np.abs(t), 0)),
    "bicubic": (2, lambda t: _cubic(t, -0.5)),
    "sharp-bicubic": (2, lambda t: _cubic(t, -0.75)),
    "lanczos": (3, lambda t: np.sinc(t) * np.sinc(t / 3) * (np.abs(t) < 3)),
}


class Resize(Operator):
    """Separable, antialiased resampling from `shape` to `new_shape`, as Pillow does it.

    Along each axis, output sample i is centred at start + (i + 0.5) step, where input sample j
    covers [j, j + 1). By default both grids span the same extent; `grid` gives (start, step)
    for each axis instead. Weights that fall outside the input are dropped and the rest rescaled.

    >>> Resize((4,), (2,), filter="box")(np.array([1.0, 3.0, 5.0, 9.0]))
    array([2., 7.])
    """

    def __init__(
        self,
        shape: Sequence[int],
        new_shape: Sequence[int],
        filter: str = "bicubic",
        grid: Sequence[tuple[float, float]] | None = None,
    ) -> None:
        super().__init__(shape, new_shape)
        if filter not in FILTERS:
            raise InputError(f"unknown filter {filter!r}; choose from {', '.join(FILTERS)}")
        grid = grid or [(0, old / new) for old, new in zip(shape, new_shape, strict=True)]
        self._matrices = [
            _matrix(old, new, *axis, filter)
            for old, new, axis in zip(shape, new_shape, grid, strict=True)
        ]
        self._transposes = [matrix.t().coalesce() for matrix in self._matrices]

    def _forward(self, x: Tensor) -> Tensor:
        return _along_axes(self._matrices, x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return _along_axes(self._transposes, y)


class Downsample(Resize):
    """Resize by 1 / factor. A side that the factor does not divide is rounded."""

    def __init__(self, factor: float, shape: Sequence[int], filter: str = "bicubic") -> None:
        if not factor >= 1:
            raise InputError(f"the downsampling factor must be at least 1, not {factor}")
        super().__init__(shape, [max(round(n / factor), 1) for n in shape], filter)


def sampling_weights(
    old: int, new: int, start: float, step: float, filter: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of the (new, old) matrix that resamples one axis."""
    radius, profile = FILTERS[filter]
    stretch = max(step, 1)
    centres = np.clip(start + (np.arange(new)[:, None] + 0.5) * step, 0, old - 1e-9)
    reach = int(np.ceil(radius * stretch))
    columns = np.floor(centres).astype(np.int64) + np.arange(-reach, reach + 1)
    weights = profile((columns + 0.5 - centres) / stretch) * ((columns >= 0) & (columns < old))
    weights /= weights.sum(1, keepdims=True)
    rows, taps = np.nonzero(weights)
    return rows, columns[rows, taps], weights[rows, taps]


def _matrix(old: int, new: int, start: float, step: float, filter: str) -> Tensor:
    rows, columns, weights = sampling_weights(old, new, start, step, filter)
    indices, values = torch.from_numpy(np.stack([rows, columns])), torch.from_numpy(weights)
    return torch.sparse_coo_tensor(indices, values, (new, old), check_invariants=True).coalesce()


def _along_axes(matrices: list[Tensor], x: Tensor) -> Tensor:
    for axis, matrix in enumerate(matrices, -len(matrices)):
        lines = x.movedim(axis, 0)
        product = torch.sparse.mm(matrix.to(x), lines.reshape(len(lines), -1).contiguous())
        x = product.reshape(-1, *lines.shape[1:]).movedim(0, axis)
    return x.contiguous()
