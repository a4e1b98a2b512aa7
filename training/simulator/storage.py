"""What programs do to a picture: resizing and compression."""

import numpy as np
import torch
from torch import Tensor

from training.simulator.dice import Dice
from unmar.operators import Downsample, Jpeg, Resize
from unmar.operators.jpeg import quality_tables
from unmar.operators.resize import FILTERS

# So many images share one set of tables and one grid, so that a large batch takes few calls.
_GROUPS = 8


def shrunk(image: Tensor, factor: int, aliased: Tensor, rng: np.random.Generator) -> Tensor:
    """With a filter or, where `aliased`, by keeping one pixel in each cell."""
    small = Downsample(factor, image.shape[-2:], rng.choice(["bicubic"] * 4 + ["lanczos", "box"]))
    first = factor // 2 - int(rng.integers(2)) * (factor % 2 == 0)
    return torch.where(aliased, image[..., first::factor, first::factor], small(image))


def enlarged(rng: np.random.Generator, image: Tensor, added: Tensor) -> tuple[Tensor, Tensor]:
    """The image made small and then large again, without and with noise added while it is small."""
    shape, factor = image.shape[-2:], rng.choice([2, 3, 4, rng.uniform(1.4, 3), rng.uniform(2, 7)])
    small = Downsample(factor, shape)(image).clamp(0, 1)
    grow = Resize(small.shape[-2:], shape, rng.choice([*FILTERS, "bicubic", "bicubic"]))
    added = added[..., : small.shape[-2], : small.shape[-1]]
    return grow(small).clamp(0, 1), grow((small + added).clamp(0, 1)).clamp(0, 1)


def resampled(dice: Dice, image: Tensor) -> Tensor:
    """Saved, resized a little and resized back, which leaves artefacts with no grid."""
    shape = image.shape[-2:]
    other = [round(n * dice.rng.uniform(1.05, 1.5)) for n in shape]
    image = Jpeg(int(dice.rng.integers(50, 95)), shape)(image)
    return Resize(other, shape)(Resize(shape, other)(image))


def compressed(
    rng: np.random.Generator, image: Tensor, chosen: Tensor, lowest: int, highest: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The batch with the chosen images saved as JPEG, each one's quality, and its typical error."""
    image, quality = image.clone(), image.new_full((len(image), 1, 1, 1), 101)
    error = torch.zeros_like(quality)
    for group in chosen.flatten().nonzero()[:, 0].tensor_split(_GROUPS):
        if len(group):
            heavy = np.exp(rng.uniform(np.log(lowest), np.log(highest)))
            level = round(rng.choice([heavy, rng.uniform(max(lowest, 65), highest)]))
            tables = quality_tables(level)
            if rng.random() < 0.15:
                tables = np.maximum(tables * rng.uniform(0.8, 1.25, tables.shape), 1).round()
            subsampling = rng.choice(["4:2:0"] * 4 + ["4:2:2", "4:4:4"])
            offset = int(rng.integers(16)), int(rng.integers(16))
            jpeg = Jpeg(
                tables, image.shape[-2:], subsampling, offset if rng.random() < 0.4 else (0, 0)
            )
            image[group], quality[group], error[group] = (
                jpeg(image[group]),
                level,
                jpeg.typical_error,
            )
    return image, quality, error
