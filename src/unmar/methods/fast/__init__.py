"""The default method: a few steps of reverse diffusion, each after an exact data step."""

from dataclasses import replace

from unmar.methods import tiles
from unmar.methods.base import Job, Restored
from unmar.methods.fast.draws import draw
from unmar.methods.fast.intervals import intervals
from unmar.methods.fast.mean import Settled, solve
from unmar.progress import track


def restore(job: Job) -> Restored:
    if job.is_clean and not (job.uncertainty or job.draws):
        return Restored(job.image)
    if not tiles.is_large(job):
        return _restore(job, None)
    settled = solve(tiles.pilot(job), None).settled
    if settled.blur:
        stages = job.diagnosis.stages.updated(settled.blur)
        job = replace(job, diagnosis=replace(job.diagnosis, stages=stages))
    restored = tiles.restore(job, lambda part: _restore(part, settled))
    restored = replace(restored, stages=job.diagnosis.stages)
    return replace(restored, image=job.image) if job.is_clean else restored


def _restore(job: Job, settled: Settled | None) -> Restored:
    mean = solve(job, settled)
    return Restored(
        mean.image,
        job.diagnosis.stages.updated(*filter(None, [mean.settled.blur])),
        intervals(job, mean) if job.uncertainty else {},
        {"strength": mean.settled.strength} if job.diagnosis.psf is not None else {},
        [draw(job, mean, number) for number in track(range(job.draws), "drawing")],
    )
