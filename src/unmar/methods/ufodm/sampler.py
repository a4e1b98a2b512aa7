"""Lines 3 to 13 of Algorithm 1, with x_t = clean + sigma_t noise on [0, 1]."""

from dataclasses import dataclass
from math import inf, sqrt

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
    """`unguided` is the image as it would be if the last step were not guided. `divergence` is
    the Kullback-Leibler divergence of the steps before it from those of a free descent."""

    image: Tensor
    unguided: Tensor
    hypothesis: Hypothesis
    divergence: float
    calls: int
    history: list[Snapshot]


def sample(
    hypothesis: Hypothesis, prior: Prior, noise: float, settings: Settings, rng: np.random.Generator
) -> Run:
    """Descend from the noised measurement, refitting the operator's parameters on the way."""
    sigmas, itinerary, calls, history = settings.sigmas(), settings.itinerary(), 0, []
    recorded = np.linspace(0, len(itinerary) - 1, settings.history).round()
    limits = (0, 1) if settings.clip else (-inf, inf)
    x, level, divergence = hypothesis.start(), 0, 0.0
    for index, step in enumerate(track(itinerary, f"trying {hypothesis.name}")):
        sigma, lower = sigmas[step], sigmas[step - 1]
        if level < step:
            x = gaussian(x, sqrt(sigma**2 - sigmas[level] ** 2), rng)
        guided, calls = Guidance(prior, x, sigma, noise), calls + 1
        refits = hypothesis.has_unknowns and step % settings.refit_every == 0
        for remaining in range(settings.rounds * refits, -1, -1):
            clean = guided(hypothesis, settings.data_step).clamp(*limits)
            following = _descend(x, clean, sigma, lower, settings, rng)
            if remaining and settings.update == "learned" and hypothesis.psf is not None:
                # The kernel network was trained on deconvolved images.
                hypothesis = hypothesis.refitted(clean, noise, settings, rng)
            elif remaining:
                estimate = prior.denoise(following, lower) if lower else following
                hypothesis = hypothesis.refitted(estimate, noise, settings, rng)
                calls += bool(lower)
        unguided = guided.denoised.detach().clamp(*limits)
        if lower:
            push = float((clean - unguided).square().sum())
            divergence += push * (lower**-2 - sigma**-2) / 2 / settings.travel_repeats
        x, level = following, step - 1
        if index in recorded:
            history.append(Snapshot(level, lower, x, clean, hypothesis.psf))
    return Run(x, unguided, hypothesis, divergence, calls, history)


class Guidance:
    """The clean image's mean given both x and the measurement, as a function of the operator.

    It is D + sigma^2 J' H' (r^2 H H' + noise^2)^-1 (y - H D), where D is the denoised x, J its
    Jacobian, and r^2 = 1 - abar on [-1, 1] stands for the variance that is left.
    """

    def __init__(self, prior: Prior, x: Tensor, sigma: float, noise: float) -> None:
        self._x, self._sigma, self._noise = x.detach().requires_grad_(), sigma, noise
        with torch.enable_grad():
            self.denoised = prior.denoise(self._x, sigma)
        if not self.denoised.requires_grad:
            raise InputError(f"ufodm needs gradients, and the prior {prior.name} gives none")

    def __call__(self, hypothesis: Hypothesis, data_step: float = 0) -> Tensor:
        variance, denoised = self._sigma**2 / (1 + 4 * self._sigma**2), self.denoised.detach()
        correction = hypothesis.correction(denoised, variance, self._noise)
        (pulled,) = torch.autograd.grad(self.denoised, self._x, correction, retain_graph=True)
        clean = denoised + self._sigma**2 / variance * pulled
        if not data_step:
            return clean
        # J is nearly zero for fine texture, which the guidance alone would never take from y.
        return clean + hypothesis.correction(clean, data_step * variance, self._noise)


def _descend(
    x: Tensor,
    clean: Tensor,
    sigma: float,
    lower: float,
    settings: Settings,
    rng: np.random.Generator,
) -> Tensor:
    fresh = settings.eta * lower * sqrt(1 - (lower / sigma) ** 2)
    kept = torch.lerp(clean, x, sqrt(lower**2 - fresh**2) / sigma)
    return gaussian(kept, settings.temperature * fresh, rng)
