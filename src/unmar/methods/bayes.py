"""The posterior mean and intervals under an edge-preserving LMRF prior whose rate is inferred.

An estimated kernel is not exact. Its error counts as more noise, and the intervals include how far
the mean would move under other kernels that the estimate leaves plausible.
"""

from dataclasses import replace
from math import hypot
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from unmar.bayes import LMRF, Gamma, GaussianNoise, Problem
from unmar.damage import Blur, Damage
from unmar.methods.base import Job, Restored
from unmar.methods.measurement import Measurement, measure
from unmar.operators import psf
from unmar.operators.fourier import fast_shape
from unmar.progress import track

MOST_PIXELS = 2_000_000
# Draws, warm-up and chains.
_SHORT, _LONG = (200, 25, 1), (400, 100, 2)
_KERNELS = 16
# How far an estimated kernel's light is from where it belongs, as a share of the kernel's spread.
_KERNEL_ERROR = 0.1
# The sd of that error in the data.
_MISFIT = 0.006


def restore(job: Job) -> Restored:
    if job.is_clean and not job.uncertainty:
        return Restored(job.image)
    given = measure(job)
    seen, is_estimated = _on_fast_grid(given), bool(given.blur and given.blur.estimated)
    noise = hypot(seen.noise, _MISFIT * is_estimated)
    prior = LMRF(Gamma(1, 1e-4), job.differences_boundary)
    problem = Problem(seen.operator, seen.y, prior, GaussianNoise(noise**-2))
    # No basis suits pixels that were not measured, so the chain is slower to explore them.
    draws, warmup, chains = _LONG if seen.is_resized or "missing" in seen.stages.kinds else _SHORT
    device = job.image.device
    posterior = problem.sample(draws, warmup, job.seed, chains, memory=1, device=device, warn=False)
    mean, std = seen.frame(posterior.mean), seen.frame(posterior.std)
    # The rate is known to about 1%, so its slow wandering within that does not matter.
    problems = replace(posterior, hyper={}).problems
    details = {
        "sampler": posterior.sampler,
        "exact": posterior.exact,
        "prior_rate": float(posterior.hyper["prior_rate"].mean()),
        "converged": not problems,
        "problems": problems,
    }
    if not job.uncertainty:
        return Restored(mean, details=details)
    if is_estimated:
        rng, variance = np.random.default_rng(job.seed), torch.zeros_like(mean)
        for _ in track(range(_KERNELS), "trying other kernels"):
            shift = problem.sensitivity(_misfit(given, mean, rng))
            variance += seen.frame(shift).square() / _KERNELS
        std = (std.square() + variance).sqrt()
        details["kernel_share"] = float(variance.sum() / std.square().sum())
    reach = NormalDist().inv_cdf(0.975) * std
    return Restored(mean, None, {"lower": mean - reach, "upper": mean + reach, "std": std}, details)


def _misfit(seen: Measurement, image: Tensor, rng: np.random.Generator) -> Tensor:
    """How the data would differ, had another plausible kernel blurred the image."""
    assert seen.blur
    distance = _KERNEL_ERROR * psf.spread(seen.blur.psf)[0]
    other = psf.warped(seen.blur.psf, distance, rng)
    change = Blur(other - psf.padded(seen.blur.psf, other.shape), boundary="reflexive")
    return replace(seen, stages=Damage([change])).operator(image)


def _on_fast_grid(seen: Measurement) -> Measurement:
    """With zeros round the kernel, so that the canvas has a size that FFTs suit."""
    blur = seen.blur
    if not blur or blur.kernels is not None or blur.boundary != "unknown" or seen.is_resized:
        return seen
    canvas = fast_shape(seen.operator.input_shape)
    shape = [whole - n + 1 for whole, n in zip(canvas, seen.shape, strict=True)]
    return replace(seen, stages=seen.stages.updated(replace(blur, psf=psf.padded(blur.psf, shape))))
