"""The posterior mean: JPEG is undone first, since it came last, and then everything linear."""

from dataclasses import dataclass, replace
from functools import partial
from math import hypot

import numpy as np
import torch
from torch import Tensor

from unmar.blind.noise import estimate_noise
from unmar.damage import Blur, Compression
from unmar.diagnosis import Diagnosis
from unmar.methods.base import Job
from unmar.methods.fast.camera import InLight
from unmar.methods.fast.denoising import denoise
from unmar.methods.fast.observations import Linear, Observation, Quantised
from unmar.methods.fast.steps import Stepper
from unmar.methods.measurement import Measurement, measure
from unmar.operators import Identity, Mask
from unmar.progress import track

# How much of a JPEG's typical error is left in a smooth image once its blocks are removed.
_JPEG_REMNANT = 0.3
_NOISE_PER_DOUBT = 0.03
_REFINE_BEFORE_STEPS = 1, 2, 3
# As in ADMM, a data step starts beyond the prior's estimate, by this share of what that removed.
_OVERSHOOT = 0.25


@dataclass(frozen=True)
class Settled:
    """What was estimated on the way, and every tile of a large image must share.

    `drift` is how much refitting changed the kernel, relative to its size, and `strength` is
    the share of the deblurring that is applied.
    """

    noise: float
    blur: Blur | None = None
    drift: float = 0.0
    strength: float = 1.0


@dataclass(frozen=True)
class Mean:
    """The estimate, and what its intervals and draws are made from.

    `clues` are the first estimate, the last but one, and the last data step's change. `canvas`
    is the estimate with the scene beyond the frame.
    """

    image: Tensor
    settled: Settled
    clues: tuple[Tensor, Tensor, Tensor]
    observation: Observation | None = None
    measurement: Measurement | None = None
    canvas: Tensor | None = None


def solve(job: Job, settled: Settled | None) -> Mean:
    diagnosis, stepper = job.diagnosis, Stepper(job.prior, job.seed)
    kinds, known = frozenset(diagnosis.stages.kinds) - {"jpeg"}, diagnosis.known(job.image)
    y, noise, jpeg_error = job.image, diagnosis.noise.std, 0.0
    mean = Mean(y, Settled(noise), (y, y, torch.zeros_like(y)))
    if compression := diagnosis.stages.find(Compression):
        jpeg = compression.operator(y.shape[-2:])
        blocks = Quantised(jpeg, y if known is None else Mask(known).guess(y))
        mean = _deblock(blocks, stepper, thorough=not kinds)
        y, jpeg_error = mean.image, _JPEG_REMNANT * blocks.noise
        if not (settled or diagnosis.noise.grain):
            # Noise added after the compression went when the coefficients were rounded again.
            noise = min(noise, estimate_noise(y, known))
    if kinds:
        if settled:
            seen = Measurement.of(diagnosis, y)
            seen = replace(seen, noise=settled.noise)
        else:
            seen = measure(job, y, noise, jpeg_error)
        mean = _invert(job, seen, kinds, stepper, settled)
        if kinds == {"missing"} and known is not None and not job.is_noisy(noise):
            return replace(mean, image=torch.where(known, y, mean.image))
        return mean
    noise = settled.noise if settled else noise
    if not job.is_noisy(noise):
        return replace(mean, settled=Settled(noise))
    camera = replace(diagnosis.noise, std=noise)
    x, earlier = denoise(y, camera, stepper, thorough=settled is None and stepper.turns)
    observation = Linear(Identity(y.shape[-2:]), y, noise, kinds)
    return Mean(x, Settled(noise), (job.image, earlier, y - x), observation)


def _deblock(blocks: Quantised, stepper: Stepper, thorough: bool) -> Mean:
    x = first = blocks.start()
    for sigma in track(blocks.sigmas()[: None if thorough else 2], "removing JPEG artefacts"):
        earlier, (x, change) = x, stepper.step(blocks, x, sigma)
    return Mean(blocks.data_step(x, 0), Settled(0), (first, earlier, change), blocks)


def _invert(
    job: Job, seen: Measurement, kinds: frozenset[str], stepper: Stepper, settled: Settled | None
) -> Mean:
    blur, diagnosis = seen.blur, job.diagnosis
    estimated, doubt = bool(blur and blur.estimated), blur.log_error_ratio if blur else 0
    refitting = kinds == {"blur"} and not job.known.stages.find(Blur) and not settled
    noise = hypot(seen.noise, _NOISE_PER_DOUBT * min(max(doubt, 0), 0.6))
    gamma = blur.gamma if blur and kinds == {"blur"} else 1
    model = Linear if gamma == 1 else partial(InLight, gamma=gamma)
    observation = model(seen.operator, seen.data, noise, kinds, estimated)
    first = observation.guess
    x = beyond = observation.start()
    for index, sigma in enumerate(track(observation.sigmas(), "restoring")):
        if refitting and index in _REFINE_BEFORE_STEPS:
            seen = seen.refitted(*observation.for_refitting(x))
            observation = replace(observation, operator=seen.operator)
        earlier, (x, change) = x, stepper.step(observation, beyond, sigma)
        beyond = torch.lerp(x, beyond + change, -_OVERSHOOT)
    x, earlier = x.clamp_max(observation.white), earlier.clamp_max(observation.white)
    if settled is None:
        drift = 0.0
        if seen.blur and blur:
            drift = float(np.linalg.norm(seen.blur.psf - blur.psf) / np.linalg.norm(blur.psf))
        strength = _strength(diagnosis, doubt, drift) if refitting else 1.0
        settled = Settled(seen.noise, seen.blur, drift, strength)
    if settled.strength < 1:
        untouched = job.prior.denoise(first, seen.noise) if job.is_noisy(seen.noise) else first
        x = torch.lerp(untouched, x, settled.strength)
    clues = seen.frame(first), seen.frame(earlier), seen.frame(change)
    return Mean(seen.frame(x), settled, clues, observation, seen, x)


def _strength(diagnosis: Diagnosis, doubt: float, drift: float) -> float:
    """Less than 1 for a doubtful kernel, as fitted on simulations, or for doubtful blur."""
    # The greatest doubt also marks scenes that are soft by nature.
    doubt = np.interp(doubt, [0, 0.6, 1], [0, 0.3, 0.85])
    of_kernel = np.clip(1.28 - 0.25 * min(drift, 1) - doubt, 0, 1)
    return float(of_kernel * np.clip(0.2 + diagnosis.log_odds["blur"] / 1.5, 0, 1))
