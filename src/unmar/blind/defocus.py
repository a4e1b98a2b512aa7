"""Telling that an estimated kernel is a lens's disc."""

from math import ceil

import numpy as np
import torch
from torch.nn import functional as F

from unmar.blind.pyramid import squared
from unmar.operators import psf

# The least cosine between a kernel and a disc, both smoothed. Short shake reached 0.92.
_ALIKE = 0.965
# A smaller kernel is like a disc whatever its shape. A larger one is not refitted afterwards.
_RADII = 2.4, 14


def discs_near(radius: float, size: int) -> list[np.ndarray]:
    """Discs from a little smaller than that to a little larger, in squares of that size."""
    return [psf.disc(each, size) for each in radius * np.geomspace(0.75, 1.2, 13)]


def rounded(kernel: np.ndarray) -> np.ndarray:
    """The disc that the kernel is very like, if there is one, or else the kernel.

    A free kernel fits some of the noise, so it beats the true disc on the evidence. It is then
    lopsided and has stray taps, which later refits do not mend.
    """
    radius = float(np.pi * np.square(kernel).sum()) ** -0.5
    if not _RADII[0] < radius < _RADII[1]:
        return kernel
    size = max(*kernel.shape, ceil(2.4 * radius) + 4) | 1
    discs = discs_near(radius, size)
    smooth = F.avg_pool2d(squared([kernel, *discs], size), 3, 1, 1).flatten(1)
    likeness, nearest = torch.cosine_similarity(smooth[:1], smooth[1:]).max(0)
    return psf.trimmed(discs[int(nearest)]) if likeness > _ALIKE else kernel
