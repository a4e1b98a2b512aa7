"""Priors and noise models, as users state them. A Gamma in place of a number makes it unknown."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar.bayes.factors import Absolute, Counts, Factor, Gamma, Quadratic
from unmar.errors import InputError
from unmar.operators import Chain, Differences, Identity, Mask, Operator
from unmar.operators.adapters import Matrix
from unmar.operators.base import Shape, as_tensor
from unmar.operators.differences import Weighting
from unmar.solvers.arrangement import Arrangement

Values = float | np.ndarray | Tensor


class Distribution(ABC):
    """A prior on an unknown whose last axes have the shape `grid`. Other axes are channels."""

    @abstractmethod
    def factor(self, start: Tensor, grid: Shape) -> Factor:
        """`start` is a batch of one x, from which the search for the posterior will begin."""

    def first_guess(self, operator: Operator, y: Tensor) -> Tensor:
        """An x to begin from, or a number for all of its values."""
        return _mean(getattr(self, "mean", 0.0), operator.input_shape)


@dataclass(frozen=True)
class Gaussian(Distribution):
    """Independent values: density proportional to exp(-precision |x - mean|^2 / 2)."""

    precision: float | Gamma
    mean: Values = 0.0

    def factor(self, start: Tensor, grid: Shape) -> Factor:
        strength, mean = _strength(self.precision, "precision"), _mean(self.mean, grid)
        return Quadratic("prior_precision", Identity(grid), mean, strength, start.numel())


@dataclass(frozen=True)
class MultivariateGaussian(Distribution):
    """Correlated values, of the given mean and with covariance matrix `covariance` / `precision`.

    The matrix has a row and a column for each value of x.ravel().
    """

    covariance: np.ndarray | Tensor
    mean: Values = 0.0
    precision: float | Gamma = 1.0

    def factor(self, start: Tensor, grid: Shape) -> Factor:
        covariance, size = as_values(self.covariance), prod(grid)
        if covariance.shape != (size, size) or not (
            (covariance - covariance.T).norm() <= 1e-6 * covariance.norm()
        ):
            raise InputError(f"the covariance must be a finite, symmetric {size} x {size} matrix")
        lower, failed = torch.linalg.cholesky_ex(covariance)
        if failed:
            raise InputError(
                "the covariance is not positive definite; add a little to its diagonal"
            )
        identity = torch.eye(size, dtype=torch.float64)
        whiten = Matrix(torch.linalg.solve_triangular(lower, identity, upper=False), grid)
        target = whiten(_mean(self.mean, grid).expand(grid))
        strength = _strength(self.precision, "precision")
        return Quadratic("prior_precision", whiten, target, strength, start.numel())


@dataclass(frozen=True)
class Laplace(Distribution):
    """Independent, mostly small values: density proportional to exp(-rate |x - mean|_1)."""

    rate: float | Gamma
    mean: Values = 0.0

    def factor(self, start: Tensor, grid: Shape) -> Factor:
        strength, mean = _strength(self.rate, "rate"), _mean(self.mean, grid)
        return Absolute("prior_rate", Identity(grid), mean, strength, start.numel())


@dataclass(frozen=True)
class GMRF(Distribution):
    """Smooth: density proportional to exp(-precision |D x|^2 / 2), D being `Differences`."""

    precision: float | Gamma
    boundary: str = "reflexive"

    def factor(self, start: Tensor, grid: Shape) -> Factor:
        differences, copies = Differences(grid, self.boundary), start.numel() // prod(grid)
        strength = _strength(self.precision, "precision")
        return Quadratic("prior_precision", differences, None, strength, copies * differences.rank)


@dataclass(frozen=True)
class LMRF(Distribution):
    """Smooth but for edges: density proportional to exp(-rate |D x|_1), D being `Differences`."""

    rate: float | Gamma
    boundary: str = "reflexive"

    def factor(self, start: Tensor, grid: Shape) -> Factor:
        differences, copies = Differences(grid, self.boundary), start.numel() // prod(grid)
        return Absolute(
            "prior_rate", differences, None, _strength(self.rate, "rate"), copies * differences.rank
        )


@dataclass(frozen=True)
class GaussianNoise:
    """data = A(x) + independent noise of variance 1 / (precision * weights).

    Either may be an array shaped like the data, in which 0 leaves a datum out. So `weights` is
    needed only beside a `Gamma`, for noise that is known but for one factor.
    """

    precision: Values | Gamma
    weights: Values = 1.0

    def factor(self, given: Arrangement) -> Factor:
        operator, precision, weights = given.operator, self.precision, as_values(self.weights)
        weights = given.per_datum(weights) if weights.ndim else weights.expand(given.y.shape)
        if not isinstance(precision, Gamma) and as_values(precision).ndim:
            precision, weights = 1.0, weights * given.per_datum(as_values(precision))
        if not (weights.isfinite().all() and (weights >= 0).all() and weights.any()):
            raise InputError("precisions and weights must be finite, not negative and not all zero")
        # What a mask hides was not measured, so it says nothing about the noise.
        last = operator.parts[-1] if isinstance(operator, Chain) else operator
        root = (last(weights) if isinstance(last, Mask) else weights).sqrt()
        if (weights != 1).any():
            operator = Chain(operator, Weighting(root[0], operator.output_shape))
        strength, count = _strength(precision, "precision"), int(root.count_nonzero())
        return Quadratic("noise_precision", operator, root * given.y, strength, count)


@dataclass(frozen=True)
class PoissonNoise:
    """data ~ Poisson(A(x) + background). Any x that makes a rate zero or negative is ruled out."""

    background: float = 0.0

    def factor(self, given: Arrangement) -> Factor:
        operator, data = given.operator, given.y
        if (data < 0).any() or (data - data.round()).abs().max() > 1e-6 * (1 + data.max()):
            raise InputError("Poisson data must be whole counts, and none may be negative")
        if not 0 <= self.background < inf:
            raise InputError(f"the background must be zero or more, not {self.background}")
        return Counts("counts", operator, data, 1.0, data.numel(), self.background)


def as_values(values: Any) -> Tensor:
    """A number or an array as a float64 tensor on the CPU."""
    try:
        tensor = as_tensor(values if isinstance(values, Tensor) else np.array(values))
    except TypeError:
        raise InputError(f"expected a number or an array, not a {type(values).__name__}") from None
    return tensor.detach().cpu().double()


def positive(value: Any, name: str) -> float:
    if isinstance(value, Gamma) or as_values(value).ndim or not 0 < value < inf:
        raise InputError(f"the {name} must be a positive number, not {value}")
    return float(value)


def _strength(value: Any, name: str) -> float | Gamma:
    return value if isinstance(value, Gamma) else positive(value, f"{name}, unless it is a Gamma,")


def _mean(mean: Values, grid: Shape) -> Tensor:
    values = as_values(mean)
    if values.shape not in ((), grid) or not values.isfinite().all():
        raise InputError(f"the prior's mean must be a finite number or array of shape {grid}")
    return values
