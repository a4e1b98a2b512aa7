"""Estimating the PSF from point sources: stars in an image, or beads in a volume."""

import numpy as np
import scipy
from scipy import ndimage

from unmar.operators.psf import normalised

_MOST_SOURCES, _LEAST_SOURCES, _LEAST_HEIGHT, _WIDEST = 16, 3, 12, 24
# A point fits the profile this well, as a share of its peak, besides the noise.
_MOST_MISFIT = 0.04


def psf_from_points(counts: np.ndarray) -> np.ndarray | None:
    """An elliptical Moffat function, from the narrowest sources that agree. None if too few do."""
    fits, smooth = [], ndimage.gaussian_filter(counts, 1)
    sky = float(np.median(smooth))
    is_peak = smooth == ndimage.maximum_filter(smooth, 7)
    peaks = np.argwhere(is_peak & (smooth > sky + _LEAST_HEIGHT / 3 * max(sky, 1) ** 0.5))
    for peak in peaks[np.argsort(-smooth[tuple(peaks.T)])][: 3 * _MOST_SOURCES]:
        if (fit := _fit(counts, smooth, peak, sky)) is not None:
            fits.append(fit)
        if len(fits) == _MOST_SOURCES:
            break
    if len(fits) < _LEAST_SOURCES:
        return None
    matrices, betas = (np.array(part) for part in zip(*fits, strict=True))
    # Galaxies and pairs are wider than points.
    widths = np.linalg.det(matrices) ** (-0.5 / counts.ndim)
    points = np.abs(np.log(widths / np.quantile(widths, 0.25))) < 0.15
    if points.sum() < _LEAST_SOURCES:
        return None
    matrix, beta = np.median(matrices[points], 0), float(np.median(betas[points]))
    reach = np.sqrt(
        np.diag(np.linalg.inv(matrix)) * (3000 ** (1 / beta) - 1) / (2 ** (1 / beta) - 1)
    )
    radii = np.minimum(np.ceil(reach), (np.array(counts.shape) - 1) // 2).astype(int)
    offsets = np.moveaxis(np.indices(2 * radii + 1), 0, -1) - radii
    return normalised(_moffat(offsets, matrix, beta))


def _moffat(offsets: np.ndarray, matrix: np.ndarray, beta: float) -> np.ndarray:
    """1 at the centre, and a half where offset . matrix . offset is 1."""
    return (1 + (2 ** (1 / beta) - 1) * ((offsets @ matrix) * offsets).sum(-1)) ** -beta


def _fit(
    counts: np.ndarray, smooth: np.ndarray, peak: np.ndarray, sky: float
) -> tuple[np.ndarray, float] | None:
    """The matrix and the beta of one source, if it is whole and has the profile's shape."""
    dimensions, height = counts.ndim, smooth[tuple(peak)] - sky
    half = np.empty(dimensions)
    for axis in range(dimensions):
        line = smooth[(*peak[:axis], slice(None), *peak[axis + 1 :])]
        half[axis] = np.abs(np.flatnonzero(line < sky + height / 2) - peak[axis]).min(initial=999)
    if half.max() > _WIDEST or (peak < half).any() or (peak + half >= counts.shape).any():
        return None
    radii = np.ceil(2.5 * half).astype(int)
    box = tuple(
        slice(max(p - r, 0), p + r + 1, r // 12 + 1) for p, r in zip(peak, radii, strict=True)
    )
    data = counts[box].astype(np.float64)
    if (data >= data.max()).sum() > 3:  # It is saturated.
        return None
    axes = [np.arange(n)[part] - p for n, part, p in zip(counts.shape, box, peak, strict=True)]
    offsets, lower = np.stack(np.meshgrid(*axes, indexing="ij"), -1), np.tril_indices(dimensions)
    noise = np.sqrt(data.clip(1) + (0.01 * height) ** 2)

    def shape(p: np.ndarray) -> tuple[np.ndarray, float]:
        factor = np.zeros((dimensions, dimensions))
        factor[lower] = p[3 + dimensions :]
        return factor @ factor.T, 1.5 + 30 / (1 + np.exp(-np.clip(p[2], -20, 20)))

    def misfit(p: np.ndarray) -> np.ndarray:
        profile = _moffat(offsets - p[3 : 3 + dimensions], *shape(p))
        return ((sky + height * (p[0] * profile + p[1]) - data) / noise).ravel()

    start = np.r_[1.2, 0, -2, np.zeros(dimensions), np.diag(1.3 / half)[lower]]
    found = scipy.optimize.least_squares(misfit, start, max_nfev=40)
    excess = np.mean((found.fun * noise.ravel()) ** 2) - 1.3 * data.mean()
    matrix, beta = shape(found.x)
    is_compact = np.linalg.eigvalsh(matrix)[0] > _WIDEST**-2
    return (matrix, beta) if is_compact and excess < (_MOST_MISFIT * height) ** 2 else None
