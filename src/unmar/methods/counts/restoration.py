"""Restoring a channel: the settings are chosen once, and used on every frame and tile."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar import progress
from unmar.methods.counts.channel import Channel
from unmar.methods.counts.estimators import Settings, restored
from unmar.methods.counts.intervals import standard_deviation
from unmar.methods.counts.selection import Split, select
from unmar.priors import Prior
from unmar.tiling import Tiling

# A tile's voxels are counted with the PSF's margins. This many take about 1.5 GiB.
TILE, TILE_VOXELS = 1024, 25_000_000
_CONTEXT, _LEAST_TILE_IN_OVERLAPS = 24, 3
_SAMPLE_SIDE, _SAMPLE_OF_VOLUME = 384, (48, 112)


@dataclass(frozen=True)
class Estimate:
    """Shaped like the channel's values, and in their units. No `settings` means no change."""

    values: np.ndarray
    std: np.ndarray | None
    settings: Settings | None


def restore(
    channel: Channel,
    psf: np.ndarray | None,
    prior: Prior,
    device: torch.device,
    *,
    plain: bool = False,
    boundary: str = "unknown",
    uncertainty: bool = False,
    seed: int = 0,
) -> Estimate:
    """Deconvolve or, with no PSF, denoise. `plain` asks for Richardson-Lucy and nothing more."""
    values = channel.values
    if channel.is_flat or (psf is None and not channel.is_noisy):
        noise = np.sqrt(channel.noise.at(values)) if uncertainty else None
        return Estimate(values, noise, None)
    generator = torch.Generator().manual_seed(seed % 2**63)
    sample = channel.counts(_sample(values, psf), psf, device)
    split = Split.of(replace(sample, values=sample.values.clamp_min(0)), generator)
    settings = select(split, "reflexive" if psf is None else boundary, None if plain else prior)
    estimator = partial(restored, settings=settings, prior=prior)
    tiling = tiles_for(values.shape[1:], psf, settings.boundary)
    windows = tiling.windows(values.shape[-2:])
    steps = progress.track([(n, ..., *w) for n in range(len(values)) for w in windows], "restoring")

    def pieces() -> Iterator[Tensor]:
        for _ in windows:
            counts = channel.counts(next(steps), psf, device)
            lift = counts.values.clamp_max(0).mean()
            counts.values.clamp_min_(0)
            x = estimator(counts)
            stds = [standard_deviation(counts, x, estimator, generator)] if uncertainty else []
            yield torch.stack([x + lift, *stds]).cpu()

    result, std = np.empty_like(values), np.empty_like(values) if uncertainty else None
    for index, frame in enumerate(values):
        whole = tiling.blend(pieces(), values.shape[-2:])
        result[index] = channel.in_units(whole[0])
        if frame.min() >= 0:
            _make_non_negative(result[index])
        if std is not None:
            std[index] = channel.in_units(whole[1], is_level=False)
    next(steps, None)
    return Estimate(result, std, settings)


def _make_non_negative(frame: np.ndarray) -> None:
    """In place, and with the same total."""
    if frame.min() < 0:
        total = max(frame.sum(dtype=np.float64), 0)
        frame.clip(0, out=frame)
        frame *= total / (frame.sum(dtype=np.float64) or 1)


def tiles_for(shape: tuple[int, ...], psf: np.ndarray | None, boundary: str) -> Tiling:
    """For a frame of this shape. A tile of a volume has all of its depth."""
    *deep, height, width = (1,) * len(shape) if psf is None else psf.shape
    margin, side = max(height, width), TILE
    if deep:
        # Beyond an unknown boundary every array has the margins, and not only the spectra.
        voxels = TILE_VOXELS // (2 if boundary == "unknown" else 1)
        side = min(side, isqrt(voxels // (shape[0] + deep[0] - 1)) - margin)
    overlap = _CONTEXT + (0 if psf is None else margin)
    return Tiling(max(side, _LEAST_TILE_IN_OVERLAPS * overlap), overlap, stride=8)


def _sample(values: np.ndarray, psf: np.ndarray | None) -> tuple[Any, ...]:
    """The part of one frame whose values vary most."""
    depth, side = _SAMPLE_OF_VOLUME if values.ndim == 4 else (0, _SAMPLE_SIDE)
    side = side if psf is None else max(side, 2 * max(psf.shape[-2:]))
    places: list[tuple[slice, ...]] = [*Tiling(side, 16, full=True).windows(values.shape[-2:])]
    if depth:
        depth = depth if psf is None else max(depth, len(psf))
        slabs = Tiling(depth, depth // 2, stride=1, full=True).windows((values.shape[1], 1))
        places = [(slab, *place) for slab, _ in slabs for place in places]
    parts: list[tuple[Any, ...]] = [
        (frame, *place) for frame in range(0, len(values), len(values) // 8 + 1) for place in places
    ]
    return max(parts, key=lambda part: values[part].std(dtype=np.float64))
