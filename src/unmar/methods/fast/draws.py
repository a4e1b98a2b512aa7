"""Sharp, plausible restorations, from a short stretch of stochastic reverse diffusion."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from unmar.methods.base import Job
from unmar.methods.fast.mean import Mean
from unmar.operators.noise import gaussian

FIRST, LAST, STEPS, FRESH, PULL = 0.2, 0.008, 16, 0.5, 1.0


def draw(job: Job, mean: Mean, number: int) -> Tensor:
    """Noise the mean, then descend, pulling each clean estimate back to the data."""
    observation, rng = mean.observation, np.random.default_rng([job.seed, number])
    if observation is None:
        return mean.image
    sigmas = np.geomspace(FIRST, LAST, STEPS).tolist()
    x = gaussian(mean.image if mean.canvas is None else mean.canvas, sigmas[0], rng)
    for sigma, lower in pairwise([*sigmas, 0]):
        clean = observation.agreeing(job.prior.denoise(x, sigma), PULL * sigma)
        fresh = FRESH * lower * (1 - (lower / sigma) ** 2) ** 0.5
        x = gaussian(torch.lerp(clean, x, (lower**2 - fresh**2) ** 0.5 / sigma), fresh, rng)
    return x if mean.measurement is None else mean.measurement.frame(x)
