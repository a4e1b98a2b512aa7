"""A posterior ready to be sampled: its factors, and a Gaussian approximation to tune with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import torch
from torch import Tensor

from unmar.bayes.factors import Absolute, Curved, Factor, Gamma, Quadratic, Score, weighted
from unmar.errors import InputError
from unmar.operators import Chain, Operator
from unmar.operators.base import Shape
from unmar.solvers.border import Border
from unmar.solvers.normal import NormalEquations, diagonalise, per_item


@dataclass(frozen=True)
class State:
    """For each chain, the unknown (chain, *shape) and the factors' strengths (factor, chain).

    If the operator has unknown parameters, `models` holds the model at each chain's values.
    """

    x: Tensor
    strengths: Tensor
    models: Sequence[Model] = ()


@dataclass(frozen=True)
class Model:
    """The likelihoods are the first factors. `stand_ins` are Gaussian factors that are close to the
    true ones near `centre`, and `normal` holds their normal equations. Hamiltonian paths, which
    are nearly all of the work, are computed on `device`.

    With bounds, what is sampled as x is not the user's unknown, which is `link` of it. `quantiles`
    are those of the operator's unknown parameters under their priors.
    """

    factors: Sequence[Factor]
    stand_ins: Sequence[Quadratic]
    normal: NormalEquations
    centre: State
    device: torch.device | str = "cpu"
    link: Operator | None = None
    quantiles: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        return prod(self.normal.shape)

    @property
    def is_gaussian(self) -> bool:
        return all(isinstance(f, Quadratic) and f.operator.linear for f in self.factors)

    @property
    def is_scale_mixture(self) -> bool:
        """Whether every factor is linear, and Gaussian or Laplace."""
        return all(isinstance(f, Quadratic | Absolute) and f.operator.linear for f in self.factors)

    @property
    def has_density(self) -> bool:
        return not any(isinstance(factor, Score) for factor in self.factors)

    @property
    def unknown(self) -> list[int]:
        """Which factors have an unknown strength."""
        return [n for n, factor in enumerate(self.factors) if isinstance(factor.strength, Gamma)]

    @cached_property
    def weights(self) -> list[float]:
        """The precisions of the stand-ins at `centre`."""
        return [float(precision) for precision in self.precisions(self.centre.strengths)]

    def values(self, x: Tensor) -> Tensor:
        """The user's unknown."""
        return x if self.link is None else self.link(x)

    def statistics(self, x: Tensor) -> Tensor:
        return torch.stack([factor.statistic(x) for factor in self.factors])

    def energy(self, state: State) -> Tensor:
        """Minus the log density of x given the strengths, plus a constant. NaN is infinite."""
        return (state.strengths * self.statistics(state.x)).sum(0).nan_to_num(torch.inf, torch.inf)

    def work(self, old: State, new: State) -> Tensor | float:
        """The rise in the energy of scores, which `energy` lacks, by the two-point Gauss rule."""
        total: Tensor | float = 0.0
        for factor, strength in zip(self.factors, old.strengths, strict=True):
            for share in (0.5 - 12**-0.5, 0.5 + 12**-0.5) * isinstance(factor, Score):
                terms = factor.gradient(old.x.lerp(new.x, share)) * (new.x - old.x)
                total = total + strength * terms.flatten(1).sum(1, dtype=torch.float64) / 2
        return total

    def log_hyperprior(self, strengths: Tensor) -> Tensor:
        """For each chain, the log density of the logs of the strengths, less what `energy` has."""
        total = torch.zeros_like(strengths[0])
        for factor, strength in zip(self.factors, strengths, strict=True):
            if isinstance(hyper := factor.strength, Gamma):
                total += (hyper.shape + factor.exponent) * strength.log() - hyper.rate * strength
        return total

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

    @cached_property
    def mean(self) -> Tensor:
        """The mean of the Gaussian approximation at the centre's strengths."""
        return self.centre.x + _newton_step(self, 1e-3)

    def border(self, like: Tensor) -> Border | None:
        key = like.dtype, like.device
        if key not in self._borders:
            self._borders[key] = self.normal.border(self.weights, like)
        return self._borders[key]

    @cached_property
    def _borders(self) -> dict[tuple[torch.dtype, torch.device], Border | None]:
        return {}


def linked(factor: Factor, link: Operator | None) -> Factor:
    """The factor for z, where x = link(z)."""
    return factor if link is None else replace(factor, operator=Chain(link, factor.operator))


def prepare(
    factors: Sequence[Factor], shape: Shape, axes: int, start: Tensor, dense: bool = True
) -> Model:
    """Fit the Gaussian approximation: its mean by Gauss-Newton, its strengths by their evidence."""
    state = State(start, _first_strengths(factors, start))
    linear = all(factor.operator.linear for factor in factors)
    fixed = linear and not any(
        isinstance(f.strength, Gamma) or isinstance(f, Curved) for f in factors
    )
    normal = None
    for _ in range(1 if fixed else 25):
        stand_ins = [factor.stand_in(state.x) for factor in factors]
        weights = [float(f.precision(s)) for f, s in zip(factors, state.strengths, strict=True)]
        if normal is None or not linear:
            normal = diagonalise([f.operator for f in stand_ins], shape, weights, axes, dense)
        model = Model(factors, stand_ins, normal, state)
        x = _improved(model, _newton_step(model, 1e-5 if fixed else 1e-2))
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
    likelihoods = [factor.stand_in(start) for factor in factors if factor.is_likelihood]
    spreads = [f.target.std(correction=0) / 20 for f in likelihoods if f.target is not None]
    first = likelihoods[0]
    assert first.target is not None
    back = first.operator.adjoint(first.target)
    image = back * back.square().sum() / first.operator(back).square().sum().clamp_min(1e-300)
    spreads += [image.square().mean().sqrt() / 10] * len(factors)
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


def _newton_step(model: Model, tolerance: float) -> Tensor:
    """From the centre to the stand-ins' best x."""
    x = model.centre.x
    pulls = [
        weighted(x.new_tensor(w), f.gradient(x))
        for w, f in zip(model.weights, model.stand_ins, strict=True)
    ]
    return -model.normal.solve(model.weights, sum(pulls[1:], pulls[0]), None, tolerance, 200).x


def _improved(model: Model, step: Tensor) -> Tensor:
    """The centre after the step or, if the true model finds that worse, after part of it."""
    x = model.centre.x
    if model.is_scale_mixture:
        return x + step
    terms = [
        stand_in if isinstance(factor, Absolute | Score) else factor
        for factor, stand_in in zip(model.factors, model.stand_ins, strict=True)
    ]

    def energy(x: Tensor) -> Tensor:
        pairs = zip(model.weights, terms, strict=True)
        return torch.stack([w * f.statistic(x) for w, f in pairs]).sum()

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
