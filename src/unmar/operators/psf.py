"""Point spread functions: float64 arrays that sum to one, with their centroid at size // 2."""

from collections.abc import Callable, Sequence
from math import ceil, isfinite

import numpy as np
from scipy import ndimage

from unmar.errors import InputError

LARGEST = 1024


def gaussian(std: float, size: int | None = None) -> np.ndarray:
    """exp(-r^2 / (2 std^2)), by default out to four standard deviations."""
    return _radial(lambda r: np.exp(-0.5 * (r / std) ** 2), 4 * std, size)


def moffat(width: float, beta: float = 2.5, size: int | None = None) -> np.ndarray:
    """(1 + r^2 / width^2)^-beta, the blur of the atmosphere, by default out to five widths."""
    _check_positive(beta)
    return _radial(lambda r: (1 + (r / width) ** 2) ** -beta, 5 * width, size)


def disc(radius: float, size: int | None = None) -> np.ndarray:
    """Defocus: a disc whose rim pixels are weighted by how much of them it covers."""
    return _radial(lambda r: np.clip(radius + 0.5 - r, 0, 1), radius, size)


def line(length: float, angle: float = 0, size: int | None = None) -> np.ndarray:
    """Steady motion over `length` pixels, at `angle` degrees anticlockwise from the horizontal."""
    _check_positive(length)
    if not isfinite(angle):
        raise InputError(f"the angle must be finite, not {angle}")
    path = length * np.linspace(-0.5, 0.5, 16 * ceil(length) + 1) * np.exp(-1j * np.radians(angle))
    return exposed(path, size or 2 * ceil(length / 2) + 3)


def shake(
    size: int = 64, intensity: float = 0.5, seed: int | np.random.Generator = 0
) -> np.ndarray:
    """Random camera shake that fits in `size` pixels.

    The camera's heading drifts and trembles and its speed wanders. `intensity` runs from 0,
    a straight line at constant speed, to 1, a tangle.
    """
    _check_positive(size)
    if not 0 <= intensity <= 1:
        raise InputError(f"the intensity of shake must be between 0 and 1, not {intensity}")
    rng, moments = np.random.default_rng(seed), 32

    def wander(smoothness: float) -> np.ndarray:
        noise = ndimage.gaussian_filter1d(rng.standard_normal(moments), smoothness)
        return intensity * rng.uniform(0, 2) * noise * np.sqrt(1 + 3.5 * smoothness)

    heading = rng.uniform(0, 2 * np.pi) + 0.35 * wander(2).cumsum() + 0.6 * wander(0.5)
    corners = np.cumsum(np.exp(0.8 * wander(2) + 1j * heading))
    path = np.interp(np.linspace(0, moments - 1, 32 * size), np.arange(moments), corners)
    path -= path.mean()
    reach = np.abs([path.real, path.imag]).max()
    return exposed(path * rng.uniform(0.3, 1) * max((size - 1) // 2 - 0.01, 0) / reach, size)


def normalised(psf: np.ndarray) -> np.ndarray:
    """The PSF divided by its sum, so that it keeps brightness."""
    psf = np.asarray(psf, dtype=np.float64)
    if not np.isfinite(psf).all():
        raise InputError("the PSF holds NaN or infinite values")
    if abs(psf.sum()) <= 1e-6 * np.abs(psf).sum():
        raise InputError("the PSF sums to zero")
    return psf / psf.sum()


def trimmed(psf: np.ndarray) -> np.ndarray:
    """The same 2-D blur in the smallest array of odd sides."""
    offsets = np.abs(np.argwhere(psf) - np.array(psf.shape) // 2).max(0)
    (rows, columns), (top, left) = offsets, np.array(psf.shape) // 2 - offsets
    return np.pad(psf, (0, 1))[top : top + 2 * rows + 1, left : left + 2 * columns + 1]


def padded(psf: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The same blur in a larger array."""
    sides = zip(psf.shape, shape, strict=True)
    return np.pad(psf, [(new // 2 - n // 2, (new - 1) // 2 - (n - 1) // 2) for n, new in sides])


def warped(psf: np.ndarray, distance: float, seed: int | np.random.Generator = 0) -> np.ndarray:
    """A 2-D PSF whose light has moved smoothly and at random, by `distance` pixels (RMS).

    It keeps its sum and its centroid, and its array grows to hold it.
    """
    weights, places = psf[psf != 0], np.argwhere(psf) - np.array(psf.shape) // 2
    fields = np.random.default_rng(seed).standard_normal((2, *psf.shape))
    moves = ndimage.gaussian_filter(fields, spread(psf)[0] / 2, axes=(1, 2))[:, psf != 0].T
    moves -= np.average(moves, 0, weights)
    moves *= distance / (np.average(np.square(moves).sum(1), weights=np.abs(weights)) ** 0.5 or 1)
    margin = ceil(np.abs(moves).max())
    rows, columns = (
        np.maximum(1 - np.abs(x[:, None] - np.arange(n + 2 * margin) + n // 2 + margin), 0)
        for x, n in zip((places + moves).T, psf.shape, strict=True)
    )
    return (rows.T * weights) @ columns


def spread(psf: np.ndarray) -> tuple[float, float]:
    """The standard deviations of a 2-D PSF along its widest and narrowest directions, in pixels."""
    covariance = np.cov(
        np.indices(psf.shape).reshape(2, -1), aweights=np.abs(psf).ravel(), bias=True
    )
    narrowest, widest = np.sqrt(np.linalg.eigvalsh(covariance).clip(0))
    return float(widest), float(narrowest)


def _radial(
    profile: Callable[[np.ndarray], np.ndarray], reach: float, size: int | None
) -> np.ndarray:
    _check_positive(reach)
    size = size or 2 * ceil(reach) + 1
    _check_positive(size)
    offsets = np.arange(size) - size // 2
    return normalised(profile(np.hypot(offsets[:, None], offsets)))


def exposed(path: np.ndarray, size: int) -> np.ndarray:
    """Spread equal light from each point of a complex path over its four nearest pixels."""
    pixels = np.arange(size) - size // 2
    rows, columns = (np.maximum(1 - np.abs(x[:, None] - pixels), 0) for x in (path.imag, path.real))
    return normalised(rows.T @ columns)


def _check_positive(value: float) -> None:
    if not 0 < value <= LARGEST:
        raise InputError(f"a PSF's parameters must be positive and its size at most {LARGEST} px")
