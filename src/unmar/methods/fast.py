"""The default method: a few steps of reverse diffusion, each after an exact data step."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from unmar.blind.kernel import refine_kernel
from unmar.blind.noise import estimate_noise
from unmar.methods.base import Job, Restored
from unmar.methods.measurement import Measurement, known_pixels, measure
from unmar.methods.observations import Linear, Observation, Quantised
from unmar.operators import Mask
from unmar.operators.extension import Extension
from unmar.priors import Hint, Prior
from unmar.progress import track

# How much of a JPEG's typical error is left in a smooth image once its blocks are removed.
_JPEG_REMNANT = 0.3
_REFINE_BEFORE_STEPS = 1, 2, 3


def restore(job: Job) -> Restored:
    """Undo JPEG first, since it came last, and then everything linear at once."""
    diagnosis, known, rng = job.diagnosis, known_pixels(job), np.random.default_rng(job.seed)
    y, noise, jpeg_error = job.image, diagnosis.noise, 0.0
    if "jpeg" in diagnosis.damage and diagnosis.compression:
        jpeg = diagnosis.compression.operator(y.shape[-2:])
        blocks = Quantised(jpeg, y if known is None else Mask(known).guess(y))
        y = blocks.start()
        for sigma in track(blocks.sigmas(), "removing JPEG artefacts"):
            y = _step(blocks, y, sigma, job.prior, rng)
        y = blocks.data_step(y, 0)
        # Noise added after the compression went when the coefficients were rounded again.
        noise, jpeg_error = min(noise, estimate_noise(y, known)), _JPEG_REMNANT * blocks.noise
    kinds = frozenset(diagnosis.damage) - {"jpeg"}
    if not kinds:
        return Restored(job.prior.denoise(y, noise) if job.is_noisy(noise) else y)
    x, psf = _invert(job, measure(job, y, noise, jpeg_error), kinds, rng)
    if kinds == {"missing"} and known is not None and not job.is_noisy(noise):
        x = torch.where(known, y, x)
    return Restored(x, psf)


def _invert(
    job: Job, measurement: Measurement, kinds: frozenset[str], rng: np.random.Generator
) -> tuple[Tensor, np.ndarray | None]:
    estimated = measurement.psf is not None and job.told.psf is None
    observation = Linear(measurement.operator, measurement.y, measurement.noise, kinds)
    x = observation.start()
    for index, sigma in enumerate(track(observation.sigmas(), "restoring")):
        if estimated and kinds == {"blur"} and index in _REFINE_BEFORE_STEPS:
            assert measurement.psf is not None
            psf = refine_kernel(
                measurement.y, measurement.frame(x), measurement.psf, measurement.noise
            )
            measurement = replace(measurement, psf=psf)
            observation = replace(observation, operator=measurement.operator)
        x = _step(observation, x, sigma, job.prior, rng, estimated)
    return measurement.frame(x), measurement.psf


def _step(
    observation: Observation,
    x: Tensor,
    sigma: float,
    prior: Prior,
    rng: np.random.Generator,
    estimated: bool = False,
) -> Tensor:
    """A data step, then the prior on a copy that is padded to whole JPEG blocks and flipped.

    The network's errors depend on orientation, so varying it between steps averages them out.
    """
    z, shape = observation.data_step(x, sigma), x.shape[-2:]
    margins = [
        (before, -(before + n) % 16) for before, n in zip(observation.origin, shape, strict=True)
    ]
    padding, axes = (
        Extension(shape, margins, "nearest"),
        [a for a in (-2, -1) if rng.random() < 0.5],
    )
    hint = Hint(padding(z - x).flip(axes), observation.kinds, observation.noise, estimated)
    return padding.crop(prior.refine(padding(z).flip(axes), sigma, hint).flip(axes))
