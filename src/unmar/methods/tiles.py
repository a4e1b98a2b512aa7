"""Restoring a large image in tiles, with the operator settled on one informative part."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import ceil, prod

import torch
from torch import Tensor

from unmar import progress
from unmar.blind.regions import REGION, busiest
from unmar.methods.base import Job, Restored
from unmar.tiling import Tiling

# In output pixels.
TILE, _CONTEXT = 672, 32
_LEAST_TILE_IN_OVERLAPS = 4


def is_large(job: Job) -> bool:
    return job.diagnosis.scale**2 * prod(job.image.shape[-2:]) > 2 * TILE**2


def pilot(job: Job) -> Job:
    """The job on the busiest window of a large image, or all of a small one."""
    side = max(REGION // job.diagnosis.scale, 4 * ceil(job.diagnosis.stages.reach))
    return job.cropped(busiest(job.image, side)) if is_large(job) else job


def restore(job: Job, method: Callable[[Job], Restored]) -> Restored:
    """Run a method on each tile, and blend the images, intervals and draws."""
    scale, shape = job.diagnosis.scale, job.image.shape[-2:]
    overlap = max(_CONTEXT // scale, 16) + ceil(job.diagnosis.stages.reach)
    size = max(TILE // scale, _LEAST_TILE_IN_OVERLAPS * overlap)
    tiling, last = Tiling(size, overlap), list[Restored]()

    def pieces() -> Iterator[Tensor]:
        for window in progress.track(tiling.windows(shape), "restoring tiles"):
            with progress.listening(lambda task, share: None):
                last[:] = [part := method(job.cropped(window))]
            yield torch.cat([part.image, *part.uncertainty.values(), *part.draws])

    _release_memory()
    image, *others = tiling.blend(pieces(), shape, scale).split(1)
    maps = dict(zip(last[0].uncertainty, others, strict=False))
    return replace(last[0], image=image, uncertainty=maps, draws=others[len(maps) :])


def _release_memory() -> None:
    """glibc keeps what the diagnosis freed, in pieces that are too small for the whole result."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
