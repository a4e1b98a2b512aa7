"""Diagnosing and restoring one part of a photograph, while the rest keeps its own pixels."""

from collections.abc import Callable
from dataclasses import replace
from math import hypot, inf

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from unmar.damage import Blur, Compression, Damage, Missing, Shrinking, Stage, in_order
from unmar.diagnosis import Diagnosis, KnownDamage, diagnose
from unmar.diagnosis.boxes import Box, around
from unmar.diagnosis.findings import with_missing
from unmar.diagnosis.judge import judge
from unmar.diagnosis.softness import largest_window, without_sharp_surroundings
from unmar.files.picture import stretched
from unmar.methods.base import Job, Restored
from unmar.tiling import Window

# The context around a region, and the rim inside it over which the result fades in, in pixels.
_CONTEXT, _FEATHER = 16, 4
# The log odds of blur that a user adds by pointing at a region.
_POINTED = 2.0
_RIM = 2
_ROUNDING, _Z95 = 1 / 255 / 12**0.5, 1.96


def diagnosed(
    image: Tensor,
    known: KnownDamage,
    stored: Compression | None,
    hidden: np.ndarray | None,
    inside: np.ndarray,
) -> Diagnosis:
    """The damage in the region, in the coordinates of the whole image."""
    box = Box.of(inside).window

    def examined(window: Window, known: KnownDamage) -> Diagnosis:
        found = diagnose(
            image[(..., *window)],
            replace(known, stages=known.stages.cropped(window)),
            stored and stored.cropped(window),
            None if hidden is None else hidden[window],
            lambda question, features, _: judge(question, features) + _POINTED * (question == "blur"),
        )
        stages = in_order(*(_placed(stage, window, inside) for stage in found.stages))
        stages = stages.updated(*(x for x in known.stages if not isinstance(x, Shrinking)))
        return replace(found, stages=stages, compression=stages.find(Compression) or stored)

    if known.log_odds("blur") == -inf:
        return examined(box, known)
    rest = examined(box, known.without("blur"))
    # Sharp surroundings would hide the blur, so it is judged on the region's softest window.
    part = rest.stages.find(Missing)
    part = (part.filled(image) if part else image)[(..., *box)]
    rows, columns = (
        slice(outer.start + cut.start, outer.start + cut.stop)
        for outer, cut in zip(box, largest_window(without_sharp_surroundings(part, inside[box])), strict=True)
    )
    stages = in_order(*rest.stages.only({"jpeg", "lowres", "missing"}), known.stages.find(Blur))
    kinds = frozenset({"blur"} if known.log_odds("blur") == inf else ())
    soft = examined((rows, columns), replace(known, kinds=kinds, stages=stages, open=frozenset({"blur"})))
    blur = soft.stages.find(Blur)
    return replace(
        rest,
        stages=in_order(*rest.stages, blur),
        noise=soft.noise if blur else rest.noise,
        log_odds=rest.log_odds | {"blur": soft.log_odds["blur"]},
        stated=rest.stated | (soft.stated & {"blur"}),
    )


def restore(job: Job, inside: np.ndarray, method: Callable[[Job, Window], Restored]) -> Restored:
    """`method` restores the job's part in a window. Outside the region, the result is the input."""
    window = around(Box.of(inside).window, _CONTEXT, inside.shape)
    part, stages = job.cropped(window), job.diagnosis.stages
    # What surrounds the region was not blurred as it was, so it says nothing through the kernel.
    soft = inside[window]
    if blur := stages.effective.find(Blur):
        soft = without_sharp_surroundings(part.image, soft)
        trusted = ndimage.minimum_filter(soft, 2 * _RIM + 1)
        if not trusted.all():
            part = part.with_stages(with_missing(part.diagnosis.stages, ~trusted))
    restored = method(part, window)
    if job.refits_blur and restored.stages and (blur := restored.stages.find(Blur)):
        stages = Damage(_single(blur) if isinstance(x, Blur) else x for x in stages)
    weight = job.image.new_tensor(feather(soft, soft.shape))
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
