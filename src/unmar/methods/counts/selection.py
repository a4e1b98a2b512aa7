"""Choosing the settings with no truth, by how well they predict counts that were held out.

Counts that are split at random give two independent images of the same light.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from math import inf

import torch
from torch import Tensor

from unmar.methods.counts.estimators import (
    Counts,
    Settings,
    plug_and_play,
    sieved,
    smoothed,
    sources,
)
from unmar.priors import Prior

MOST_ITERATIONS, MOST_PLAIN_ITERATIONS = 150, 500
_HELD_OUT, _FEW = 0.2, 24
_SIEVES = 0.0, 0.7, 1.0, 1.5, 2.2, 3.5
_STRENGTHS = 0.5, 1.0, 2.0
_STRENGTHS_TO_DENOISE = 0.8, 1.0, 1.3
_LEAST_SHARE = 0.15


@dataclass(frozen=True)
class Split:
    """The counts to restore, and the others, scaled to the same brightness."""

    kept: Counts
    held_out: Tensor

    @classmethod
    def of(cls, counts: Counts, generator: torch.Generator) -> Split:
        """Binomial thinning. Each pixel takes the same random numbers, whatever the others hold."""
        photons = counts.values.cpu() / counts.dispersion.cpu()
        whole = photons.round().clamp_min(0)
        few = torch.zeros_like(whole)
        for index in range(_FEW):
            few += (torch.rand(whole.shape, generator=generator) < _HELD_OUT) & (whole > index)
        spread = (_HELD_OUT * (1 - _HELD_OUT) * whole).sqrt()
        many = spread * torch.randn(whole.shape, generator=generator)
        luck = torch.where(whole > _FEW, many, few - _HELD_OUT * whole).to(counts.values)
        held_out = _HELD_OUT * counts.values + luck * counts.dispersion
        kept = replace(counts, values=(counts.values - held_out).clamp_min(0))
        return cls(kept, held_out * ((1 - _HELD_OUT) / _HELD_OUT))

    @cached_property
    def weights(self) -> Tensor:
        """Faint parts count for more than in a plain sum of squares, or one star would decide."""
        weights = (smoothed(self.kept.values, 2) + 1).rsqrt()
        return weights if self.kept.weights is None else weights * self.kept.weights

    def product(self, a: Tensor, b: Tensor) -> float:
        return float((a * b * self.weights).sum(dtype=torch.float64))

    def loss(self, expected: Tensor) -> float:
        error = expected - self.held_out
        return self.product(error, error)


def select(split: Split, boundary: str, prior: Prior | None) -> Settings:
    """The best settings that a short search finds. With no prior, plain Richardson-Lucy's.

    An unknown boundary is taken as reflexive, which keeps the total, unless that is clearly worse.
    """
    first = Settings(boundary=boundary.replace("unknown", "reflexive"), plain=prior is None)
    tried: dict[Settings, tuple[float, int]] = {}

    def best_of(*options: Settings) -> Settings:
        tried.update({one: _stopped(split, one) for one in options if one not in tried})
        return min(options, key=tried.__getitem__)

    def descended(best: Settings) -> Settings:
        place = _SIEVES.index(best.sieve)
        near = best_of(*(replace(best, sieve=s) for s in _SIEVES[max(place - 1, 0) : place + 2]))
        return best if near == best else descended(near)

    if prior is None:
        best = best_of(first)
    else:
        best = descended(replace(first, sieve=1.0, on_sky=True))
        best = descended(best_of(best, replace(best, on_sky=False)))
    if boundary == "unknown" and split.kept.psf is not None:
        other = best_of(replace(best, boundary="unknown"))
        best = other if tried[other][0] < 0.95 * tried[best][0] else best
    loss, iterations = tried[best]
    best = replace(best, iterations=iterations)
    if split.kept.psf is None and split.loss(split.kept.values) < loss:
        best = first
    return best if prior is None else _with_prior(split, best, prior)


def _stopped(split: Split, settings: Settings) -> tuple[float, int]:
    """The least loss, and the number of iterations that reaches it."""
    blur, estimates = sources(split.kept, settings)
    most = MOST_PLAIN_ITERATIONS if settings.plain else MOST_ITERATIONS
    best, due = (inf, 0), 1
    for index, found in enumerate(islice(estimates, 1, most + 1), 1):
        if index in (due, most):
            due += index // 8 + 1
            best = min(best, (split.loss(blur(found) + settings.background(split.kept)), index))
        if index > 1.4 * best[1] + 4:
            break
    return best


def _with_prior(split: Split, settings: Settings, prior: Prior) -> Settings:
    """The strength and the share of the prior that lower the loss most."""
    counts = split.kept
    blur, x = counts.blur(settings.boundary), sieved(counts, settings)
    expected, options = blur(x), [(0.0, 1.0, 0.0)]
    for strength in _STRENGTHS_TO_DENOISE if counts.psf is None else _STRENGTHS:
        change = blur(plug_and_play(counts, blur, x, prior, strength)) - expected
        pull, size = split.product(change, split.held_out - expected), split.product(change, change)
        if size and (share := round(min(pull / size, 1), 3)) > _LEAST_SHARE:
            options.append((share * (2 * pull - share * size), strength, share))
    _, strength, share = max(options)
    return replace(settings, strength=strength, share=share)
