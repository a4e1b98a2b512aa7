"""Giving restored values another size or an integer type, with their flux kept."""

from collections.abc import Sequence

import numpy as np
import scipy

# Below this noise, in steps of an integer type, rounding would undo much of the gain.
_LEAST_NOISE_TO_ROUND = 8


def enlarged(plane: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The same light per area on a finer grid. Every old pixel keeps its flux, and none rings.

    The running total is interpolated by a monotone cubic, and then differenced.
    """
    least = float(plane.min())
    values = plane.astype(np.float64) - least
    for size in shape:
        old = len(values)
        totals = np.vstack([np.zeros(values.shape[1]), values.cumsum(0)])
        curve = scipy.interpolate.PchipInterpolator(np.arange(old + 1), totals)
        values = (np.diff(curve(np.linspace(0, old, size + 1)), axis=0).clip(0) * (size / old)).T
    return (values + least).astype(plane.dtype)


def fits_type(dtype: np.dtype, noise: float, values: np.ndarray | None) -> bool:
    """Whether a type is fine enough for data that had such noise, and can hold any values."""
    if dtype.kind != "f" and 0 < noise < _LEAST_NOISE_TO_ROUND:
        return False
    limits = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype)
    return values is None or float(limits.min) <= values.min() <= values.max() <= float(limits.max)


def rounded(plane: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Each rounding error is passed on to the next pixel, so a sky of 200.3 does not become 200."""
    if dtype.kind == "f":
        return plane.astype(dtype)
    whole = np.floor(plane, dtype=np.float64)
    carried = np.diff(np.round((plane - whole).cumsum()), prepend=0).reshape(plane.shape)
    return (whole + carried).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
