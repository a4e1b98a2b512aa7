"""Values that are no part of the scene: hot and dead pixels, and marks for no data."""

import numpy as np
from scipy import ndimage

_RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)


def sentinels(values: np.ndarray) -> np.ndarray:
    """True for the few extreme values that lie far from all others, as -9999 does. NaN is not."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    bounds = [low, high]
    for _ in range(3):
        inner = (values > low) & (values < high)
        if not inner.any():
            break
        least = float(values.min(where=inner, initial=high))
        most = float(values.max(where=inner, initial=low))
        if most == least:
            break
        bounds[0] = least if least - low > 5 * (most - least) else bounds[0]
        bounds[1] = most if high - most > 5 * (most - least) else bounds[1]
        low, high = least, most
    return (values < bounds[0]) | (values > bounds[1])


def spikes(plane: np.ndarray) -> np.ndarray:
    """True for single pixels that stand out more sharply than optics allow. The noise's sd is 1."""
    top = ndimage.maximum_filter(plane, footprint=_RING, mode="mirror")
    bottom = ndimage.minimum_filter(plane, footprint=_RING, mode="mirror")
    return np.maximum(plane - top, bottom - plane) > 6 + 2 * (top - bottom)
