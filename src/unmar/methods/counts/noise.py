"""Poisson plus Gaussian noise: a variance that rises with the value along a straight line."""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

_SIDE, _MOST_BLOCKS, _LEAST_BLOCKS, _BINS = 8, 20_000, 16, 12
_FREQUENCY = np.add.outer(np.arange(_SIDE), np.arange(_SIDE))
# The middle, high and highest frequencies of a block.
_BANDS = [(low <= _FREQUENCY) & (high > _FREQUENCY) for low, high in ((4, 9), (9, 11), (11, 15))]
# How much each pixel's variance adds to the two upper bands. The mean is weighted likewise.
_SQUARES = fft.dct(np.eye(_SIDE), axis=0, norm="ortho") ** 2
_WINDOW = _SQUARES.T @ (_FREQUENCY >= 9) @ _SQUARES / (_FREQUENCY >= 9).sum()
# White noise has as much power in one band as in the next. Detail has more in the lower.
_MOST_FALL = 1.35, 1.8


@dataclass(frozen=True)
class PoissonGaussian:
    """The variance is `variance` at the value `level`, and rises by `slope` for each unit more.

    `slope` is what one photon adds to a value: the inverse of a gain in electrons per unit.
    """

    level: float
    variance: float
    slope: float = 0.0

    @property
    def std(self) -> float:
        return float(self.variance**0.5)

    @property
    def zero(self) -> float:
        """The value that has no variance. (value - zero) / slope has the moments of a count."""
        return self.level - self.variance / self.slope

    def at(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(self.variance + self.slope * (values - self.level), 0)

    def countable(self, low: float, high: float) -> PoissonGaussian:
        """Nearly the same noise, with a finite `zero` that is not above values from low to high.

        Gaussian noise is the limit of many photons on a large pedestal.
        """
        span = high - low or abs(high) or 1.0
        variance = max(self.variance, (1e-4 * span) ** 2)
        slope = max(self.slope, variance / (30 * span))
        slope = min(slope, variance / (self.level - low)) if self.level > low else slope
        return replace(self, variance=variance, slope=slope)


@dataclass(frozen=True)
class Detector:
    """What the user knows of the noise: its `std`, if it is Gaussian, or a camera's figures.

    `gain` is in electrons per unit and `read_noise` in electrons. No light gives `offset`.
    """

    std: float | None = None
    gain: float | None = None
    read_noise: float | None = None
    offset: float = 0.0

    def noise(self, values: np.ndarray, variances: np.ndarray | None) -> PoissonGaussian:
        """The user's word comes first, then the file's variances, and then an estimate."""
        if self.std is not None:
            return PoissonGaussian(quantile(values, 0.5), self.std**2)
        if self.gain is None and self.read_noise is None and variances is not None:
            return of_variance_plane(values, variances)
        found = estimate(values, self.gain and 1 / self.gain)
        light, read = max(found.level - self.offset, 0), self.read_noise
        if self.gain is None and (read is None or not found.variance or not light + read):
            return found
        if self.gain is None:
            assert read is not None
            slope = 2 * found.variance / (light + (light**2 + 4 * read**2 * found.variance) ** 0.5)
            return replace(found, slope=slope)
        if read is None and found.variance:
            return found
        return replace(found, variance=light / self.gain + ((read or 0) / self.gain) ** 2)


@dataclass(frozen=True)
class Blocks:
    """The mean of small blocks of an image, and their power in each of three bands."""

    mean: np.ndarray
    power: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Blocks:
        """Of planes (..., height, width). Blocks that are flat or hold a NaN are left out."""
        if min(values.shape[-2:]) < _SIDE:
            return cls(np.zeros(0), np.zeros((3, 0)))
        step = max(int((values.size / _MOST_BLOCKS) ** 0.5), _SIDE // 2)
        windows = sliding_window_view(values, (_SIDE, _SIDE), (-2, -1))[..., ::step, ::step, :, :]
        blocks = windows.reshape(-1, _SIDE, _SIDE).astype(np.float64)
        blocks = blocks[np.ptp(blocks, axis=(1, 2)) > 0]
        power = fft.dctn(blocks, axes=(1, 2), norm="ortho") ** 2
        return cls(
            (blocks * _WINDOW).sum((1, 2)), np.stack([power[:, band].mean(1) for band in _BANDS])
        )

    def curve(self) -> np.ndarray:
        """Rows of level, variance and number of blocks, for each brightness that shows noise.

        As in Ponomarenko's method, the middle frequencies choose the blocks without detail, and
        the high ones measure the noise in them.
        """
        if len(self.mean) < _LEAST_BLOCKS:
            return np.zeros((0, 3))
        # The bright end gets bins of its own, as few blocks there tell the slope.
        count = min(_BINS, len(self.mean) // _LEAST_BLOCKS)
        tail = 1 - 0.5 ** np.arange(1, np.log2(len(self.mean) / count / 4)) / count
        edges = np.floor(len(self.mean) * np.r_[np.arange(1, count) / count, tail]).astype(int)
        rows = []
        for members in np.split(np.argsort(self.mean.astype(np.float32), kind="stable"), edges):
            power = self.power[:, members]
            both = power[1:].mean(0)
            calm = (power[0] <= 1.5 * np.median(power[0])) & (both <= 4 * np.median(both))
            if calm.sum() < 3:
                continue
            middle, high, highest = power[:, calm].mean(1)
            if high < _MOST_FALL[1] * highest:
                variance = (high + highest) / 2 if middle < _MOST_FALL[0] * high else highest
                rows.append([self.mean[members][calm].mean(), variance, calm.sum()])
        return np.reshape(rows, (-1, 3))


def estimate(values: np.ndarray, slope: float | None = None) -> PoissonGaussian:
    """The noise of planes (..., height, width), in which NaN is ignored. The slope may be known.

    The variance is 0 if no white noise shows beneath the detail.
    """
    blocks = Blocks.of(values)
    levels, variances, counts = blocks.curve().T
    if counts.sum() < max(0.15 * len(blocks.mean), _LEAST_BLOCKS):
        return PoissonGaussian(quantile(values, 0.5), 0.0, slope or 0.0)
    low, span, unit = levels.min(), np.ptp(levels) or 1.0, float(np.median(variances))
    place, weights = (levels - low) / span, np.sqrt(np.minimum(counts, 100))

    def line(logs: np.ndarray) -> tuple[float, float]:
        return np.exp(logs[0]), np.exp(logs[1]) if slope is None else slope * span / unit

    def misfit(logs: np.ndarray) -> np.ndarray:
        first, rise = line(logs)
        return weights * np.log((first + rise * place) * unit / variances)

    start = np.log([variances.min() / unit, max(np.ptp(variances) / unit, 1e-3)])
    first, rise = line(
        scipy.optimize.least_squares(misfit, start, bounds=(-30, 30), loss="soft_l1").x
    )
    level = float(np.median(np.repeat(levels, counts.astype(int))))
    variance = unit * (first + rise * (level - low) / span)
    return PoissonGaussian(level, float(variance), float(unit * rise / span))


def of_variance_plane(values: np.ndarray, variances: np.ndarray) -> PoissonGaussian:
    """The straight line that is nearest to the variances that a file states."""
    step = values.size // 200_000 + 1
    x, y = (np.ravel(a)[::step].astype(np.float64) for a in (values, variances))
    x, y = (a[np.isfinite(x) & np.isfinite(y) & (y > 0)] for a in (x, y))
    if not x.size:
        return estimate(values)
    level, variance = float(np.median(x)), float(np.median(y))
    bright = x >= np.quantile(x, 0.995)
    rise = float(np.median(x[bright])) - level
    slope = (float(np.median(y[bright])) - variance) / rise if rise else 0.0
    lowest = float(np.quantile(x, 0.001))
    return PoissonGaussian(level, variance, min(max(slope, 0), variance / (level - lowest or 1)))


def quantile(values: np.ndarray, share: float) -> float:
    """Of a sample of the values that are not NaN."""
    sample = values.flat[:: values.size // 400_000 * 2 + 1]
    sample = sample if np.isfinite(sample).any() else values
    return float(np.nanquantile(sample.astype(np.float64), share))
