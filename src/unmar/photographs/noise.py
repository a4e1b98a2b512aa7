"""Keeping some of the noise, with one amount for brightness and another for colour."""

from dataclasses import replace

from torch import Tensor

from unmar.methods import fast
from unmar.methods.base import Job, Restored
from unmar.operators import Resize
from unmar.options import Amounts

# Luma, as in ITU-R BT.601 and JPEG.
_LUMA = 0.299, 0.587, 0.114


def with_noise_kept(job: Job, restored: Restored, amounts: Amounts) -> Restored:
    """The result, plus the share of the removed noise that the user wants to keep."""
    is_denoised = restored.details.get("denoised", job.is_noisy(job.diagnosis.noise.std))
    if not is_denoised or amounts.denoise_brightness == amounts.denoise_colour == 1:
        return restored
    noise = _removed(job, restored)
    luma = noise.new_tensor(_LUMA if noise.shape[1] == 3 else (1,))[:, None, None]
    brightness = (luma * noise).sum(1, keepdim=True)
    kept = (1 - amounts.denoise_brightness) * brightness
    kept = kept + (1 - amounts.denoise_colour) * (noise - brightness)
    if (shape := restored.image.shape[-2:]) != kept.shape[-2:]:
        kept = Resize(kept.shape[-2:], shape)(kept)
    return restored.changed(lambda image: image + kept)


def _removed(job: Job, restored: Restored) -> Tensor:
    """What denoising alone takes from the input, so that keeping it brings no blur back."""
    stages = job.diagnosis.stages.effective
    if set(stages.kinds) - {"jpeg", "missing"}:
        alone = job.with_stages(stages.only({"jpeg", "missing"}))
        restored = fast.restore(replace(alone, uncertainty=False, draws=0))
    noise, known = job.image - restored.image, job.diagnosis.known(job.image)
    return noise if known is None else noise * known
