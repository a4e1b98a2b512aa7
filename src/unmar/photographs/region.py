"""Diagnosing and restoring one part of a photograph, while the rest keeps its own pixels."""

from collections.abc import Callable
from dataclasses import replace
from math import hypot

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from unmar.damage import Blur, Compression, Damage, Missing, Stage, in_order
from unmar.diagnosis import Diagnosis, KnownDamage, diagnose
from unmar.diagnosis.boxes import Box, around
from unmar.diagnosis.findings import with_missing
from unmar.files.picture import stretched
from unmar.methods.base import Job, Restored
from unmar.tiling import Window

# The context around a region, and the rim inside it over which the result fades in, in pixels.
_CONTEXT, _FEATHER = 16, 4
_ROUNDING, _Z95 = 1 / 255 / 12**0.5, 1.96


def diagnosed(
    image: Tensor,
    known: KnownDamage,
    stored: Compression | None,
    hidden: np.ndarray | None,
    inside: np.ndarray,
) -> Diagnosis:
    """The damage in the region, in the coordinates of the whole image."""
    window = Box.of(inside).window
    found = diagnose(
        Missing(~inside[window]).filled(image[(..., *window)]),
        replace(known, stages=known.stages.cropped(window), boundary="unknown"),
        stored and stored.cropped(window),
        None if hidden is None else hidden[window],
    )
    stages = in_order(*(_placed(stage, window, inside) for stage in found.stages))
    stages = stages.updated(*(stage for stage in known.stages if stage.kind != "lowres"))
    return replace(found, stages=stages, compression=stages.find(Compression) or stored)


def restore(job: Job, inside: np.ndarray, method: Callable[[Job, Window], Restored]) -> Restored:
    """`method` restores the job's part in a window. Outside the region, the result is the input."""
    window = around(Box.of(inside).window, _CONTEXT, inside.shape)
    part, stages = job.cropped(window), job.diagnosis.stages
    # What surrounds the region was not blurred as it was, so it says nothing through the kernel.
    if stages.effective.find(Blur) and not inside[window].all():
        part = part.with_stages(with_missing(part.diagnosis.stages, ~inside[window]))
    restored = method(part, window)
    if job.refits_blur and restored.stages and (blur := restored.stages.find(Blur)):
        stages = Damage(_single(blur) if isinstance(x, Blur) else x for x in stages)
    weight = job.image.new_tensor(inside[window])
    whole = _surroundings(job).pasted(restored, window, weight, job.diagnosis.scale)
    return replace(whole, stages=stages, details=restored.details)


def feather(inside: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """At the output's size: 0 outside the region, rising to 1 just inside it."""
    marked, zoom = stretched(inside, shape), shape[0] / inside.shape[0]
    weight = marked.astype(np.float32)
    if not marked.all():
        window = around(Box.of(marked).window, 1, shape)
        depth = ndimage.distance_transform_edt(marked[window])
        weight[window] = (depth / min(zoom * _FEATHER, depth.max())).clip(0, 1)
    return weight


def _surroundings(job: Job) -> Restored:
    """The input, whose error is taken to be its noise and, if it is enlarged, the lost detail."""
    image, scale = job.image, job.diagnosis.scale
    std = torch.full_like(image, hypot(job.diagnosis.noise_level, _ROUNDING))
    if scale > 1:
        image = torch.nn.functional.interpolate(image, scale_factor=scale, mode="bicubic")
        std = torch.nn.functional.interpolate(std, scale_factor=scale)
    bounds = {"lower": image - _Z95 * std, "upper": image + _Z95 * std, "std": std}
    return Restored(image, None, bounds if job.uncertainty else {}, draws=[image] * job.draws)


def _placed(stage: Stage, window: Window, inside: np.ndarray) -> Stage | None:
    """A stage that was found in a window, as the whole image shows it."""
    if isinstance(stage, Missing):
        mask = np.zeros_like(inside)
        mask[window] = stage.mask & inside[window]
        return Missing(mask, stage.estimated) if mask.any() else None
    if isinstance(stage, Blur):
        return _single(stage)
    rows, columns = (slice(-cut.start, None) for cut in window)
    return stage.cropped((rows, columns))


def _single(blur: Blur) -> Blur:
    """The central kernel alone, which holds wherever the region lies."""
    return Blur(**{name: getattr(blur, name) for name in Blur.__dataclass_fields__})
