"""Finding the tables and block grid of an earlier JPEG compression from the pixels alone.

On the right grid, each DCT coefficient sits near a multiple of its quantisation step. The
evidence is the log likelihood ratio of that against coefficients spread evenly between multiples.
"""

from functools import cache
from itertools import product
from math import log

import numpy as np
import torch
from torch import Tensor

from unmar.blind.regions import busiest
from unmar.damage.compression import Compression, standard_tables
from unmar.operators import Jpeg
from unmar.operators.jpeg import SUBSAMPLINGS, block_dct, block_idct, luma

WORST_HARMLESS_QUALITY = 86
_REGION, _BINS = 256, 1024
_LOW_FREQUENCIES = [0, 1, 2, 8, 9, 10, 16, 17]
# How far later noise, rounding or a second compression may have moved a coefficient.
_SPREADS = (0.6, 2.0, 5.5)
# The log of the number of grids, qualities and spreads tried, and a margin for dependent blocks.
_SEARCH_COST = 25.0
# Paper and ruled lines repeat one coefficient in blocks that only their grain tells apart.
_MOST_REPEATS = 16


def find_compression(
    image: Tensor, stored: Compression | None = None
) -> tuple[Compression | None, list[float]]:
    """The heaviest compression that the pixels show, if heavier than `stored`, and five scores.

    They say whether one was found, how strong its lattice is, how much less rounding to it changes
    than on another grid, how near to it the coefficients lie, and how coarse it is.
    """
    region, ceiling = image[(..., *busiest(image, _REGION))].cpu(), WORST_HARMLESS_QUALITY
    ceiling = min(stored.quality - 8, ceiling) if stored else ceiling
    if min(region.shape[-2:]) >= 16 and ceiling > 1:
        offset, log_odds = _find_grid(region, ceiling)
        if log_odds > 0 and (found := _find_tables(region, offset)).quality < ceiling:
            on, off = _rounding_errors(region, found)
            scores = log(1 + log_odds) / 3, log(on / off), log(on) / 3, 30 * found.typical_error
            return found, [1, *scores]
    return None, [0] * 5


def _find_grid(region: Tensor, ceiling: int) -> tuple[tuple[int, int], float]:
    plane = 255 * luma(region)[0, 0] - 128
    offsets = list(product(range(8), range(8)))
    counts = torch.stack([_counts(plane[-r % 8 :, -c % 8 :], _LOW_FREQUENCIES) for r, c in offsets])
    steps = torch.from_numpy(
        standard_tables()[: ceiling - 1, 0].reshape(-1, 64)[:, _LOW_FREQUENCIES]
    )
    evidence = _evidence(counts.clamp_max(_MOST_REPEATS))
    standard = evidence[..., torch.arange(steps.shape[1]), steps].sum(-1).amax(2)
    # Other tables: any steps that are coarse enough. Patterns can fake a few frequencies.
    free = (evidence * (torch.arange(256) >= steps[-1, :, None])).amax(-1).sort().values[..., :-3]
    totals = torch.maximum(standard, (free - 10).sum(-1)).amax(0)
    return offsets[int(totals.argmax())], float(totals.max()) - _SEARCH_COST


def _find_tables(region: Tensor, offset: tuple[int, int]) -> Compression:
    standard = torch.from_numpy(standard_tables().reshape(-1, 2, 64))
    every = list(range(64))
    aligned = region[..., -offset[0] % 8 :, -offset[1] % 8 :]
    plane = 255 * luma(aligned)[0, 0] - 128
    totals = _evidence(_counts(plane, every))[:, torch.arange(64), standard[:, 0]].sum(-1)
    quality = int(totals.amax(0).argmax())
    tables = standard[quality].clone()
    # Clipping shrinks coefficients, which would pass for a smaller step.
    unclipped = plane.where(((aligned > 0) & (aligned < 1)).all(1)[0], torch.nan)
    evidence = _evidence(_counts(unclipped, every))
    spread = int(evidence.amax(-1).sum(-1).argmax())
    # Rounding a flat block to whole numbers moves its mean coefficient by as much as 4.
    evidence[0, 0] = evidence[1, 0]
    tables[0] = _corrected(tables[0], evidence[spread])
    if region.shape[1] == 1:
        return Compression(tables.reshape(2, 8, 8).numpy(), "4:4:4", offset)

    layouts = [
        (name, (offset[0] + 8 * row, offset[1] + 8 * column))
        for name in ("4:2:0", "4:2:2", "4:4:0", "4:4:4")
        for row, column in product(*map(range, SUBSAMPLINGS[name]))
    ]
    steps = tables[1].reshape(8, 8)

    def chroma(layout: tuple[str, tuple[int, int]]) -> tuple[float, list[Tensor]]:
        """How much rounding the chroma to its steps changes the image, and the chroma planes."""
        jpeg = Jpeg(50, region.shape[-2:], *layout)
        brightness, *colours = jpeg.stored_planes(region)
        rounded = [block_idct((block_dct(plane) / steps).round() * steps) for plane in colours]
        return float((jpeg.image([brightness, *rounded]) - region).abs().mean()), colours

    layout = min(layouts, key=lambda layout: chroma(layout)[0])
    if (tables[0] != standard[quality, 0]).sum() > 2:
        counts = torch.stack([_counts(plane[0, 0], every) for plane in chroma(layout)[1]])
        tables[1] = _corrected(tables[1], _evidence(counts.sum(0))[max(spread, 1)])
    return Compression(tables.reshape(2, 8, 8).numpy(), *layout)


def _rounding_errors(region: Tensor, found: Compression) -> list[float]:
    """The mean square of what rounding to the steps changes, on this grid and on another."""
    steps, changes = torch.tensor(found.tables[0]).flatten()[1:], []
    for shift in 0, 3:
        top, left = ((shift - n) % 8 for n in found.offset)
        sizes = _blocks(255 * luma(region)[0, 0, top:, left:])[:, 1:]
        changes.append(float((sizes - steps * (sizes / steps).round()).square().mean()) + 0.05)
    return changes


def _corrected(steps: Tensor, evidence: Tensor) -> Tensor:
    """Cameras and editors have their own tables: replace each step that the data contradict."""
    best, better = evidence.max(1)
    own = evidence[torch.arange(64), steps]
    return torch.where(best > 1.5 * own + 20, torch.where(best > 15, better, 1), steps)


def _blocks(plane: Tensor) -> Tensor:
    """(block, frequency): the coefficients of every whole block."""
    height, width = (n - n % 8 for n in plane.shape)
    return block_dct(plane[:height, :width]).reshape(-1, 64)


def _counts(plane: Tensor, frequencies: list[int]) -> Tensor:
    """(frequency, bin): a histogram of the size of each coefficient over the distinct blocks.

    Blocks that hold NaN are left out.
    """
    blocks = _blocks(plane)
    blocks = blocks[blocks[:, 0].isfinite()]
    # A ramp or a repeated glyph is one piece of evidence, however often and however bright.
    fingerprints = (blocks[:, 1:] @ torch.linspace(1, 2, 63)).numpy().round(2)
    distinct = blocks[torch.from_numpy(np.unique(fingerprints, return_index=True)[1])]
    bins = distinct[:, frequencies].abs().round().long().clamp_max(_BINS - 1)
    bins += _BINS * torch.arange(len(frequencies))
    return bins.flatten().bincount(minlength=_BINS * len(frequencies)).reshape(-1, _BINS).float()


def _evidence(counts: Tensor) -> Tensor:
    """(spread, ..., frequency, step) from counts (..., frequency, bin)."""
    evidence = torch.stack([counts @ ratios for ratios in _log_ratios()])
    # Any flat block of whole numbers has a mean coefficient that 8 divides.
    evidence[..., 0, [2, 4, 8]] *= 0.01
    return evidence


@cache
def _log_ratios() -> Tensor:
    """(spread, bin, step). Coefficients near zero are common with or without JPEG, so score 0."""
    size, step = torch.arange(float(_BINS))[:, None], torch.arange(256.0).clamp_min(1)
    distance = size - step * (size / step).round()
    spread = torch.tensor(_SPREADS)[:, None, None]
    density = step * torch.exp(-0.5 * (distance / spread).square().clamp_max(50)) / (2.507 * spread)
    return (0.92 * density + 0.08).log() * (size > step / 2) * (step > 3 * spread)
