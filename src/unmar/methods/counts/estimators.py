"""Estimates of the light behind an image or a volume of photon counts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from math import ceil
from typing import Any

import numpy as np
import scipy
import torch
from scipy import ndimage
from torch import Tensor

from unmar.operators import Chain, Convolution, Operator
from unmar.priors import Prior
from unmar.solvers import lucy

# Flux is kept within about this many pixels.
_FLUX_REACH = 3.0
_SKY_REACH = 3.0
_PRIOR_STEPS, _ROUNDS_A_STEP = 5, 8


@dataclass(frozen=True)
class Counts:
    """An image or a volume whose variance is its mean divided by `weights`, and the PSF or None.

    A pixel of weight 0 was not recorded, and holds a guess.
    """

    values: Tensor
    psf: np.ndarray | None = None
    weights: Tensor | None = None

    def cropped(self, window: tuple[Any, ...]) -> Counts:
        weights = None if self.weights is None else self.weights[window]
        return replace(self, values=self.values[window], weights=weights)

    def blur(self, boundary: str, sieve: float = 0) -> Convolution:
        """The PSF, widened by a Gaussian of `sieve` px."""
        kernel = gaussian(sieve, self.values.ndim)
        kernel = kernel if self.psf is None else scipy.signal.convolve(self.psf, kernel)
        return Convolution(kernel, self.values.shape, boundary)

    @cached_property
    def dispersion(self) -> Tensor:
        """The variance over the mean."""
        if self.weights is None:
            return self.values.new_ones(())
        return torch.where(self.weights > 0, 1 / self.weights, 1)

    @cached_property
    def sky(self) -> float:
        """The level of the darkest wide areas."""
        sample = _some(smoothed(self.values, _SKY_REACH))
        darkest, dark = sample.quantile(1e-3), sample.quantile(0.1)
        noise = (dark.abs() / (4 * np.pi * _SKY_REACH**2) ** (self.values.ndim / 2)).sqrt()
        level = sample[sample <= dark + 3 * noise].median()
        return float(level.minimum(darkest + 4 * noise).clamp_min(0))


@dataclass(frozen=True)
class Settings:
    """How to restore.

    The light is positive sources of `sieve` px, as in Snyder and Miller's method of sieves, that so
    many `iterations` of Richardson-Lucy find, perhaps `on_sky`. With no iterations it is the counts
    themselves. The prior goes on from there at a `strength`, and its result has a `share` in the
    estimate. `plain` is the textbook's Richardson-Lucy, with no acceleration and nothing after it.
    """

    iterations: int = 0
    sieve: float = 0.0
    on_sky: bool = False
    strength: float = 1.0
    share: float = 0.0
    boundary: str = "reflexive"
    plain: bool = False

    def background(self, counts: Counts) -> float:
        return counts.sky if self.on_sky else 0.0


def gaussian(std: float, dimensions: int) -> np.ndarray:
    point = np.pad(np.ones([1] * dimensions), ceil(3 * std))
    kernel = ndimage.gaussian_filter(point, std, mode="constant")
    return kernel / kernel.sum()


def smoothed(x: Tensor, std: float) -> Tensor:
    return Convolution(gaussian(std, x.ndim), x.shape)(x)


def sources(counts: Counts, settings: Settings) -> tuple[Convolution, Iterator[Tensor]]:
    """The blur that the sources are seen through, and the sources after each iteration.

    The first is the start, and each overwrites the one before.
    """
    blur, y = counts.blur(settings.boundary, settings.sieve), counts.values
    level = settings.background(counts)
    if settings.plain:
        start = y.mean().expand(blur.input_shape)
    else:
        least = 0.02 * float(y.median().clamp_min(0.1).sqrt())
        start = blur.guess((smoothed(y, 2 + settings.sieve) - level).clamp_min(least))
    background, momentum = y.new_tensor(level) if level else None, 0 if settings.plain else 1
    return blur, lucy.iterations(blur, y, start, counts.weights, background, momentum=momentum)


def sieved(counts: Counts, settings: Settings) -> Tensor:
    """The estimate without the prior. Beyond an unknown boundary it has the PSF's margin."""
    if not settings.iterations:
        return counts.blur(settings.boundary).guess(counts.values)
    found = next(islice(sources(counts, settings)[1], settings.iterations, None))
    if settings.sieve:
        kernel = gaussian(settings.sieve, found.ndim)
        lost = (len(kernel) - 1) * (settings.boundary == "unknown")
        found = Convolution(kernel, [n - lost for n in found.shape], settings.boundary)(found)
    return found.clamp_min(0) + settings.background(counts)


def restored(counts: Counts, settings: Settings, prior: Prior) -> Tensor:
    """The estimate, shaped like the counts."""
    x, blur = sieved(counts, settings), counts.blur(settings.boundary)
    if settings.share:
        x = x.lerp(plug_and_play(counts, blur, x, prior, settings.strength), settings.share)
    return blur.frame(x if settings.plain else with_local_flux(counts, blur, x))


def plug_and_play(
    counts: Counts, blur: Convolution, x: Tensor, prior: Prior, strength: float
) -> Tensor:
    """Half-quadratic splitting, as in DPIR, on Anscombe's transform of the light."""
    if counts.psf is None:
        stable = _denoised(anscombe(counts.values), strength * counts.dispersion.sqrt(), prior)
        return _unbiased_inverse(stable)
    factors = lucy.Correction(blur, counts.values, counts.weights)
    for sigma in strength * np.geomspace(3, 1, _PRIOR_STEPS):
        x = _data_step(factors, anscombe(x), pull=0.25 * (strength / sigma) ** 2 / strength)
        x = _inverse(_denoised(x, x.new_tensor(sigma), prior))
    return x


def _data_step(factors: lucy.Correction, anchor: Tensor, pull: float) -> Tensor:
    """Accelerated Richardson-Lucy on Anscombe's transform, drawn toward the anchor."""
    now, light = anchor.clone(), _inverse(anchor)
    for _ in range(_ROUNDS_A_STEP):
        for at, factor in factors(light):
            fitted = anscombe(factor.clamp_min_(0.1).mul_(light[at]))
            fitted.lerp_(anchor[at], pull / (1 + pull))
            light[at] = _inverse(now[at].lerp_(fitted, 1.6))
            now[at] = fitted
    return now


def with_local_flux(counts: Counts, blur: Operator, x: Tensor) -> Tensor:
    """Richardson-Lucy on smoothed counts: it returns the flux that a denoiser took from an area."""
    y = counts.values
    y = y if counts.weights is None else torch.where(counts.weights > 0, y, blur(x))
    smooth = Convolution(gaussian(_FLUX_REACH, y.ndim), y.shape)
    estimates = lucy.iterations(Chain(blur, smooth), smooth(y).clamp_min(0), x, momentum=0)
    del y
    return next(islice(estimates, 2, None))


def anscombe(counts: Tensor) -> Tensor:
    return (counts + 3 / 8).sqrt_().mul_(2)


def _inverse(stable: Tensor) -> Tensor:
    return stable.clamp_min(0).square_().div_(4).sub_(3 / 8).clamp_min_(1e-3)


def _unbiased_inverse(stable: Tensor) -> Tensor:
    """Mäkitalo and Foi's closed form: the mean count whose mean transform is this."""
    d, root = stable.clamp_min(1.5**0.5), 1.5**0.5
    return (d**2 / 4 + root / 4 / d - 11 / 8 / d**2 + 5 / 8 * root / d**3 - 1 / 8).clamp_min(1e-3)


def _denoised(stable: Tensor, sigma: Tensor, prior: Prior) -> Tensor:
    """Each plane on its own. Where sigma varies, results for a few levels are interpolated."""
    low = float(_some(stable).quantile(0.01))
    least, most = float(sigma.min()), float(sigma.max())
    span = max(float(stable.max()) - low, 16 * most) / 0.8
    planes = ((stable - low) / span + 0.1).reshape(-1, 1, 1, *stable.shape[-2:])
    count = min(round(np.log2(most / least) / 0.5) + 1, 5)
    levels = np.geomspace(least, most, count) if count > 1 else [float(sigma.median())]
    place = (sigma / least).log() * ((count - 1) / (np.log(most / least) or 1))
    total = torch.zeros_like(stable)
    for index, level in enumerate(levels):
        clean = torch.cat([prior.denoise(plane, float(level) / span) for plane in planes])
        total.addcmul_(clean.reshape(stable.shape), (1 - (place - index).abs()).clamp_min(0))
    return total.sub_(0.1).mul_(span).add_(low)


def _some(x: Tensor) -> Tensor:
    """Enough of the values for a quantile."""
    return x.flatten()[:: x.numel() // 200_000 * 2 + 1]
