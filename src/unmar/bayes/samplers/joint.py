"""The blocks of a Gibbs sweep when the operator has unknown parameters.

Each chain then has an operator of its own, so the chains take their steps in turn.
"""

from abc import abstractmethod
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor

from unmar.bayes.model import Model, State
from unmar.bayes.parameters import Family
from unmar.bayes.samplers.base import Move, Sampler, metropolis, normal_like

# The share of proposals that are drawn afresh from the prior, to find other peaks.
_LEAPS = 0.1


class _InTurn(Sampler):
    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        moves = [
            self._step(
                random, State(state.x[n, None], state.strengths[:, n, None], [model]), tuning
            )
            for n, model in enumerate(state.models or [self.model] * len(state.x))
        ]
        states = [move.state for move in moves]
        joined = State(
            torch.cat([each.x for each in states]),
            torch.cat([each.strengths for each in states], 1),
            [each.models[0] for each in states],
        )
        signal = torch.stack([torch.as_tensor(move.signal) for move in moves]).mean(0)
        return Move(joined, signal, sum(move.fault for move in moves))

    @abstractmethod
    def _step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        """For a state of one chain."""


class Conditional(_InTurn):
    """Any other block, given each chain's parameters."""

    def __init__(self, block: Sampler) -> None:
        super().__init__(block.model)
        self._block, self.tuning = block, block.tuning
        self.name, self.exact, self.warmup = block.name, block.exact, block.warmup
        self.pace, self.limits = block.pace, block.limits

    def _step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        block = copy(self._block)
        block.model = replace(state.models[0], device=self.model.device)
        return block.step(random, state, tuning)


class Marginal(_InTurn):
    """A random walk on the parameters and unknown strengths together, which carries x along.

    An image pins down the operator that it was fitted with, so a walk that kept x could not move.
    This one keeps x's standard score under the Gaussian approximation instead, with an accept step
    that makes it exact. Where that approximation is the posterior itself, x cancels from the
    accept step: it has been integrated out. An unknown boundary has no such basis, so for the
    length of the walk the data are completed to a circle, which has.
    """

    name, limits = "marginal", (0.0, 10.0)

    def __init__(self, family: Family) -> None:
        super().__init__(family.reference)
        self._family = family
        self._spread = family.spread(family.point(self.model, self.model.centre.strengths))
        self.tuning *= 2.38 / len(self._spread) ** 0.5

    def _step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        family, signals, model = self._family, list[float](), state.models[0]
        if model.normal.blur is model.factors[0].operator:
            family = family.completed(state, normal_like(state.x, random))
        if family is not self._family or not state.strengths.equal(model.centre.strengths):
            state = replace(state, models=[family.at(family.point(model, state.strengths))])
        for _ in range(1 + len(self._spread)):
            point = family.point(state.models[0], state.strengths)
            if leaps := bool(torch.rand((), generator=random) < _LEAPS):
                point[: family.count] = torch.rand(family.count, generator=random).numpy()
            else:
                jump = normal_like(torch.from_numpy(point), random).numpy()
                point += float(tuning) * self._spread @ jump
            move = self._proposed(random, state, family.at(point))
            state, signals = move.state, signals + [float(move.signal)] * (not leaps)
        if family is not self._family:
            point = family.point(state.models[0], state.strengths)
            state = replace(state, models=[self._family.at(point)])
        return Move(state, float(np.mean(signals or 0.0)))

    def _proposed(self, random: Generator, state: State, new: Model) -> Move:
        old = state.models[0]
        (mass, volume), (new_mass, new_volume) = _scales(old), _scales(new)
        u = old.normal.basis.coordinates(state.x - old.mean) * (mass / new_mass).sqrt()
        x = (new.mean + new.normal.basis.synthesise(u)).to(state.x)
        proposal = State(x, new.centre.strengths, [new])
        log_ratio = new.log_hyperprior(proposal.strengths) - old.log_hyperprior(state.strengths)
        log_ratio += old.energy(state) - new.energy(proposal) - old.work(state, proposal)
        move = metropolis(random, state, proposal, log_ratio + new_volume - volume, 0.35)
        return replace(move, state=proposal if move.accepted.all() else state)


def _scales(model: Model) -> tuple[Tensor, Tensor]:
    """The approximation's precision in its basis, and the log of the volume that it fills."""
    mass, basis = model.normal.diagonal(model.weights), model.normal.basis
    return mass, basis.log_volume - basis.total(mass.log()) / 2
