"""The blocks of a Gibbs sweep that update unknown precisions and rates."""

from dataclasses import replace

import torch
from torch import Generator, Tensor

from unmar.bayes.factors import Gamma
from unmar.bayes.model import Model, State
from unmar.bayes.samplers.base import Move, Sampler, metropolis, normal_like


class Conjugate(Sampler):
    """Given x, a strength is Gamma(shape + exponent, rate + statistic)."""

    name = "conjugate"

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        strengths = state.strengths.clone()
        for index, factor in enumerate(self.model.factors):
            if isinstance(hyper := factor.strength, Gamma):
                shapes = torch.full_like(strengths[index], hyper.shape + factor.exponent)
                draws = torch._standard_gamma(shapes, generator=random)
                strengths[index] = draws / (hyper.rate + factor.statistic(state.x))
        return Move(replace(state, strengths=strengths))


class Rescale(Sampler):
    """Change one strength and stretch x to match, with an accept step.

    Most directions of x are settled by the prior alone, so x pins the prior's strength and the
    conjugate update can only crawl. This move keeps x's standard score under the Gaussian
    approximation instead; for a Gaussian posterior it samples the strength with x integrated out.
    """

    name = "rescale"

    def __init__(self, model: Model, index: int) -> None:
        super().__init__(model)
        self._index = index
        self.tuning *= min(10 / model.size**0.5, 0.5)

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        model, basis, strengths = self.model, self.model.normal.basis, state.strengths.clone()
        strengths[self._index] *= (tuning * normal_like(strengths[0], random)).exp()
        (mean, mass), (new_mean, new_mass) = map(model.approximation, (state.strengths, strengths))
        stretch = (mass / new_mass).sqrt()
        u = new_mean + stretch * (basis.coordinates(state.x - model.centre.x) - mean)
        proposal = State((model.centre.x + basis.synthesise(u)).to(state.x), strengths)
        log_ratio = model.log_hyperprior(strengths) - model.log_hyperprior(state.strengths)
        log_ratio += model.energy(state) - model.energy(proposal) - model.work(state, proposal)
        log_ratio += basis.total(stretch.log())
        return metropolis(random, state, proposal, log_ratio, 0.4)
