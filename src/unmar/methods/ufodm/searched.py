"""Candidates with a few parameters, which are fitted without gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unmar.damage import Damage
from unmar.methods.ufodm.hypothesis import Hypothesis
from unmar.methods.ufodm.settings import Settings
from unmar.operators import Operator
from unmar.operators.noise import gaussian
from unmar.solvers import proximal

# While parameters are compared, the image may stray this far from its estimate.
_LOOSE_STD = 0.17


@dataclass(frozen=True)
class Family:
    """A candidate of the user's: `build(*parameters)` gives its operator.

    Each parameter has (lowest, first guess, highest), and is fitted without gradients.
    """

    name: str
    build: Callable[..., Operator]
    parameters: Sequence[tuple[float, float, float]] = ()


@dataclass(frozen=True)
class Searched(Hypothesis):
    """A family whose few parameters are found by zeroth-order search."""

    name: str
    family: Family
    values: tuple[float, ...]
    y: Tensor
    describe: Callable[..., Damage]

    @cached_property
    def operator(self) -> Operator:
        return self.family.build(*self.values)

    @property
    def has_unknowns(self) -> bool:
        return bool(self.values)

    @property
    def fitted_numbers(self) -> list[float]:
        return list(self.values)

    def start(self) -> Tensor:
        return self.operator.guess(self.y)

    def correction(self, x: Tensor, variance: float, noise: float) -> Tensor:
        if self.operator.linear:
            return proximal(self.operator, self.y, x, noise**2 / variance) - x
        misfit = self.start() - self.operator.guess(self.operator(x))
        return variance / (variance + noise**2) * misfit

    def render(self, x: Tensor) -> Tensor:
        return self.operator(x)

    def refitted(
        self, x: Tensor, noise: float, settings: Settings, rng: np.random.Generator
    ) -> Hypothesis:
        """Try steps of widely varied length along each parameter, and keep what fits better."""

        is_validated = settings.update == "learned" and self.operator.linear
        probe = gaussian(0 * self.y, 1, rng) if is_validated else None

        def misfit(hypothesis: Searched) -> float:
            if probe is not None:
                return _cross_validation(hypothesis.operator, self.y, x, probe, noise)
            return float((hypothesis.render(x) - self.y).square().sum())

        best, least = self, misfit(self)
        for index, (lowest, _, highest) in [*enumerate(self.family.parameters)] * settings.probes:
            values = list(best.values)
            step = rng.choice([-1, 1]) * (highest - lowest) * 10 ** rng.uniform(-2.3, -0.2)
            values[index] = float(np.clip(values[index] + step, lowest, highest))
            trial = replace(self, values=tuple(values))
            if (found := misfit(trial)) < least:
                best, least = trial, found
        return best

    def conclusion(self, x: Tensor) -> tuple[Tensor, Damage]:
        return x, self.describe(*self.values)


def _cross_validation(
    operator: Operator, y: Tensor, x: Tensor, probe: Tensor, noise: float
) -> float:
    """The generalised cross-validation score of a data step from x, by a white `probe`.

    A plain misfit would favour the operator that x was made with, or one that does nothing.
    """
    data, starts = torch.cat([y, probe]), torch.cat([x, 0 * x])
    fitted = proximal(operator, data, starts, (noise / _LOOSE_STD) ** 2, 1e-3, 100)
    residual, unexplained = (data - operator(fitted)).chunk(2)
    return float(residual.square().mean() / ((probe * unexplained).mean().square() + 1e-12))
