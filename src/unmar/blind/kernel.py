"""Estimating an unknown blur kernel, from coarse to fine."""

from functools import cache
from math import ceil, log2

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.kernel_fit import centroid, resampled, unit_sum
from unmar.blind.kernel_network import Guess, KernelNetwork
from unmar.networks import weights
from unmar.operators import psf
from unmar.progress import track

LARGEST_RADIUS = 50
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

    def enter(self, scale: float, coarser: Guess | None = None) -> Guess:
        """The first guess at a scale: the coarser guess, enlarged and recentred, or no blur."""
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
        return Guess(blurred, self._noise * scale, sharp, kernel, scale)


def centred(kernel: Tensor, radius: int, zoom: float = 1) -> Tensor:
    """The kernel magnified about its centroid, which moves to the middle tap."""
    shape = (2 * radius + 1,) * 2
    return unit_sum(resampled(kernel, shape, zoom, centroid(kernel), "zeros").relu())


@cache
def _shipped_network() -> KernelNetwork:
    return weights.load(KernelNetwork, weights.SHIPPED / "kernel.safetensors")


def estimate_kernel(image: Tensor, noise: float) -> np.ndarray:
    """The blur kernel of an image (1, channels, height, width), centred on its centroid.

    Its radius is at most a seventh of the shorter side, and at most LARGEST_RADIUS.
    """
    network = _shipped_network().to(image.device)
    radius = min(min(image.shape[-2:]) // 7, LARGEST_RADIUS)
    pyramid = Pyramid(image, image.new_tensor(noise), radius)
    guess = pyramid.enter(pyramid.scales[0])
    for scale in track(pyramid.scales, "estimating the blur"):
        guess = guess if scale == guess.scale else pyramid.enter(scale, guess)
        for _ in range(6 if scale < 0.6 else 3):
            guess = network(guess)
    return psf.normalised(psf.trimmed(centred(guess.kernel, radius)[0, 0].cpu().numpy()))
