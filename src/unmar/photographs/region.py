"""Restoring one part of a photograph, while the rest keeps its own pixels."""

from collections.abc import Callable
from dataclasses import replace
from math import hypot

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from unmar.damage import Blur, Damage, Missing
from unmar.diagnosis.boxes import Box, around
from unmar.diagnosis.findings import with_missing
from unmar.diagnosis.softness import without_sharp_surroundings
from unmar.methods.base import Job, Restored
from unmar.operators import Resize
from unmar.tiling import Window

# In pixels: the context around a region, the band inside it over which the result fades in, and
# the band in which blurred and sharp pixels are taken to be mixed.
_CONTEXT, _FEATHER, _RIM = 16, 4, 2
_ROUNDING, _Z95 = 1 / 255 / 12**0.5, 1.96


def restore(job: Job, inside: np.ndarray, method: Callable[[Job, Window], Restored]) -> Restored:
    """`method` restores the job's part in a window. Outside the region, the result is the input."""
    window = around(Box.of(inside).window, _CONTEXT, inside.shape)
    part, inside, stages = job.cropped(window), inside[window], job.diagnosis.stages
    own, lost = part.diagnosis.stages, part.diagnosis.stages.find(Missing)

    whole = _surroundings(job).copied()

    def paste(part: Job, where: np.ndarray) -> Restored:
        restored, weight = method(part, window), _feather(where)
        weight = weight if lost is None else np.maximum(weight, lost.mask & where)
        whole.paste(restored, window, weight, job.diagnosis.scale)
        return restored

    if not own.effective.find(Blur):
        return replace(whole, details=paste(part, inside).details)
    soft = without_sharp_surroundings(lost.filled(part.image) if lost else part.image, inside)
    if (soft != inside).any():
        paste(part.with_stages(Damage(stage for stage in own if stage.kind != "blur")), inside)
    # The surroundings did not pass through the kernel, so as data they are missing.
    trusted = ndimage.minimum_filter(soft, 2 * _RIM + 1)
    if not trusted.all():
        part = part.with_stages(with_missing(own, ~(trusted if trusted.any() else soft)))
    restored = paste(part, soft)
    # Where the soft part fades out, some blur is left, so the deblurred intervals hold there too.
    band = inside & ndimage.maximum_filter(soft, 2 * _FEATHER + 1)
    whole.widen(restored, window, band, job.diagnosis.scale)
    if job.refits_blur and restored.stages and (blur := restored.stages.find(Blur)):
        stages = stages.updated(blur.central())
    return replace(whole, stages=stages, details=restored.details)


def _feather(inside: np.ndarray) -> np.ndarray:
    """0 outside, rising to 1 just inside. The edge of the image is no border."""
    if inside.all():
        return inside
    depth = ndimage.distance_transform_edt(inside)
    return (depth / min(_FEATHER, depth.max())).clip(0, 1)


def _surroundings(job: Job) -> Restored:
    """The input, whose error is taken to be its noise and, if it is enlarged, the lost detail."""
    image, scale, shape = job.image, job.diagnosis.scale, job.image.shape[-2:]
    enlarged = Resize(shape, [scale * n for n in shape]) if scale > 1 else torch.nn.Identity()
    result, bounds = enlarged(image), {}
    if job.uncertainty:
        noise = image.new_tensor(hypot(job.diagnosis.noise_level, _ROUNDING))
        std = (enlarged(_fine_detail(image)) * (scale > 1)).hypot(noise)
        bounds = {"lower": result - _Z95 * std, "upper": result + _Z95 * std, "std": std}
    return Restored(result, None, bounds, draws=[result] * job.draws)


def _fine_detail(image: Tensor) -> Tensor:
    """The local RMS of each pixel's difference from the mean of its neighbourhood."""

    def mean(x: Tensor) -> Tensor:
        return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)

    return mean((image - mean(image)).square()).sqrt()
