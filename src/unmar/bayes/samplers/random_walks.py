"""Metropolis-Hastings samplers that need no gradient: the whole vector, one value, and pCN."""

from dataclasses import replace

import torch
from torch import Generator, Tensor

from unmar.bayes.factors import Quadratic
from unmar.bayes.model import Model, State
from unmar.bayes.samplers.base import Move, Sampler, metropolis, normal_like
from unmar.bayes.samplers.gaussian import perturbed_fit
from unmar.errors import InputError
from unmar.solvers.normal import diagonalise


class MetropolisHastings(Sampler):
    """A random walk with the covariance of the Gaussian approximation."""

    name = "mh"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.tuning *= 2.38 / model.size**0.5

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        model, basis = self.model, self.model.normal.basis
        spread = tuning * model.normal.diagonal(model.precisions(state.strengths)).rsqrt()
        jump = basis.synthesise(spread.to(state.x) * basis.white(normal_like(state.x, random)))
        proposal = replace(state, x=state.x + jump)
        return metropolis(
            random, state, proposal, model.energy(state) - model.energy(proposal), 0.25
        )


class ComponentWise(Sampler):
    """A random walk for each value in turn, each with a step size of its own."""

    name, warmup = "cwmh", 100

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        # H z over signs z estimates the diagonal of H, which sets each conditional's width.
        signs = (
            torch.randn(32, *model.normal.shape, generator=Generator().manual_seed(0))
            .sign()
            .double()
        )
        curvature = (
            model.normal(signs, model.precisions(model.centre.strengths)).square().mean(0).sqrt()
        )
        self.tuning = 2.4 * curvature.flatten().rsqrt()

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        energy, signals = self.model.energy(state), list[Tensor | float]()
        for index, width in enumerate(tuning):
            x = state.x.clone(memory_format=torch.contiguous_format)
            x.view(len(x), -1)[:, index] += width * normal_like(energy, random)
            proposed = self.model.energy(replace(state, x=x))
            move = metropolis(random, state, replace(state, x=x), energy - proposed, 0.44)
            energy = torch.where((move.state.x == x).flatten(1).all(1), proposed, energy)
            state, signals = move.state, [*signals, move.signal]
        return Move(state, torch.tensor(signals))


class CrankNicolson(Sampler):
    """Preconditioned Crank-Nicolson: x' = m + sqrt(1 - s^2) (x - m) + s (prior draw - m).

    The proposal leaves a Gaussian prior of mean m unchanged, so only the likelihood decides.
    """

    name, limits = "pcn", (0.0, 1.0)

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.tuning *= 0.2
        self._first = first = sum(factor.is_likelihood for factor in model.factors)
        self._priors = model.stand_ins[first:]
        gaussian = all(isinstance(factor, Quadratic) for factor in model.factors[first:])
        if not gaussian or sum(factor.rank for factor in self._priors) < model.size:
            raise InputError(
                "pCN needs no bounds and a proper Gaussian prior: Gaussian, MultivariateGaussian, "
                "or GMRF with a zero boundary"
            )
        roots, weights = model.normal.roots[first:], model.weights[first:]
        self._normal = diagonalise(
            roots, model.normal.shape, weights, min(len(model.normal.shape), 2)
        )

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        share, weights = tuning, list(state.strengths[self._first :])
        mean, draw = (
            perturbed_fit(self._normal, self._priors, weights, state.x, r).x for r in (None, random)
        )
        x = mean + (1 - share**2).sqrt() * (state.x - mean) + share * (draw - mean)
        likelihoods = zip(self.model.factors[: self._first], state.strengths, strict=False)
        gains = [s * (f.statistic(state.x) - f.statistic(x)) for f, s in likelihoods]
        log_ratio = sum(gains[1:], gains[0])
        return metropolis(random, state, replace(state, x=x.to(state.x)), log_ratio, 0.3)
