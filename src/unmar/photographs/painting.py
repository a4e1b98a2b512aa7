"""A painted mask, which adds to what was found and changes nothing far from its strokes."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil, inf

import numpy as np
from scipy import ndimage
from torch import Tensor

from unmar.damage import Missing, in_order
from unmar.diagnosis import Diagnosis, KnownDamage, diagnose
from unmar.diagnosis.boxes import around
from unmar.diagnosis.findings import with_missing
from unmar.methods.base import Job, Restored
from unmar.progress import track

# A mask is dense if more than this share of the picture lies within so many pixels of it.
_DENSE_SHARE, _NEAR = 0.25, 8
# How far a wrong pixel misleads the prior, and the context that a part is restored in, in pixels.
_PRIOR_REACH, _CONTEXT = 8, 24


def is_dense(painted: np.ndarray) -> bool:
    """Whether so much is painted that the picture cannot be diagnosed as it stands."""
    return bool(ndimage.maximum_filter(painted, 2 * _NEAR + 1).mean() > _DENSE_SHARE)


def known_with(known: KnownDamage, painted: np.ndarray, image: Tensor) -> KnownDamage:
    """With the painted pixels missing, and any that are found among the rest."""
    if known.log_odds("missing") == 0:
        search = KnownDamage(noise=0).only("missing")
        found = diagnose(Missing(painted).filled(image), search).stages
        known = replace(known, stages=in_order(*known.stages, *found))
    return replace(known, stages=with_missing(known.stages, painted))


def diagnosis_with(diagnosis: Diagnosis, painted: np.ndarray) -> Diagnosis:
    return replace(
        diagnosis,
        stages=with_missing(diagnosis.stages, painted),
        log_odds=diagnosis.log_odds | {"missing": inf},
        stated=diagnosis.stated | {"missing"},
        painted=painted,
    )


def restore(job: Job, painted: np.ndarray, method: Callable[[Job], Restored]) -> Restored:
    """Restore as if there were no strokes, and then again around each of them."""
    restored = method(job).copied()
    stages = with_missing(restored.stages or job.diagnosis.stages, painted)
    # The kernel counts as known, so that a small part does not refit it.
    job = replace(job.with_stages(stages), known=replace(job.known, stages=stages))
    # Deblurring spreads a wrong pixel over about two kernels' lengths.
    reach, scale = ceil(stages.reach) + _PRIOR_REACH, job.diagnosis.scale
    parts, _ = ndimage.label(ndimage.maximum_filter(painted, 4 * reach + 1))
    for number, cuts in enumerate(track(ndimage.find_objects(parts), "filling the strokes"), 1):
        window = around(cuts, _CONTEXT, painted.shape)
        distance = ndimage.distance_transform_edt(~(painted[window] & (parts[window] == number)))
        weight = (2 - distance / reach).clip(0, 1)
        restored.paste(method(job.cropped(window)), window, weight, scale)
    return restored
