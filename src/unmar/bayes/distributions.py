"""Priors and noise models, as users state them. A Gamma in place of a number makes it unknown."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf, prod

import numpy as np
import torch
from torch import Tensor

from unmar.bayes.factors import Absolute, Counts, Factor, Gamma, Quadratic
from unmar.errors import InputError
from unmar.operators import Chain, Differences, Identity, Mask, Operator
from unmar.operators.base import Shape, as_tensor

Values = float | np.ndarray | Tensor


class Distribution(ABC):
    """A prior on an unknown whose last axes have the shape `grid`, in `copies` channels."""

    @abstractmethod
    def factor(self, grid: Shape, copies: int) -> Factor: ...


@dataclass(frozen=True)
class Gaussian(Distribution):
    """Independent values: density proportional to exp(-precision |x - mean|^2 / 2)."""

    precision: float | Gamma
    mean: Values = 0.0

    def factor(self, grid: Shape, copies: int) -> Factor:
        strength = _strength(self.precision, "precision")
        return Quadratic(
            "prior_precision", Identity(grid), _mean(self.mean, grid), strength, copies * prod(grid)
        )


@dataclass(frozen=True)
class Laplace(Distribution):
    """Independent, mostly small values: density proportional to exp(-rate |x - mean|_1)."""

    rate: float | Gamma
    mean: Values = 0.0

    def factor(self, grid: Shape, copies: int) -> Factor:
        strength = _strength(self.rate, "rate")
        return Absolute(
            "prior_rate", Identity(grid), _mean(self.mean, grid), strength, copies * prod(grid)
        )


@dataclass(frozen=True)
class GMRF(Distribution):
    """Smooth: density proportional to exp(-precision |D x|^2 / 2), D being `Differences`."""

    precision: float | Gamma
    boundary: str = "reflexive"

    def factor(self, grid: Shape, copies: int) -> Factor:
        differences = Differences(grid, self.boundary)
        strength = _strength(self.precision, "precision")
        return Quadratic("prior_precision", differences, None, strength, copies * differences.rank)


@dataclass(frozen=True)
class LMRF(Distribution):
    """Smooth but for edges: density proportional to exp(-rate |D x|_1), D being `Differences`."""

    rate: float | Gamma
    boundary: str = "reflexive"

    def factor(self, grid: Shape, copies: int) -> Factor:
        differences = Differences(grid, self.boundary)
        return Absolute(
            "prior_rate", differences, None, _strength(self.rate, "rate"), copies * differences.rank
        )


@dataclass(frozen=True)
class GaussianNoise:
    """data = A(x) + white noise of variance 1 / precision."""

    precision: float | Gamma

    def factor(self, operator: Operator, data: Tensor) -> Factor:
        # What a mask hides was not measured, so it says nothing about the noise.
        masks = operator.parts[-1:] if isinstance(operator, Chain) else [operator]
        seen = torch.ones_like(data)
        for mask in masks:
            seen = mask(seen) if isinstance(mask, Mask) else seen
        strength = _strength(self.precision, "precision")
        return Quadratic("noise_precision", operator, seen * data, strength, int(seen.sum()))


@dataclass(frozen=True)
class PoissonNoise:
    """data ~ Poisson(A(x) + background). Any x that makes a rate zero or negative is ruled out."""

    background: float = 0.0

    def factor(self, operator: Operator, data: Tensor) -> Factor:
        if (data < 0).any() or (data - data.round()).abs().max() > 1e-6 * (1 + data.max()):
            raise InputError("Poisson data must be whole counts, and none may be negative")
        if not 0 <= self.background < inf:
            raise InputError(f"the background must be zero or more, not {self.background}")
        return Counts("counts", operator, data, 1.0, data.numel(), self.background)


def _strength(value: float | Gamma, name: str) -> float | Gamma:
    if isinstance(value, Gamma):
        return value
    if np.ndim(value) or not 0 < value < inf:
        raise InputError(f"the {name} must be a positive number or a Gamma, not {value}")
    return float(value)


def _mean(mean: Values, grid: Shape) -> Tensor:
    values = as_tensor(mean if isinstance(mean, Tensor) else np.array(mean)).detach().cpu().double()
    if values.shape not in ((), grid) or not values.isfinite().all():
        raise InputError(f"the prior's mean must be a finite number or array of shape {grid}")
    return values
