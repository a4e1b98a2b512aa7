"""Finding out that an image was enlarged.

Interpolation leaves each row in a subspace that depends on the factor, the filter and the phase
of the old grid. Curvature that repeats along an axis suggests a grid. The test is that the image
lies much closer to that grid's subspace than to the one half a sample over.
"""

from itertools import product
from math import asinh, ceil, floor, log

import numpy as np
from scipy import ndimage
from torch import Tensor

from unmar.blind.regions import SMALLEST_SIDE, busiest
from unmar.damage.enlargement import BEYOND, Enlargement
from unmar.operators.resize import FILTERS, sampling_weights

_SMALLEST, _LARGEST = 1.3, 10.0
_REGION = 128
# With less of a lead over the shifted grid, the grid that was found may be the wrong one.
_CLEAR_CONTRAST = 1.4


def find_enlargement(image: Tensor, noise: float) -> tuple[Enlargement | None, list[float]]:
    """The likeliest enlargement, and four scores: how much better its grid fits than a shifted
    one, how much of the image it leaves unexplained, its factor, and whether it makes squares.

    There is none unless the image lies in the grid's subspace, but for `noise`.
    """
    if min(image.shape[-2:]) < SMALLEST_SIDE:
        return None, [0] * 4
    grey, window = image[0].mean(0).cpu().numpy(), busiest(image, _REGION)
    part = image[0][(..., *window)].cpu().numpy()
    clipped = ((part == 0) | (part == 1)).any(0)
    axes = _Axis(grey.T, window[::-1], clipped.T), _Axis(grey, window, clipped)
    found = []
    for factor in _suggested_factors(axes):
        fits = [axis.fits(factor) for axis in axes]
        name = min(FILTERS, key=lambda name: sum(fit[name][0] for fit in fits))
        (rows, row_grid), (columns, column_grid) = (fit[name] for fit in fits)
        grid = row_grid, column_grid
        shifted = [
            axis.residual(start + step / 2, step, name)
            for axis, (start, step) in zip(axes, grid, strict=True)
        ]
        contrast = min(shifted[0] / rows, shifted[1] / columns)
        found.append((Enlargement(grid, name), contrast, rows + columns))
    # A finer grid that contains the true one fits too, so a coarser one is preferred. That holds
    # even if its phase is unclear, as it is after a filter with a sharp cut-off.
    best, contrast, left = min(
        found, key=lambda fit: (-min(fit[1], _CLEAR_CONTRAST), fit[2] / fit[0].factor ** 0.5)
    )
    rivals = [fit[0] for fit in found if fit[2] < 2 * left and fit[0].factor > 1.5 * best.factor]
    best = max([best, *rivals], key=lambda fit: fit.factor)
    scores = [
        asinh(2 * log(contrast)),
        log(left / 1e-4) / 3,
        log(best.factor),
        best.filter == "box",
    ]
    is_near = left / 2 < (1.5 * noise + 0.004) ** 2
    return (best if is_near and contrast > _CLEAR_CONTRAST else None), scores


class _Axis:
    """The evidence along the rows of a grey image."""

    def __init__(self, grey: np.ndarray, window: tuple[slice, ...], clipped: np.ndarray) -> None:
        lines = grey[:: len(grey) // 512 + 1].astype(np.float64)
        curvature = np.sqrt(np.abs(np.diff(lines, 4, axis=1))).mean(0)
        wobble = curvature / (ndimage.uniform_filter1d(curvature, 21) + 1e-6) - 1
        self.size = 32 * grey.shape[1]
        self.spectrum = np.fft.rfft(np.pad(wobble, 2), self.size)
        self.strength = np.abs(self.spectrum) / (np.median(np.abs(self.spectrum)) + 1e-9)
        # Overshoot that was clipped no longer lies in the subspace, so such lines are avoided.
        usable = clipped.sum(1) <= np.quantile(clipped.sum(1), 0.25)
        self._lines, self._first = grey[window][usable].astype(np.float64), window[1].start

    def fits(self, factor: float) -> dict[str, tuple[float, tuple[float, float]]]:
        """For each filter, the least residual of any grid near the factor, and that grid."""
        grids = (
            [(start, 2.0) for start in (0, 1, 0.5, -0.5)] if factor == 2 else self._grids(factor)
        )
        return {name: min((self.residual(*grid, name), grid) for grid in grids) for name in FILTERS}

    def residual(self, start: float, step: float, filter: str) -> float:
        """The variance that interpolation from this grid cannot explain."""
        size = self._lines.shape[1]
        count, phase = ceil(size / step) + 2 * BEYOND + 1, (self._first - start) / step % 1
        rows, columns, weights = sampling_weights(count, size, BEYOND + phase, 1 / step, filter)
        basis = np.zeros((size, count))
        basis[rows, columns] = weights
        normal = basis.T @ basis + 1e-9 * np.eye(count)
        left = self._lines - self._lines @ basis @ np.linalg.solve(normal, basis.T)
        return float(np.mean(left**2) / (1 - 1 / step)) + 1e-8

    def _grids(self, factor: float) -> list[tuple[float, float]]:
        """The peak gives the period, and its phase the samples' centres or the points between."""
        aliased = factor < 2
        middle = self.size * (1 - 1 / factor if aliased else 1 / factor)
        low = floor(middle - 24)
        peak = low + int(self.strength[low : low + 49].argmax())
        step = 1 / (1 - peak / self.size) if aliased else self.size / peak
        turn = float(np.angle(self.spectrum[peak])) / (2 * np.pi)
        centre = 0.5 + (turn if aliased else -turn) * step
        # The first sample whose centre is inside the frame comes first.
        return [((centre + half * step) % step - step / 2, step) for half in (0, 0.5)]


def _suggested_factors(axes: tuple[_Axis, _Axis]) -> list[float]:
    """Factors whose period shows on both axes, and 2, which can leave no period at all."""
    frequencies = np.linspace(1 / _LARGEST, 0.49, max(axis.size for axis in axes) // 8)
    strength = np.min(
        [
            ndimage.maximum_filter1d(a.strength, 25)[(frequencies * a.size).astype(int)]
            for a in axes
        ],
        0,
    )
    peak = float(frequencies[strength.argmax()])
    factors = []
    if strength.max() > 4:
        # The strongest peak may be the period itself, its second harmonic, or an alias of either.
        factors = [order / base for order, base in product((1, 2), (peak, 1 - peak))]
    return [2, *(factor for factor in factors if _SMALLEST <= factor <= _LARGEST)]
