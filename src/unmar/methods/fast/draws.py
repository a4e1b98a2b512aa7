"""Sharp, plausible restorations, from a short stretch of reverse diffusion around the mean."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from unmar.methods.base import Job
from unmar.methods.fast.mean import Mean
from unmar.operators.noise import gaussian

_SIGMAS = [*np.geomspace(0.08, 0.005, 12).tolist(), 0.0]
# Invented colour looks like stains, so most of it is dropped.
_GREYNESS = 0.8


def draw(job: Job, mean: Mean, number: int) -> Tensor:
    """Noise the mean, then descend by DDIM, keeping only detail that the data leave open."""
    if mean.observation is None:
        return mean.image
    centre = mean.image if mean.canvas is None else mean.canvas
    x = gaussian(centre, _SIGMAS[0], np.random.default_rng([job.seed, number]))
    for sigma, lower in pairwise(_SIGMAS):
        detail = mean.observation.agreeing(job.prior.denoise(x, sigma), centre, sigma) - centre
        x = torch.lerp(centre + detail.lerp(detail.mean(1, True), _GREYNESS), x, lower / sigma)
    detail = x - centre if mean.measurement is None else mean.measurement.frame(x - centre)
    return mean.image + detail
