"""Undoing a very long or broad blur on a smaller copy of the image.

Such blur leaves no fine detail that a camera's file still holds. Seeking it at full size would
only lift the camera's own smoothing and compression into mottle, at several times the cost.
"""

from collections.abc import Callable
from dataclasses import replace
from math import hypot, log2

from torch import Tensor
from torch.nn import functional as F

from unmar.damage import Blur, Damage, Noise, VaryingBlur
from unmar.diagnosis import KnownDamage
from unmar.methods.base import Job, Restored
from unmar.networks.unet import high_pass
from unmar.operators import Resize

# A camera's coarse blotches, and those of its compression, do not average away as white noise does.
_BLOTCHES = 0.005
_USUAL_DETAIL = 0.01
# Such blur leaves larger errors than the interval network has learned. This factor brought the
# coverage of simulated shake on the training photographs to 95%.
_WIDER = 1.2


def restore(job: Job, blur: Blur, method: Callable[[Job], Restored]) -> Restored:
    """Any other damage is undone at full size. What deblurring changes is enlarged and added."""
    others = job.with_stages(job.diagnosis.stages.without("blur"))
    cleaned, times = method(replace(others, draws=0)), blur.reduction
    shape = cleaned.image.shape[-2:]
    frame = tuple(max(round(n / times), 1) for n in shape)
    small = Resize(shape, frame)(cleaned.image)
    noise = job.diagnosis.noise
    level = (noise.remnant if cleaned.details.get("denoised") else noise.as_white) / times
    blur = blur.magnified(1 / times)
    stages = Damage([replace(blur, frame=frame) if isinstance(blur, VaryingBlur) else blur])
    diagnosis = replace(
        job.diagnosis, stages=stages, noise=Noise(hypot(level, _BLOTCHES)), compression=None
    )
    known = KnownDamage(stages=job.known.stages.only({"blur"}), boundary=job.known.boundary)
    deblurred = method(replace(job, image=small, diagnosis=diagnosis, known=known))

    def added(result: Tensor) -> Tensor:
        return cleaned.image + Resize(frame, shape, "lanczos")(result - small)

    image, maps = added(deblurred.image), {}
    if job.uncertainty:
        # The three errors lie at different scales, so they are independent.
        coarse, fine = deblurred.resized(shape), cleaned.uncertainty
        lost = Resize(frame, shape, "bilinear")(_lost_detail(deblurred.image, times))
        maps["std"] = _WIDER * coarse.uncertainty["std"].hypot(fine["std"]).hypot(lost)
        for name, side in ("lower", -1), ("upper", 1):
            widths = coarse.uncertainty[name] - coarse.image, fine[name] - cleaned.image
            maps[name] = image + _WIDER * side * widths[0].hypot(widths[1]).hypot(1.96 * lost)
    details = deblurred.details | {"denoised": cleaned.details.get("denoised", False)}
    return Restored(image, None, maps, details, [added(draw) for draw in deblurred.draws])


def _lost_detail(small: Tensor, times: int) -> Tensor:
    """The RMS of the detail that is finer than the smaller copy's pixels.

    In a photograph each octave holds about as much as the next, so the finest that was restored
    stands for those that were not. Some lies even where that one is smooth.
    """
    power = F.avg_pool2d(high_pass(small).square(), 7, 1, 3, count_include_pad=False)
    return (log2(times) * (power + _USUAL_DETAIL**2)).sqrt()
