"""A posterior ready to be sampled: its factors, and a Gaussian approximation to tune with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import torch
from torch import Tensor

from unmar.bayes.factors import Counts, Factor, Gamma, Quadratic, weighted
from unmar.errors import InputError
from unmar.operators.base import Shape
from unmar.solvers.normal import NormalEquations, diagonalise, per_item


@dataclass(frozen=True)
class State:
    """For each chain, the unknown (chain, *shape) and the factors' strengths (factor, chain)."""

    x: Tensor
    strengths: Tensor


@dataclass(frozen=True)
class Model:
    """The likelihood is the first factor. `stand_ins` are Gaussian factors that are close to the
    true ones near `centre`, and `normal` holds their normal equations. Hamiltonian paths, which
    are nearly all of the work, are computed on `device`."""

    factors: Sequence[Factor]
    stand_ins: Sequence[Quadratic]
    normal: NormalEquations
    centre: State
    device: torch.device | str = "cpu"

    @property
    def size(self) -> int:
        return prod(self.normal.shape)

    @property
    def is_gaussian(self) -> bool:
        return all(isinstance(f, Quadratic) and f.operator.linear for f in self.factors)

    def statistics(self, x: Tensor) -> Tensor:
        return torch.stack([factor.statistic(x) for factor in self.factors])

    def energy(self, state: State) -> Tensor:
        """Minus the log density of x given the strengths, plus a constant. NaN is infinite."""
        return (state.strengths * self.statistics(state.x)).sum(0).nan_to_num(torch.inf, torch.inf)

    def precisions(self, strengths: Tensor) -> list[Tensor]:
        return [f.precision(s) for f, s in zip(self.factors, strengths, strict=True)]

    def approximation(self, strengths: Tensor) -> tuple[Tensor, Tensor]:
        """In the basis, the Gaussian approximation's mean less `centre`, and its precision."""
        precisions = self.precisions(strengths)
        mass = self.normal.diagonal(precisions)
        pulls = [
            per_item(p, slope) * slope for p, slope in zip(precisions, self.slopes, strict=True)
        ]
        return -sum(pulls[1:], pulls[0]) / mass, mass

    @cached_property
    def slopes(self) -> list[Tensor]:
        """The gradient of each stand-in at `centre`, in the basis."""
        return [self.normal.basis.analyse(f.gradient(self.centre.x)) for f in self.stand_ins]


def prepare(factors: Sequence[Factor], shape: Shape, axes: int, start: Tensor) -> Model:
    """Fit the Gaussian approximation: its mean by Gauss-Newton, its strengths by their evidence."""
    state = State(start, _first_strengths(factors, start))
    fixed = factors[0].operator.linear and not any(isinstance(f.strength, Gamma) for f in factors)
    normal = None
    for _ in range(1 if fixed else 25):
        stand_ins = [factor.stand_in(state.x) for factor in factors]
        weights = [float(f.precision(s)) for f, s in zip(factors, state.strengths, strict=True)]
        if normal is None or not factors[0].operator.linear:
            normal = diagonalise([f.operator for f in stand_ins], shape, weights, axes)
        model = Model(factors, stand_ins, normal, state)
        x = _improved(model, weights)
        strengths = _likelier_strengths(model, weights, x)
        step = (x - state.x) * normal(x - state.x, weights)
        settled = (
            step.sum() < 0.05 * model.size
            and (strengths / state.strengths).log().abs().max() < 0.03
        )
        state = State(x, strengths)
        if settled:
            break
    model = replace(model, centre=state)
    if not model.energy(state).isfinite().all():
        raise InputError("found no x under which the data are possible; pass one as start=")
    return model


def _first_strengths(factors: Sequence[Factor], start: Tensor) -> Tensor:
    """Fixed values, and for the rest rough ones: a twentieth of the data's spread for the noise."""
    likelihood = factors[0].stand_in(start)
    assert likelihood.target is not None
    back = likelihood.operator.adjoint(likelihood.target)
    image = back * back.square().sum() / likelihood.operator(back).square().sum().clamp_min(1e-300)
    spreads = [likelihood.target.std(correction=0) / 20] + [
        image.square().mean().sqrt() / 10
    ] * len(factors)
    return start.new_tensor(
        [
            [
                f.strength_for(float(spread or 1) ** -2)
                if isinstance(f.strength, Gamma)
                else f.strength
            ]
            for f, spread in zip(factors, spreads, strict=False)
        ]
    )


def _improved(model: Model, weights: list[float]) -> Tensor:
    """The stand-ins' best x or, if the true model finds that worse, part of the way."""
    x, likelihood = model.centre.x, model.factors[0]
    pulls = [
        weighted(x.new_tensor(w), f.gradient(x))
        for w, f in zip(weights, model.stand_ins, strict=True)
    ]
    step = -model.normal.solve(weights, sum(pulls[1:], pulls[0]), None, 1e-5, 200).x
    if likelihood.operator.linear and not isinstance(likelihood, Counts):
        return x + step

    def energy(x: Tensor) -> Tensor:
        terms = likelihood, *model.stand_ins[1:]
        return torch.stack([w * f.statistic(x) for w, f in zip(weights, terms, strict=True)]).sum()

    now = energy(x)
    return next((x + step / 2**n for n in range(30) if energy(x + step / 2**n) < now), x)


def _likelier_strengths(model: Model, weights: list[float], x: Tensor) -> Tensor:
    """MacKay's update: each misfit's variance over the degrees of freedom that the fit left it."""
    strengths = model.centre.strengths.clone()
    for index, (factor, settled) in enumerate(
        zip(model.factors, model.normal.shares(weights), strict=True)
    ):
        if isinstance(hyper := factor.strength, Gamma):
            free = max(factor.rank - settled, 0.5)
            fitted = factor.strength_for(
                free / max(2 * float(model.stand_ins[index].statistic(x)), 1e-200)
            )
            blended = (hyper.shape + free / 2) / (hyper.rate + free / 2 / fitted)
            strengths[index] = strengths[index] * (blended / strengths[index]).clamp(0.03, 30)
    return strengths
