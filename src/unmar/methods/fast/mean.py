"""The posterior mean: noise and JPEG are undone first, since they came last, and then the rest."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unmar.damage import Blur, Compression, Damage, Missing, Shrinking
from unmar.methods.base import Job
from unmar.methods.fast import blend
from unmar.methods.fast.denoising import denoise, noise_in
from unmar.methods.fast.inversion import Model, plug_and_play
from unmar.methods.fast.observations import Linear, Observation, Quantised
from unmar.methods.fast.steps import Stepper
from unmar.methods.measurement import Measurement
from unmar.operators import Identity, Resize
from unmar.progress import track

# How much of a JPEG's typical error is left in a smooth image once its blocks are removed.
_JPEG_REMNANT = 0.3
# With more noise than this share of that error, blocks and noise are removed together.
_NOISY_JPEG = 0.17
# If the blend keeps no more than this share of the change, the kernel does more harm than good.
_LEAST_STRENGTH = 0.35
# A false alarm loses far more than a slight blur gains, so deblurring fades in by these log odds.
_LIKELY = 1.0
# A quick tile needs no blend if the pilot's kept this share of its change, and if no more than this
# multiple of the noise is left unexplained.
_NEARLY_ALL, _TOLERATED = 0.9, 1.2


@dataclass(frozen=True)
class Mean:
    """The estimate, and what its intervals and draws are made from.

    `features` are the first estimate, the last but one, and the last data step's change. `noise`
    is the level that the data had in that step. `stages` are those that were refitted, and `drift`
    is how far that moved the kernel. `misfit` is the model's own error. `canvas` is the estimate
    with the scene beyond the frame, before the `choice` between it and the input, which kept the
    share `strength`.
    """

    image: Tensor
    features: tuple[Tensor, Tensor, Tensor]
    noise: float
    observation: Observation | None = None
    is_denoised: bool = False
    stages: Damage = Damage()  # noqa: RUF009 - a tuple
    drift: float = 0.0
    misfit: float = 0.0
    measurement: Measurement | None = None
    canvas: Tensor | None = None
    choice: blend.Choice | None = None
    strength: float = 1.0


def solve(job: Job, pilot: Mean | None = None, is_quick: bool = False) -> Mean:
    """The tiles of a large image share what the `pilot` found out about the model."""
    mean = unblended(job, pilot, is_quick)
    if mean.choice is None:
        return mean
    is_resized = mean.measurement and mean.measurement.is_resized
    blur, is_stated = job.diagnosis.stages.find(Blur), "blur" in job.diagnosis.stated
    belief = min(blur.log_odds / _LIKELY, 1) if blur and not is_stated else 1
    limit = 1 if is_resized else belief * blend.trust(mean.choice)
    image, strength = blend.blend(mean.choice, limit)
    least = 0 if is_stated else _LEAST_STRENGTH
    if mean.stages and strength <= least and pilot is None:
        # What the blend falls back to is hastily denoised, and merely interpolated.
        sharp = job.with_stages(job.diagnosis.stages.without("blur"))
        return replace(solve(sharp), strength=0.0)
    return replace(mean, image=image, strength=strength)


def unblended(job: Job, pilot: Mean | None = None, is_quick: bool = False) -> Mean:
    stages, stepper = job.diagnosis.stages.effective, Stepper(job.prior, job.seed)
    kinds, missing = frozenset(stages.kinds) - {"jpeg"}, stages.find(Missing)
    y = missing.filled(job.image) if missing else job.image
    cleaned = _cleaned(
        job, y, stepper, thorough=not (kinds or pilot), is_last=not kinds, is_quick=is_quick
    )
    if not kinds:
        return cleaned
    mean = _inverted(job, cleaned, stepper, pilot, is_quick and kinds == {"blur"})
    if kinds == {"missing"} and missing and not job.is_noisy(cleaned.noise):
        image = torch.where(missing.known(y), cleaned.image, mean.image)
        return replace(mean, image=image, is_denoised=cleaned.is_denoised)
    return mean


def _cleaned(
    job: Job, y: Tensor, stepper: Stepper, thorough: bool, is_last: bool, is_quick: bool
) -> Mean:
    """Without JPEG blocks and grain. White noise is left to any later steps, which model it."""
    noise, jpeg = job.diagnosis.noise, job.diagnosis.stages.find(Compression)
    stored = job.diagnosis.compression
    if jpeg:
        blocks = Quantised(jpeg.operator(y.shape[-2:]), y)
        if noise.earlier < _NOISY_JPEG * blocks.noise or job.known.noise == 0:
            left = max(_JPEG_REMNANT * blocks.noise, replace(noise, std=noise.earlier).as_white)
            count = None if is_last and not is_quick else 2
            mean = deblocked(blocks, stepper, blocks.sigmas()[:count])
            return replace(mean, noise=left, is_denoised=job.is_noisy(noise.later))
        # Noise that was added after the compression goes when the coefficients are rounded again.
        y, noise = blocks.start() if noise.later else y, replace(noise, std=noise.earlier)
    elif not job.is_noisy(noise.std) or (not is_last and (noise.is_white or job.is_enlarged)):
        left = noise.as_white if job.diagnosis.psf is not None else noise.std
        return Mean(y, (y, y, torch.zeros_like(y)), left)
    x, earlier = denoise(y, noise, stored.typical_error if stored else 0, stepper, thorough)
    observation = Linear(Identity(y.shape[-2:]), y, noise.std, frozenset())
    left = noise.std if is_last else noise.remnant if job.diagnosis.psf is not None else 0
    return Mean(x, (y, earlier, y - x), left, observation, is_denoised=True)


def deblocked(blocks: Quantised, stepper: Stepper, sigmas: list[float]) -> Mean:
    x = first = blocks.start()
    for sigma in track(sigmas, "removing JPEG artefacts"):
        earlier, (x, change) = x, stepper.step(blocks, x, sigma)
    return Mean(blocks.data_step(x, 0), (first, earlier, change), 0, blocks)


def _inverted(
    job: Job, cleaned: Mean, stepper: Stepper, pilot: Mean | None, is_quick: bool
) -> Mean:
    given = Measurement.of(job.diagnosis, cleaned.image, cleaned.noise)
    is_processed = bool(job.diagnosis.compression) or job.diagnosis.noise.is_from_camera
    model = Model(given, pilot.misfit, is_quick) if pilot else Model.of(given, is_processed)
    first = given.frame(model.observation.guess)
    schedule = model.schedule(job.refits_blur, is_tile=pilot is not None)
    model, x, earlier, change = plug_and_play(model, stepper, schedule)
    seen, observation = model.seen, model.observation
    canvas, earlier = x.clamp_max(observation.white), earlier.clamp_max(observation.white)
    mean = Mean(
        seen.frame(canvas),
        (first, seen.frame(earlier), seen.frame(change)),
        seen.noise,
        observation,
        is_denoised=job.is_noisy(job.diagnosis.noise.std) or cleaned.is_denoised,
        stages=seen.stages.only({"blur"}),
        drift=pilot.drift if pilot else _drift(given.blur, seen.blur),
        misfit=model.misfit,
        measurement=seen,
        canvas=canvas,
    )
    # What the user gave is trusted. A kernel or a way of shrinking that was assumed may be wrong.
    if not (seen.blur.estimated if seen.blur else seen.is_resized):
        return mean
    residual, shrinking = observation.residual(x), job.diagnosis.stages.find(Shrinking)
    is_trusted = is_quick and pilot is not None and pilot.strength > _NEARLY_ALL
    if is_trusted and model.unexplained(residual) < _TOLERATED * observation.noise:
        return mean
    context = blend.context(seen, shrinking, mean.misfit, mean.drift, residual)
    filled = None if seen.is_resized else mean.image
    cautious = _cautious(job, cleaned, filled, stepper, residual if is_quick else None)
    cautious, residual = (_at_size(each, seen.shape) for each in (cautious, residual))
    return replace(mean, choice=blend.Choice(cautious, mean.image, residual, context))


def _drift(before: Blur | None, after: Blur | None) -> float:
    if not (before and after):
        return 0.0
    return float(np.linalg.norm(after.psf - before.psf) / np.linalg.norm(before.psf))


def _cautious(
    job: Job, cleaned: Mean, filled: Tensor | None, stepper: Stepper, residual: Tensor | None
) -> Tensor:
    """The input without its noise, and with its gaps taken from `filled`.

    Given a `residual`, the noise is taken from that, which spares a pass of the network.
    """
    y, noise = cleaned.image, job.diagnosis.noise
    if job.is_noisy(noise.std) and not cleaned.observation and not job.is_enlarged:
        if residual is None:
            y = denoise(y, noise, 0, stepper, thorough=False)[0]
        else:
            y = y - noise_in(residual, noise.std)
    known = job.diagnosis.known(y)
    return y if known is None or filled is None else torch.where(known, y, filled)


def _at_size(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    return image if image.shape[-2:] == shape else Resize(image.shape[-2:], shape)(image)
