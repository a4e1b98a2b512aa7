"""Samplers that draw x from a Gaussian by solving least squares with perturbed targets."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Generator, Tensor

from unmar.bayes.factors import Absolute, Factor
from unmar.bayes.model import Model, State
from unmar.bayes.samplers.base import Move, Sampler, normal_like, require_scale_mixture
from unmar.errors import InputError
from unmar.solvers.cg import Solution
from unmar.solvers.normal import NormalEquations, per_item


def perturbed_fit(
    normal: NormalEquations,
    factors: Sequence[Factor],
    weights: Sequence[Tensor],
    x: Tensor,
    random: Generator | None,
    iterations: int = 5000,
) -> Solution:
    """argmin of the sum of weight (R z - target - noise / sqrt(weight))^2, starting from x.

    Solved to convergence, it is an exact draw from the Gaussian with those precisions; without
    `random` it is that Gaussian's mean. A weight is one number for each chain, or for each value.
    """
    x, pull = x.double(), torch.zeros_like(x, dtype=torch.float64)
    for factor, weight in zip(factors, weights, strict=True):
        misfit = factor.misfit(factor.operator(x))
        weight = per_item(weight, misfit)
        noise = 0 if random is None else weight.sqrt() * normal_like(misfit, random)
        pull += factor.operator.adjoint(noise - weight * misfit)
    change = normal.solve(weights, pull, None, 1e-4, iterations)
    return replace(change, x=x + change.x)


class ExactGaussian(Sampler):
    """Independent draws from a Gaussian posterior."""

    name, warmup = "gaussian", 50

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        if not model.is_gaussian:
            raise InputError(
                "exact draws need a linear operator, Gaussian noise, a Gaussian or GMRF prior "
                "and no bounds"
            )

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        model, basis = self.model, self.model.normal.basis
        if all(model.normal.exact):
            mean, mass = model.approximation(state.strengths)
            u = mean + basis.white(normal_like(state.x, random)) * mass.rsqrt()
            return Move(replace(state, x=(model.centre.x + basis.synthesise(u)).to(state.x)))
        draw = perturbed_fit(model.normal, model.factors, list(state.strengths), state.x, random)
        return Move(replace(state, x=draw.x.to(state.x)), fault=not draw.converged)


class ScaleMixture(Sampler):
    """Gibbs over x and a precision for each Laplace term, given which x is Gaussian."""

    name, warmup = "gibbs", 100
    _iterations = 5000

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        require_scale_mixture(model, self.name)

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        weights = []
        for factor, strength in zip(self.model.factors, state.strengths, strict=True):
            if isinstance(factor, Absolute):
                size = factor.penalty(factor.operator(state.x.double()))
                strength = self._precisions(random, size, per_item(strength, size))
            weights.append(strength)
        draw = perturbed_fit(
            self.model.normal, self.model.factors, weights, state.x, random, self._iterations
        )
        return Move(replace(state, x=draw.x.to(state.x)), fault=not draw.converged)

    def _precisions(self, random: Generator, size: Tensor, rate: Tensor) -> Tensor:
        """Inverse Gaussian draws of mean rate / size and shape rate^2 (Michael et al., 1976)."""
        scaled, half_square = (rate * size).clamp_min(1e-9), normal_like(size, random).square() / 2
        variance = scaled + half_square + (half_square * (half_square + 2 * scaled)).sqrt()
        first = (
            torch.rand(size.shape, generator=random, dtype=size.dtype) * (variance + scaled)
            < variance
        )
        # Where the operator is always 0, a vast precision would only skew the preconditioner.
        return rate**2 * torch.where(first | (size == 0), 1 / variance, variance / scaled**2)


class UGLA(ScaleMixture):
    """The unadjusted Laplace approximation, with CUQIpy's smoothing and cap on iterations.

    Each precision is set to its conditional mean instead of being drawn, so the spread is biased.
    """

    name, exact = "ugla", False
    _iterations = 50

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        return replace(super().step(random, state, tuning), fault=0)

    def _precisions(self, random: Generator, size: Tensor, rate: Tensor) -> Tensor:
        # The smoothing is CUQIpy's 1e-5 at a rate of 10, and follows the data's scale.
        return rate / (size**2 + 1e-3 / rate**2).sqrt()
