"""Langevin dynamics, for priors that give only the gradient of their log density."""

from dataclasses import replace
from math import ceil, exp

import torch
from torch import Generator, Tensor

from unmar.bayes.factors import Counts, Quadratic, Score
from unmar.bayes.model import Model, State
from unmar.bayes.samplers.base import Move, Sampler
from unmar.bayes.samplers.hamiltonian import Dynamics, geometry
from unmar.errors import InputError

# Steps, in units of the narrowest width: when the curvature has a known limit, and when not.
_LONG_STEP, _SHORT_STEP = 0.7, 0.25
_PATH_LENGTH = 2.0


class Langevin(Sampler):
    """Preconditioned kinetic Langevin dynamics by the BAOAB scheme, with no accept step.

    With a denoiser's score this is plug-and-play Langevin, and with a proximal map's it is MYULA.
    The mass counts such a prior at its greatest curvature, so long steps are stable. Where it is
    softer the posterior is wider than the mass says: the tuning value is how many times wider,
    and it sets the length of a path and the friction.
    """

    name, exact, warmup = "langevin", False, 50
    pace, limits = 0.5, (1.0, 50.0)

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        if model.link is None and any(isinstance(factor, Counts) for factor in model.factors):
            raise InputError("with Poisson noise the langevin sampler needs bounds=(0, None)")
        is_tame = all(isinstance(f, Quadratic | Score) and f.operator.linear for f in model.factors)
        self._size = (_LONG_STEP if is_tame else _SHORT_STEP) / max(geometry(model)[0], 1) ** 0.5

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        dynamics, size, width = Dynamics(self.model, state), self._size, float(tuning)
        kept = exp(-size / width)
        u, x = dynamics.start(state.x)
        velocity = dynamics.velocity(random, state.x)
        for index in range(ceil(_PATH_LENGTH * width / size)):
            dynamics.kick(velocity, dynamics.gradient(u, x, 1)[0], size if index else size / 2)
            u.add_(velocity, alpha=size / 2)
            velocity.mul_(kept).add_(dynamics.velocity(random, state.x), alpha=(1 - kept**2) ** 0.5)
            x = dynamics.image(u.add_(velocity, alpha=size / 2))
        reach = (dynamics.mass * u.square()).mean().sqrt().cpu()
        return Move(replace(state, x=x.to(state.x)), torch.log(reach / width).nan_to_num())
