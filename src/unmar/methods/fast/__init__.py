"""The default method: a few steps of reverse diffusion, each after an exact data step."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from unmar.damage import Blur
from unmar.methods import tiles
from unmar.methods.base import Job, Restored
from unmar.methods.fast.draws import draw
from unmar.methods.fast.intervals import intervals
from unmar.methods.fast.mean import Mean, solve
from unmar.methods.retouching import retouched
from unmar.progress import track

# The side of the parts that have kernels of their own, and the taps that those may grow by.
_LOCAL_SIDE, _LOCAL_GROWTH = 352, 3


def restore(job: Job) -> Restored:
    if job.is_clean and not (job.uncertainty or job.draws):
        return Restored(job.image)
    if tiles.is_large(job):
        # The kernel is refitted once, on the busiest part, and every tile shares it.
        mean = solve(tiles.pilot(job))
        shared = job.with_stages(job.diagnosis.stages.updated(*mean.stages))
        restored = tiles.restore(shared, lambda part: _with_extras(part, solve(part, mean.drift)))
    else:
        mean = solve(job)
        if _has_local_kernels(job):
            # Local kernels follow a turning camera but have less to go on, so each gets half a say.
            mean = replace(mean, image=(mean.image + _with_local_kernels(job)) / 2)
        restored = _with_extras(job, mean)
    restored = retouched(job, restored)
    details = {"strength": mean.strength} if job.diagnosis.psf is not None else {}
    return replace(
        restored,
        image=job.image if job.is_clean else restored.image,
        stages=job.diagnosis.stages.updated(*mean.stages),
        details=details | {"denoised": mean.is_denoised},
    )


def _has_local_kernels(job: Job) -> bool:
    is_roomy = min(job.image.shape[-2:]) >= 1.6 * _LOCAL_SIDE
    return is_roomy and job.refits_blur and job.known.boundary == "unknown"


def _with_local_kernels(job: Job) -> Tensor:
    blur = job.diagnosis.stages.find(Blur)
    assert blur is not None
    room = replace(blur, psf=np.pad(blur.psf, _LOCAL_GROWTH))
    start = job.with_stages(job.diagnosis.stages.updated(room))
    return tiles.restore(start, lambda part: Restored(solve(part).image), _LOCAL_SIDE).image


def _with_extras(job: Job, mean: Mean) -> Restored:
    return Restored(
        mean.image,
        uncertainty=intervals(job, mean) if job.uncertainty else {},
        draws=[draw(job, mean, number) for number in track(range(job.draws), "drawing")],
    )
