"""The scales at which a blur kernel is estimated, and moving the search between them."""

from math import ceil, log2

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.kernel_fit import centroid, resampled, unit_sum
from unmar.blind.kernel_network import DeconvolutionState

_COARSEST_RADIUS = 5.5


class Pyramid:
    """Images (batch, channels, height, width) at scales a factor of sqrt 2 apart.

    At the coarsest, a kernel of the given radius is only a few pixels wide.
    """

    def __init__(self, blurred: Tensor, noise: Tensor, radius: int) -> None:
        grey = blurred.mean(1, keepdim=True)
        self._mean = grey.mean((2, 3), keepdim=True)
        self._gain = 0.25 / grey.std((2, 3), keepdim=True).clamp_min(0.02)
        self._blurred, self._radius = blurred, radius
        self._noise = self._gain * noise.reshape(-1, 1, 1, 1) / blurred.shape[1] ** 0.5
        levels = max(ceil(2 * log2(radius / _COARSEST_RADIUS)), 1)
        self.scales = [2 ** (-level / 2) for level in range(levels, -1, -1)]

    def view(self, image: Tensor, scale: float) -> Tensor:
        """An image of the same scene in grey, with the pyramid's contrast, at a scale."""
        grey = self._gain * (image.mean(1, keepdim=True) - self._mean)
        if scale == 1:
            return grey
        return F.interpolate(grey, scale_factor=scale, mode="bicubic", antialias=True)

    def enter(self, scale: float, coarser: DeconvolutionState | None = None) -> DeconvolutionState:
        """The first state at a scale: the coarser state, enlarged and recentred, or no blur."""
        blurred, radius = self.view(self._blurred, scale), ceil(self._radius * scale)
        if coarser is None:
            sharp, kernel = blurred, F.pad(torch.ones_like(self._gain), [radius] * 4)
        else:
            zoom, offset = scale / coarser.scale, centroid(coarser.kernel)
            # Each level drops a fraction of a pixel at its far edge, so their middles differ.
            new, old = (offset.new_tensor(x.shape[-2:]) for x in (blurred, coarser.blurred))
            middle = (new / zoom - old) / 2 - offset
            sharp = resampled(coarser.sharp, blurred.shape[-2:], zoom, middle, "border")
            kernel = centred(coarser.kernel, radius, zoom)
        noise = scale * self._noise.expand(len(sharp), -1, -1, -1)
        return DeconvolutionState(blurred.expand_as(sharp), noise, sharp, kernel, scale)


def centred(kernel: Tensor, radius: int, zoom: float = 1) -> Tensor:
    """The kernel magnified about its centroid, which moves to the middle tap."""
    shape = (2 * radius + 1,) * 2
    return unit_sum(resampled(kernel, shape, zoom, centroid(kernel), "zeros").relu())


def magnified(kernel: Tensor, zoom: float) -> Tensor:
    """Like `centred`, in a square that grows with it."""
    return centred(kernel, ceil(zoom * (kernel.shape[-1] // 2 + 1)), zoom)


def squared(kernels: list[np.ndarray], size: int) -> Tensor:
    """(count, 1, size, size): each kernel in the middle of a square that is at least as large."""
    margins = [[((size - n) // 2, (size - n + 1) // 2) for n in k.shape] for k in kernels]
    return torch.from_numpy(np.stack(list(map(np.pad, kernels, margins, strict=True))))[:, None]
