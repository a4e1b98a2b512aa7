"""A photograph is printed, ages, gathers marks, and is scanned."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.simulator import marks, sensor, storage, wear
from training.simulator.dice import Dice
from training.simulator.filters import grey, smoothed, softened, unit

# Outlines are drawn one at a time, so the images of a large batch share this many.
_OUTLINES = 48


class Scans(NamedTuple):
    """The files, what the marks added to them, and the marks' tone as `Spotter` takes it.

    A tone is also given for files without marks, which stand for clean parts of a marked print.
    """

    image: Tensor
    veil: Tensor
    tone: Tensor


def scan(rng: np.random.Generator, photographs: Tensor, marked: Tensor, layers: int = 4) -> Scans:
    """Those that are `marked` get up to so many kinds of wear. All are scanned alike."""
    dice = Dice(rng, photographs)
    # A print that has had time to turn brown has more often been handled roughly.
    is_brown = dice.uniform(0, 1) < torch.where(marked.view(-1, 1, 1, 1), 0.22, 0.06)
    is_old = is_brown | dice.chance(0.14)
    clean = dice.where(is_old, partial(_aged, is_brown=is_brown[is_old]), photographs)
    kind = dice.uniform(0, 1)
    lightness = torch.where(kind < 0.8, (kind < 0.5).float(), dice.uniform(0.15, 1))
    tones = lightness[marked.flatten()]
    veil = dice.where(marked, partial(_worn, lightness=tones, layers=layers), clean) - clean
    both = torch.cat([clean, veil], 1)
    both = dice.where(dice.chance(0.2) | (is_old & dice.chance(0.6)), _through_scanner, both)
    clean, veil = both.split(3, 1)
    image = dice.sometimes(0.35, _with_grain, clean + veil).clamp(0, 1)
    image = storage.compressed(rng, image, dice.chance(0.2), 40, 97)[0]
    return Scans((255 * image).round().clamp(0, 255) / 255, veil, 2 * lightness.flatten() - 1)


def _aged(dice: Dice, image: Tensor, is_brown: Tensor) -> Tensor:
    """Black and white or sepia, and faded."""
    warmth = dice.uniform(0.1, 1) * is_brown.view(-1, 1, 1, 1)
    warmth = image.new_tensor([-0.5, 0.1, 1])[:, None, None] * warmth
    toned = grey(image).clamp_min(1e-4) ** (dice.log_uniform(0.7, 2) * warmth.exp())
    black = dice.uniform(0, 0.2) * (1 - warmth)
    return torch.lerp(black, dice.uniform(0.65, 1) - 0.2 * warmth.relu(), toned)


def _worn(dice: Dice, image: Tensor, lightness: Tensor, layers: int) -> Tensor:
    rng, side, count = dice.rng, image.shape[-1], min(len(image), _OUTLINES)
    usual, large = np.exp(rng.uniform(-0.35, 0.35, count)), rng.uniform(1.4, 3, count)
    sizes = np.where(rng.random(count) < 0.8, usual, large)
    size, depth = dice.shared(sizes[:, None, None]), rng.integers(1, layers + 1, count)
    # Bare paper has the colour of the picture's highlights, and dust has none.
    mean = image.mean((1, 2, 3), keepdim=True)
    cast = image.mean((2, 3), keepdim=True) - mean
    paper = mean.clamp_min(0.7).lerp(dice.uniform(1.08, 1.08), dice.uniform(0, 1))
    paper = (paper + cast * dice.uniform(-1, 0.8).relu()).clamp(0, 1)
    dirt, original = (dice.uniform(-0.05, 0.16) * (1 + cast)).clamp(0, 1), image
    for layer in range(depth.max()):
        outlines, roughness = np.zeros((count, side, side), np.float32), np.zeros((count, 1, 1))
        for index in np.flatnonzero(depth > layer):
            outlines[index], roughness[index] = wear.worn(rng, side, sizes[index])
        field = unit(smoothed(dice.white_noise(1), size * dice.log_uniform(0.5, 2.5)))
        uneven = (1 + dice.shared(roughness).relu() * (0.8 * field - 0.5)).clamp(0, 1.1)
        cover = softened(dice.shared(outlines) * uneven, size * dice.log_uniform(0.2, 0.9))
        cover = (cover * dice.uniform(0.55, 1.3)).clamp(0, 1)
        is_light = dice.uniform(0, 1) < lightness
        # A raised edge throws a shadow.
        shadow = cover.roll(rng.integers(-2, 3, 2).tolist(), (2, 3)) * dice.uniform(0.1, 0.6)
        image = image * (1 - shadow * (is_light & dice.chance(0.22)))
        image = image.lerp(torch.where(is_light, paper, dirt), cover)
    cuts = np.stack([marks.unscratched(rng, (side, side)) for _ in range(-(-count // 4))])
    cut = original.where(dice.shared(cuts) > 0, (dice.uniform(0, 1) < lightness).float())
    # Prints get marks, and drawings on a screen do not.
    is_drawing = (original.diff().abs() < 1e-4).float().mean((1, 2, 3), keepdim=True) > 0.7
    return original.where(is_drawing, cut.where(dice.chance(0.04), image))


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
