"""Noise as cameras leave it: stronger at some brightnesses, or smoothed into grain."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.noise import noise_floor, patches_of
from unmar.damage import Noise

_BLOCK, _BANDS = 16, 5
_GRAINS = np.linspace(0.3, 1.4, 23)
# Fainter grain than this is as likely to be the film's or the scene's, and is left alone.
_VISIBLE_GRAIN = 0.014


def camera_noise(image: Tensor, white: float) -> Noise:
    """For an image (1, channels, height, width) with no other damage, given its white noise."""
    if (grainy := _grain(image)) and grainy.std > max(_VISIBLE_GRAIN, 1.3 * white):
        return grainy
    return (white > 0.012 and _by_brightness(image)) or Noise(white)


def _by_brightness(image: Tensor) -> Noise | None:
    """A line through the noise floors of five bands of brightness, if it is steep and fits."""
    patches = torch.cat([patches_of(plane, None, 6, False) for plane in image.split(1, 1)])
    if len(patches) < 600 * _BANDS:
        return None
    bands = patches[patches.mean(1).argsort()].tensor_split(_BANDS)
    means, stds = np.array([(float(band.mean()), noise_floor(band)) for band in bands]).T
    unclipped = np.minimum(means, 1 - means) > 2 * stds
    means, variances = means[unclipped], stds[unclipped] ** 2 + 1e-12
    if len(means) < 3 or variances.max() < 2.2 * variances.min():
        return None
    rise, middle = np.polyfit(2 * means - 1, variances, 1, w=1 / variances)
    if middle <= 0 or np.abs((middle + rise * (2 * means - 1)) / variances - 1).max() > 0.2:
        return None
    return Noise(float(middle**0.5), float(np.clip(rise / middle, -0.95, 0.95)))


def _grain(image: Tensor) -> Noise | None:
    """From curvature at two spacings in the calmest blocks.

    Texture varies from place to place and has little colour. Noise is as strong in every calm
    block, and tints them. In a grey image the two cannot be told apart.
    """
    if image.shape[1] == 1 or min(image.shape[-2:]) < 6 * _BLOCK:
        return None
    tint = image - image.mean(1, keepdim=True)
    powers = [_curvature(x, gap) for x, gap in ((image, 1), (image, 2), (tint, 2))]
    low, high = powers[1].quantile(image.new_tensor([0.06, 0.3]))
    calm = (low <= powers[1]) & (powers[1] <= high)
    fine, coarse, colour = (float(power[calm].mean()) for power in powers)
    if not high < 1.8 * low or coarse < 1.15 * fine or colour < 0.08 * coarse:
        return None
    at_one, at_two = _unit_curvatures()
    grain = float(np.interp(coarse / fine, at_two / at_one, _GRAINS))
    variance = float(coarse / np.interp(grain, _GRAINS, at_two))
    whole = (F.avg_pool2d(image.square(), _BLOCK) - F.avg_pool2d(image, _BLOCK) ** 2).mean(1)
    # Sand has coarser detail too, whereas noise is all that the calmest blocks hold.
    return Noise(variance**0.5, grain=grain) if whole.quantile(0.1) < 1.6 * variance else None


def _curvature(image: Tensor, gap: int) -> Tensor:
    """For each block, the mean square of the mixed second difference; 1 for unit white noise."""
    x = image[..., 2 - gap :, 2 - gap :][
        ..., : image.shape[-2] - 4 + 2 * gap, : image.shape[-1] - 4 + 2 * gap
    ]
    for _ in range(2):
        x = (x[..., 2 * gap :] - 2 * x[..., gap:-gap] + x[..., : -2 * gap]).mT
    return F.avg_pool2d(x.square().mean(1), _BLOCK).flatten() / 36


@cache
def _unit_curvatures() -> list[np.ndarray]:
    """`_curvature` at gaps 1 and 2 for noise of unit variance and each of the grains."""
    taps, waves = np.arange(-6, 7), np.linspace(-np.pi, np.pi, 64, endpoint=False)
    spectra = (np.exp(-0.5 * (taps / _GRAINS[:, None]) ** 2) @ np.cos(np.outer(taps, waves))) ** 2
    gains = [(2 - 2 * np.cos(gap * waves)) ** 2 / 6 for gap in (1, 2)]
    return [(spectra @ gain / spectra.sum(1)) ** 2 for gain in gains]
