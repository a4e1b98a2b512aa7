"""A posterior as a product of factors exp(-strength * statistic(x)), one for each assumption."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import Any

import torch
from scipy.special import gammaincinv
from torch import Tensor

from unmar.errors import InputError
from unmar.operators import Chain, Operator
from unmar.operators.differences import Weighting
from unmar.solvers.normal import per_item

# A Gaussian of this precision, times rate^2, stands in for the Laplace density when tuning.
_LAPLACE_CURVATURE = 0.8


@dataclass(frozen=True)
class Gamma:
    """A hyperprior with density proportional to t^(shape - 1) exp(-rate t)."""

    shape: float
    rate: float

    def __post_init__(self) -> None:
        if not (0 < self.shape < inf and 0 < self.rate < inf):
            raise InputError(
                f"Gamma needs a positive shape and rate, or the posterior is improper; got {self}"
            )

    def ppf(self, quantile: Any) -> Any:
        return gammaincinv(self.shape, quantile) / self.rate


@dataclass(frozen=True)
class Factor(ABC):
    """strength^exponent exp(-strength * penalty(operator(x), target)), for a batch of x.

    `rank` counts the independent values that it constrains, and `name` is its strength's.
    """

    name: str
    operator: Operator
    target: Tensor | None
    strength: float | Gamma
    rank: int
    is_likelihood: bool = field(default=False, kw_only=True)

    @property
    def has_gradient(self) -> bool:
        return True

    @property
    def exponent(self) -> float:
        return self.rank / 2

    def statistic(self, x: Tensor) -> Tensor:
        return self.penalty(self.operator(x)).flatten(1).sum(1, dtype=torch.float64)

    def gradient(self, x: Tensor) -> Tensor:
        """The gradient of the statistic."""
        return self.operator.pull_back(x, self.slope)

    @abstractmethod
    def penalty(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def slope(self, values: Tensor) -> Tensor:
        """The derivative of the penalty. It may overwrite `values`."""

    def precision(self, strength: Tensor) -> Tensor:
        """The precision of the Gaussian that stands in for this factor."""
        return strength

    def strength_for(self, precision: float) -> float:
        return precision

    def stand_in(self, x: Tensor) -> Quadratic:
        """The linear Gaussian factor that approximates this one near x, (1, *shape)."""
        if self.operator.linear:
            return Quadratic(self.name, self.operator, self.target, self.strength, self.rank)
        tangent = self.operator.linearised(x)
        target = tangent(x) - self.misfit(self.operator(x))
        return Quadratic(self.name, tangent, target, self.strength, self.rank)

    def misfit(self, values: Tensor) -> Tensor:
        """values - target, in place."""
        return values if self.target is None else values.sub_(self._target(values))

    def _target(self, like: Tensor) -> Tensor:
        assert self.target is not None
        key = like.dtype, like.device
        if key not in self._copies:
            self._copies[key] = self.target.to(like)
        return self._copies[key]

    @cached_property
    def _copies(self) -> dict[tuple[torch.dtype, torch.device], Tensor]:
        return {}


class Quadratic(Factor):
    def penalty(self, values: Tensor) -> Tensor:
        return self.misfit(values.clone()).square() / 2

    def slope(self, values: Tensor) -> Tensor:
        return self.misfit(values)


class Absolute(Factor):
    @property
    def exponent(self) -> float:
        return self.rank

    def penalty(self, values: Tensor) -> Tensor:
        return self.misfit(values.clone()).abs()

    def slope(self, values: Tensor) -> Tensor:
        return self.misfit(values).sign_()

    def precision(self, strength: Tensor) -> Tensor:
        return _LAPLACE_CURVATURE * strength**2

    def strength_for(self, precision: float) -> float:
        return (precision / _LAPLACE_CURVATURE) ** 0.5


@dataclass(frozen=True)
class Counts(Factor):
    """target ~ Poisson(operator(x) + background). A rate that is not positive is impossible."""

    background: float = 0.0

    def penalty(self, values: Tensor) -> Tensor:
        rates, counts = values + self.background, self._target(values)
        return torch.where(rates > 0, rates - counts * rates.clamp_min(1e-30).log(), inf)

    def slope(self, values: Tensor) -> Tensor:
        return 1 - self._target(values) / (values + self.background).clamp_min(1e-12)

    def stand_in(self, x: Tensor) -> Quadratic:
        # Given y counts alone, the rate has mean and variance y + 1.
        rates = self._target(x) + 1
        plain = Factor.stand_in(replace(self, target=rates - self.background), x)
        weighting = Weighting(rates[0].rsqrt(), plain.operator.output_shape)
        assert plain.target is not None
        return replace(
            plain, operator=Chain(plain.operator, weighting), target=weighting(plain.target)
        )


class Curved(Factor):
    """A smooth penalty of any other form, whose stand-in has the same slope."""

    def curvature(self, values: Tensor) -> Tensor:
        """About the second derivative of the penalty."""
        return values.new_ones(())

    def stand_in(self, x: Tensor) -> Quadratic:
        tangent, values = self.operator.linearised(x), self.operator(x)
        root = self.curvature(values).sqrt()
        target = root * tangent(x) - self.slope(values).nan_to_num(0, 0, 0) / root
        if root.ndim or root != 1:
            tangent = Chain(tangent, Weighting(root, tangent.output_shape))
        return Quadratic(self.name, tangent, target, self.strength, self.rank)


@dataclass(frozen=True)
class Score(Curved):
    """A density of which only the gradient of the log is known: strength (shrink(x) - x).

    It adds nothing to a model's energy, so only samplers without an accept step can use it.
    """

    shrink: Callable[[Tensor], Tensor]

    def penalty(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values)

    def slope(self, values: Tensor) -> Tensor:
        return values - self.shrink(values)


def weighted(strength: Tensor, values: Tensor) -> Tensor:
    """Each chain's values times its strength, in place."""
    return values.mul_(per_item(strength, values))
