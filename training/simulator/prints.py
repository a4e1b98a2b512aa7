"""A photograph is printed, ages, gathers marks, and is scanned."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.simulator import marks, sensor, storage, wear
from training.simulator.dice import Dice, log_uniform
from training.simulator.filters import grey, smoothed, softened, unit


class Scans(NamedTuple):
    """The files, what the marks added to them, and the marks' tone as `Spotter` takes it.

    A tone is also given for files without marks, which stand for clean parts of a marked print.
    """

    image: Tensor
    veil: Tensor
    tone: Tensor


def scan(rng: np.random.Generator, photographs: Tensor, marked: Tensor, layers: int = 4) -> Scans:
    """Those that are `marked` get up to so many kinds of wear. All age and are scanned alike."""
    dice = Dice(rng, photographs)
    is_old = dice.chance(0.27)
    clean = dice.where(is_old, _aged, photographs)
    kind = dice.uniform(0, 1)
    lightness = torch.where(kind < 0.78, (kind < 0.56).float(), dice.uniform(0.3, 1))
    veil = torch.zeros_like(clean)
    for index in marked.flatten().nonzero()[:, 0].tolist():
        one = clean[index, None]
        veil[index] = _worn(Dice(rng, one), one, float(lightness[index]), layers) - one
    both = torch.cat([clean, veil], 1)
    both = dice.where(dice.chance(0.2) | (is_old & dice.chance(0.6)), _through_scanner, both)
    clean, veil = both.split(3, 1)
    image = dice.sometimes(0.35, _with_grain, clean + veil).clamp(0, 1)
    image = storage.compressed(rng, image, dice.chance(0.2), 40, 97)[0]
    return Scans((255 * image).round().clamp(0, 255) / 255, veil, 2 * lightness.flatten() - 1)


def _aged(dice: Dice, image: Tensor) -> Tensor:
    """Black and white or sepia, and faded."""
    warmth = image.new_tensor([-0.5, 0.1, 1])[:, None, None] * dice.uniform(-0.4, 0.8).relu()
    toned = grey(image).clamp_min(1e-4) ** (dice.log_uniform(0.7, 2) * warmth.exp())
    black = dice.uniform(0, 0.2) * (1 - warmth)
    return torch.lerp(black, dice.uniform(0.65, 1) - 0.2 * warmth.relu(), toned)


def _worn(dice: Dice, image: Tensor, lightness: float, layers: int) -> Tensor:
    rng, side = dice.rng, image.shape[-1]
    if rng.random() < 0.04:
        known = torch.tensor(marks.unscratched(rng, (side, side)), device=image.device)
        return image.where(known, float(rng.random() < lightness))
    size = log_uniform(rng, 0.7, 1.4) if rng.random() < 0.8 else rng.uniform(1.4, 3)
    # Bare paper has the colour of the picture's highlights, and dust has none.
    cast = image.mean((2, 3), keepdim=True) - image.mean()
    paper = dice.uniform(max(0.7, float(image.mean())), 1.08) + cast * dice.uniform(-1, 0.8).relu()
    dirt, original = dice.uniform(-0.05, 0.16) * (1 + cast), image
    for _ in range(rng.integers(1, layers + 1)):
        outline, roughness = wear.worn(rng, side, size)
        cover = image.new_tensor(outline)[None, None]
        if roughness > 0:
            field = unit(smoothed(dice.white_noise(1), size * dice.log_uniform(0.5, 2.5)))
            cover = cover * (1 + roughness * (0.8 * field - 0.5)).clamp(0, 1.1)
        cover = softened(cover, size * dice.log_uniform(0.2, 0.9))
        cover = (cover * dice.uniform(0.55, 1.3)).clamp(0, 1)
        is_light = rng.random() < lightness
        if is_light and rng.random() < 0.22:
            # A raised edge throws a shadow.
            shadow = cover.roll(rng.integers(-2, 3, 2).tolist(), (2, 3))
            image = image * (1 - dice.uniform(0.1, 0.6) * shadow)
        image = image.lerp((paper if is_light else dirt).clamp(0, 1), cover)
    # Prints get marks, and drawings on a screen do not.
    return original if (original.diff().abs() < 1e-4).float().mean() > 0.7 else image


def _through_scanner(dice: Dice, planes: Tensor) -> Tensor:
    """Enlarged, softened or sharpened. It is linear, so picture and veil pass side by side."""
    if dice.rng.random() < 0.1:
        zoom, side = dice.rng.uniform(1.3, 3), planes.shape[-1]
        return F.interpolate(planes, scale_factor=zoom, mode="bicubic")[..., :side, :side]
    return planes.lerp(softened(planes, dice.uniform(0.6, 1.3)), dice.uniform(-2.5, 0.8))


def _with_grain(dice: Dice, image: Tensor) -> Tensor:
    grain = sensor.noise(dice, image.clamp(0, 1))
    grain = torch.where(dice.chance(0.4), unit(grey(grain)), grain)
    return image + dice.log_uniform(0.002, 0.03) * grain
