"""Bounds on x, by a smooth change of variable: x is a soft clip of a z that is free."""

from dataclasses import dataclass, replace
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.bayes.distributions import as_values
from unmar.bayes.factors import Curved
from unmar.bayes.model import Model, State, linked
from unmar.bayes.optimise import descend
from unmar.errors import InputError
from unmar.operators import Identity, Operator
from unmar.operators.base import Shape
from unmar.operators.differences import Weighting
from unmar.solvers.bases import Dense, Pixels
from unmar.solvers.normal import diagonalise

# The bend also slows values that are a few widths clear of a bound at the mode.
_LEAST_CURVATURE = 0.05


@dataclass(frozen=True)
class Bounds:
    lower: Tensor
    upper: Tensor

    @classmethod
    def of(cls, pair: Any, grid: Shape) -> Bounds | None:
        """From (lower, upper), each a number, an array of shape `grid`, or None for no bound."""
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError("bounds must be a pair (lower, upper), with None for no bound")
        lower, upper = (
            as_values(default if value is None else value)
            for value, default in zip(pair, (-inf, inf), strict=True)
        )
        if {lower.shape, upper.shape} - {(), grid} or not (lower < upper).all():
            raise InputError(
                f"bounds must be numbers or arrays of shape {grid}, the lower below the upper"
            )
        return cls(lower, upper) if lower.isfinite().any() or upper.isfinite().any() else None

    def inside(self, x: Tensor, margin: Tensor | float) -> Tensor:
        """x, moved to at least `margin` within the bounds, or a quarter of the way across."""
        gap = torch.minimum((self.upper - self.lower) / 4, torch.as_tensor(margin))
        return x.clamp(self.lower + gap, self.upper - gap)


class SoftClip(Operator):
    """x = z far inside the bounds. Over about `width` it bends, to near them exponentially."""

    linear = False

    def __init__(self, bounds: Bounds, width: Tensor, shape: Shape) -> None:
        super().__init__(shape, shape)
        self._bounds, self.width = bounds, width
        sides = (bounds.lower, 1.0), (bounds.upper, -1.0)
        self._sides = [(edge, sign) for edge, sign in sides if edge.isfinite().any()]

    def depths(self, z: Tensor) -> list[tuple[Tensor, float]]:
        """For each bound, how many widths z is inside it, and the direction of the inside."""
        return [(sign * (z - e.to(z)) / self.width.to(z), sign) for e, sign in self._sides]

    def linearised(self, x: Tensor) -> Operator:
        return Weighting(self._derivative(x), self.input_shape)

    def pull_back(self, x: Tensor, cotangent: Any) -> Tensor:
        return cotangent(self._forward(x)) * self._derivative(x)

    def _forward(self, x: Tensor) -> Tensor:
        clipped = x.clamp(self._bounds.lower.to(x), self._bounds.upper.to(x))
        for depth, sign in self.depths(x):
            clipped = clipped + sign * self.width.to(x) * F.softplus(-depth.abs())
        return clipped

    def _derivative(self, z: Tensor) -> Tensor:
        slope = -torch.expm1((self._bounds.lower - self._bounds.upper) / self.width).to(z)
        for depth, _ in self.depths(z):
            slope = slope * depth.sigmoid()
        return slope


@dataclass(frozen=True)
class Jacobian(Curved):
    """dx / dz, which gives x = clip(z) the density that the other factors state."""

    clip: SoftClip

    def penalty(self, values: Tensor) -> Tensor:
        return torch.stack([F.softplus(-depth) for depth, _ in self.clip.depths(values)]).sum(0)

    def slope(self, values: Tensor) -> Tensor:
        pulls = [-sign * (-depth).sigmoid() for depth, sign in self.clip.depths(values)]
        return sum(pulls[1:], pulls[0]) / self.clip.width.to(values)

    def curvature(self, values: Tensor) -> Tensor:
        """At the mode. It includes what the bend adds to the other factors' curvature."""
        beyond = torch.stack([(-depth).sigmoid() for depth, _ in self.clip.depths(values)]).sum(0)
        return beyond.clamp_min(_LEAST_CURVATURE) / self.clip.width**2


def bounded(model: Model, bounds: Bounds, axes: int) -> Model:
    """The model for z, with a Gaussian approximation at its mode. The clip is about as wide as
    the posterior is without bounds, so that the bend is no stiffer than the rest."""
    basis, shape = model.normal.basis, model.normal.shape
    mass = model.normal.diagonal(model.precisions(model.centre.strengths))
    if isinstance(basis, Dense):
        variance = (basis.vectors.square() / mass.flatten()).sum(1).reshape(shape)
    else:
        variance = basis.total(1 / mass)[0] / model.size
    width = torch.minimum(variance.sqrt(), (bounds.upper - bounds.lower) / 2)
    clip = SoftClip(bounds, width, model.factors[0].operator.input_shape)
    factors = [linked(factor, clip) for factor in model.factors]
    factors.append(Jacobian("bounds", Identity(shape), None, 1.0, model.size, clip))
    strengths = F.pad(model.centre.strengths, (0, 0, 0, 1), value=1)
    z = model.centre.x.clamp(bounds.lower, bounds.upper)
    if model.has_density:
        z = descend(factors, State(z, strengths), basis, mass.rsqrt(), [1])
    model = replace(model, factors=factors, centre=State(z, strengths), link=clip)
    stand_ins = [factor.stand_in(z) for factor in factors]
    roots = [factor.operator for factor in stand_ins]
    normal = diagonalise(roots, shape, model.weights, axes, others=[Pixels()])
    model = replace(model, stand_ins=stand_ins, normal=normal)
    if not model.energy(model.centre).isfinite().all():
        raise InputError("found no x within the bounds under which the data are possible")
    return model
