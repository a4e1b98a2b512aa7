"""The JPEG candidate, whose quality is fitted by the lattice that compression leaves."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import hypot, sqrt

import numpy as np
import torch
from torch import Tensor

from unmar.damage import Compression, Damage
from unmar.methods.fast.observations import Quantised
from unmar.methods.ufodm.hypothesis import Hypothesis
from unmar.methods.ufodm.settings import Settings
from unmar.operators.jpeg import block_dct, quality_tables

# The share of white noise in three colours that reaches the brightness.
_LUMA_NOISE = 0.67
# Clipping moves some coefficients off the lattice, and no one of them may count for more.
_LEAST_DENSITY = 1e-4
_MOST_BLOCKS = 1024


@dataclass(frozen=True)
class Compressed(Hypothesis):
    """Rounding y to the lattice takes off later noise, and gives each coefficient an interval."""

    stage: Compression
    y: Tensor
    blind: bool
    name = "jpeg"

    @cached_property
    def _intervals(self) -> Quantised:
        return Quantised(self.stage.operator(self.y.shape[-2:]), self.y)

    @property
    def has_unknowns(self) -> bool:
        return self.blind

    @property
    def fitted_numbers(self) -> list[float]:
        return [float(self.stage.quality)]

    def start(self) -> Tensor:
        return self.y

    def correction(self, x: Tensor, variance: float, noise: float) -> Tensor:
        """Steps that are finer than the noise leave it in place, so they pull less."""
        finest = self.stage.tables[0].min() / 255
        total = variance + noise**2 / (1 + (finest / (3 * noise)) ** 4)
        return variance / total * (self._intervals.data_step(x, sqrt(total)) - x)

    def render(self, x: Tensor) -> Tensor:
        """Images within the intervals are compressed to the same one. The rest of x is added."""
        return self._intervals.start() + x - self._intervals.data_step(x, 0)

    def refitted(
        self, x: Tensor, noise: float, settings: Settings, rng: np.random.Generator
    ) -> Hypothesis:
        """Try qualities near and far, and keep the one under which y is likeliest."""
        jpeg = self.stage.operator(self.y.shape[-2:])
        seen, guessed = (block_dct(jpeg.planes(z)[0]).flatten(0, -3) for z in (self.y, x))
        seen, guessed = (z[:: len(z) // _MOST_BLOCKS + 1] for z in (seen, guessed))
        std = 255 * noise * (_LUMA_NOISE if self.y.shape[1] == 3 else 1)
        best, most = self.stage, _log_likelihood(self.stage, seen, guessed, std)
        for _ in range(settings.probes):
            step = rng.choice([-1, 1]) * 10 ** rng.uniform(0, 1.8)
            quality = round(np.clip(best.quality + step, 1, 100))
            trial = replace(best, tables=quality_tables(quality))
            if (found := _log_likelihood(trial, seen, guessed, std)) > most:
                best, most = trial, found
        return self if best is self.stage else replace(self, stage=best)

    def conclusion(self, x: Tensor) -> tuple[Tensor, Damage]:
        return x, Damage([self.stage])


def _log_likelihood(stage: Compression, seen: Tensor, guessed: Tensor, noise: float) -> float:
    """Of the input's coefficients, if the clean ones lie about `guessed` by Laplace's law.

    A fine lattice can match any input, but spreads its probability over many levels.
    """
    steps, noise = seen.new_tensor(stage.tables[0]), hypot(noise, 0.5)
    spread = (seen - guessed).abs().mean(0) + noise
    clean = torch.distributions.Laplace(guessed, spread)
    # Levels that are much closer than the noise are taken in groups.
    steps = steps.clamp_min(noise)
    levels = ((seen / steps).round() + seen.new_tensor(range(-3, 4))[:, None, None, None]) * steps
    chances = clean.cdf(levels + steps / 2) - clean.cdf(levels - steps / 2)
    densities = torch.distributions.Normal(levels, noise).log_prob(seen).exp()
    return float(((chances * densities).sum(0) + _LEAST_DENSITY / noise).log().sum())
