"""Lines 3 to 13 of Algorithm 1, with x_t = clean + sigma_t noise on [0, 1]."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt

import numpy as np
import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.methods.base import Snapshot
from unmar.methods.ufodm.hypothesis import Hypothesis
from unmar.methods.ufodm.settings import Settings
from unmar.operators.noise import gaussian
from unmar.priors import Prior
from unmar.progress import track


@dataclass(frozen=True)
class Run:
    image: Tensor
    hypothesis: Hypothesis
    calls: int
    history: list[Snapshot]


def sample(
    hypothesis: Hypothesis, prior: Prior, noise: float, settings: Settings, rng: np.random.Generator
) -> Run:
    """Descend from the noised measurement, refitting the operator's parameters on the way."""
    sigmas, itinerary, calls, history = settings.sigmas(), settings.itinerary(), 0, []
    recorded = np.linspace(0, len(itinerary) - 1, settings.history).round()
    x, level = hypothesis.start(), 0
    for index, step in enumerate(track(itinerary, f"trying {hypothesis.name}")):
        sigma, lower = sigmas[step], sigmas[step - 1]
        if level < step:
            x = gaussian(x, sqrt(sigma**2 - sigmas[level] ** 2), rng)
        guided, calls = guidance(prior, x, sigma, noise), calls + 1
        for remaining in range(settings.rounds * hypothesis.has_unknowns, -1, -1):
            clean = guided(hypothesis)
            clean = clean.clamp(0, 1) if settings.clip else clean
            following = _descend(x, clean, sigma, lower, settings.eta, rng)
            if remaining:
                estimate = prior.denoise(following, lower) if lower else following
                hypothesis = hypothesis.refitted(estimate, noise, settings, rng)
                calls += bool(lower)
        x, level = following, step - 1
        if index in recorded:
            history.append(Snapshot(level, lower, x, clean, hypothesis.psf))
    return Run(x, hypothesis, calls, history)


def guidance(prior: Prior, x: Tensor, sigma: float, noise: float) -> Callable[[Hypothesis], Tensor]:
    """The clean image's mean given both x and the measurement, as a function of the operator.

    It is D + sigma^2 J' H' (r^2 H H' + noise^2)^-1 (y - H D), where D is the denoised x, J its
    Jacobian, and r^2 = 1 - abar on [-1, 1] stands for the variance that is left.
    """
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        denoised = prior.denoise(x, sigma)
    if not denoised.requires_grad:
        raise InputError(f"ufodm needs gradients, and the prior {prior.name} gives none")
    variance = sigma**2 / (1 + 4 * sigma**2)

    def guided(hypothesis: Hypothesis) -> Tensor:
        correction = hypothesis.correction(denoised.detach(), noise**2 / variance)
        (pulled,) = torch.autograd.grad(denoised, x, correction, retain_graph=True)
        return denoised.detach() + sigma**2 / variance * pulled

    return guided


def _descend(
    x: Tensor, clean: Tensor, sigma: float, lower: float, eta: float, rng: np.random.Generator
) -> Tensor:
    fresh = eta * lower * sqrt(1 - (lower / sigma) ** 2)
    return gaussian(torch.lerp(clean, x, sqrt(lower**2 - fresh**2) / sigma), fresh, rng)
