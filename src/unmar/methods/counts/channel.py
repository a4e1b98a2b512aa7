"""One channel of a measurement, between its own units and photon counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy import ndimage

from unmar.damage import Missing
from unmar.damage.noise import VISIBLE_NOISE
from unmar.methods.counts import outliers
from unmar.methods.counts.estimators import Counts
from unmar.methods.counts.noise import Detector, PoissonGaussian, quantile

_MOST_DISPERSION = 1000


@dataclass(frozen=True)
class Channel:
    """Frames (count, [depth, ]height, width) that share one noise.

    `values` holds a guess wherever a pixel is `ignored`: it is missing, or an `outlier`, which is
    to keep its own value. `model` is `noise` made fit to turn values into counts. `gain` is in
    photons per unit, if the noise grows with the value.
    """

    values: np.ndarray
    ignored: np.ndarray
    outlier: np.ndarray
    noise: PoissonGaussian
    model: PoissonGaussian
    is_noisy: bool
    gain: float | None
    variances: np.ndarray | None = None

    @classmethod
    def of(cls, values: np.ndarray, detector: Detector, variances: np.ndarray | None) -> Self:
        """From floats that are NaN where missing, and not all of them. They are overwritten."""
        outlier = outliers.sentinels(values)
        values[outlier] = np.nan
        noise = detector.noise(values, variances)
        low, dark, bright, high = (quantile(values, q) for q in (0.01, 0.1, 0.9, 0.999))
        model, ignored = noise.countable(low, high), np.isnan(values)
        for index in np.ndindex(values.shape[:-2]):
            plane = _filled(values[index], ignored[index], model.level)
            counts = (plane.astype(np.float64) - model.zero) / model.slope
            stable = 2 * np.sqrt(counts.clip(0) + 3 / 8)
            outlier[index] |= (outliers.spikes(stable) | (counts < -5)) & ~ignored[index]
            ignored[index] |= outlier[index]
            values[index] = _filled(plane, ignored[index], model.level)
        is_told = detector != Detector()
        is_noisy = noise.std > (0 if is_told or variances is not None else VISIBLE_NOISE) * (
            bright - dark
        )
        # Values that span little more than their noise cannot show that it grows with them.
        shows_slope = (
            is_told or noise.slope * (np.ptp(values) - 8 * noise.std) > 0.2 * noise.variance
        )
        gain = 1 / noise.slope if noise.slope and shows_slope else None
        variances = None if is_told else variances
        return cls(values, ignored, outlier, noise, model, is_noisy, gain, variances)

    @cached_property
    def is_flat(self) -> bool:
        return bool(self.values.min() == self.values.max())

    def counts(
        self, where: tuple[Any, ...], psf: np.ndarray | None, device: torch.device
    ) -> Counts:
        """A part of one frame. Read noise can make counts negative."""
        values, ignored = self.values[where].astype(np.float64), self.ignored[where]
        weights = 1.0 - ignored if ignored.any() else None
        if self.variances is not None:
            usual, stated = (
                self.model.at(values).clip(self.model.slope**2 / 100),
                self.variances[where],
            )
            stated = np.where(np.isnan(stated) | (stated <= 0), usual, stated)
            stated = np.minimum(stated, _MOST_DISPERSION * usual)
            usual, stated = (ndimage.uniform_filter(x, 3, axes=(-2, -1)) for x in (usual, stated))
            weights = (usual / stated).clip(1 / _MOST_DISPERSION, 30) * ~ignored
        counts = torch.from_numpy((values - self.model.zero) / self.model.slope).float().to(device)
        return Counts(
            counts, psf, None if weights is None else torch.from_numpy(weights).to(counts)
        )

    def in_units(self, counts: torch.Tensor, is_level: bool = True) -> np.ndarray:
        values = counts.cpu().numpy().astype(np.float64)
        values *= self.model.slope
        values += self.model.zero * is_level
        return values.astype(self.values.dtype, copy=False)


def _filled(plane: np.ndarray, lost: np.ndarray, level: float) -> np.ndarray:
    if not lost.any():
        return plane
    known = torch.from_numpy(np.where(lost, 0, plane.astype(np.float64) - level))
    return np.where(lost, Missing(lost).filled(known).numpy() + level, plane).astype(plane.dtype)
