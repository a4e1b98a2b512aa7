"""The default method: a few steps of reverse diffusion, each after a step towards the data."""

from dataclasses import replace
from math import prod

from unmar.damage import Blur
from unmar.methods import tiles
from unmar.methods.base import Job, Restored
from unmar.methods.fast import reduced
from unmar.methods.fast.draws import draw
from unmar.methods.fast.intervals import intervals
from unmar.methods.fast.mean import Mean, solve
from unmar.methods.retouching import retouched
from unmar.progress import track

# With more pixels than this, blur and JPEG are undone in two steps, which lose a little detail.
QUICK_ABOVE = 3_000_000


def restore(job: Job) -> Restored:
    if job.is_clean and not (job.uncertainty or job.draws):
        return Restored(job.image)
    stages = job.diagnosis.stages
    if (blur := stages.find(Blur)) and blur.reduction > 1 and "lowres" not in stages.kinds:
        return reduced.restore(job, blur, restore)
    # A kernel is refitted once, on the busiest part, and every tile of a large image shares it.
    mean = solve(tiles.pilot(job))
    stages = stages.updated(*mean.stages) if job.refits_blur else stages
    if tiles.is_large(job):
        undone = stages if mean.strength else stages.without("blur")
        is_quick = prod(job.image.shape[-2:]) > QUICK_ABOVE
        restored = tiles.restore(
            job.with_stages(undone), lambda part: _with_extras(part, solve(part, mean, is_quick))
        )
    else:
        restored = _with_extras(job, mean)
    restored = retouched(job, restored)
    details = {"strength": mean.strength} if job.diagnosis.psf is not None else {}
    return replace(
        restored,
        image=job.image if job.is_clean else restored.image,
        stages=stages,
        details=details | {"denoised": mean.is_denoised},
    )


def _with_extras(job: Job, mean: Mean) -> Restored:
    return Restored(
        mean.image,
        uncertainty=intervals(job, mean) if job.uncertainty else {},
        draws=[draw(job, mean, number) for number in track(range(job.draws), "drawing")],
    )
