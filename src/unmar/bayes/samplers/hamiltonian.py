"""Hamiltonian Monte Carlo whose mass matrix is the Gaussian approximation's precision.

The state stays in the basis that makes that matrix diagonal, and so do the forces of Gaussian
factors that are diagonal there. A leapfrog step then costs one pair of transforms.
"""

from dataclasses import replace
from math import ceil

import torch
from torch import Generator, Tensor

from unmar.bayes.factors import Absolute, Counts, Quadratic, weighted
from unmar.bayes.model import Model, State
from unmar.bayes.samplers.base import Move, Sampler, metropolis, normal_like
from unmar.errors import InputError
from unmar.solvers.normal import per_item

# In units of the posterior's width. A quarter turn of a Gaussian's orbit forgets its start.
_PATH_LENGTH = 1.6
_FAST_STEP = 0.27
_MOST_STEPS = 300


class _Dynamics:
    """Forces and masses for given strengths, on coefficients u with x = centre + V u."""

    def __init__(self, model: Model, state: State) -> None:
        self._basis = model.normal.basis
        self._centre = like = model.centre.x.to(model.device, state.x.dtype)
        self.mass = model.normal.diagonal(model.precisions(state.strengths)).to(like)
        self.spring, self.offset = torch.zeros_like(self.mass), torch.zeros_like(self.mass)
        self.others = []
        for index, (factor, strength) in enumerate(
            zip(model.factors, state.strengths, strict=True)
        ):
            if (
                isinstance(factor, Quadratic)
                and factor.operator.linear
                and model.normal.exact[index]
            ):
                self.spring.addcmul_(
                    per_item(strength, self.mass), model.normal.diagonals[index].to(like)
                )
                self.offset.addcmul_(per_item(strength, self.mass), model.slopes[index].to(like))
            else:
                self.others.append((factor, strength.to(like)))

    def position(self, x: Tensor) -> Tensor:
        return self._basis.coordinates(x - self._centre)

    def image(self, u: Tensor) -> Tensor:
        return self._basis.synthesise(u).add_(self._centre)

    def gradient(self, u: Tensor, x: Tensor, gain: float) -> tuple[Tensor, list[Tensor]]:
        """Of the energy, with Laplace terms `gain` times as strong; and those terms, as images."""
        terms = [
            weighted(strength * gain if isinstance(f, Absolute) else strength, f.gradient(x))
            for f, strength in self.others
        ]
        total = self._basis.analyse(sum(terms[1:], terms[0])) if terms else torch.zeros_like(u)
        laplace = [
            t for t, (f, _) in zip(terms, self.others, strict=True) if isinstance(f, Absolute)
        ]
        return total.add_(self.offset).addcmul_(self.spring, u), laplace

    def leapfrog(
        self, x: Tensor, velocity: Tensor, size: float, count: int, gain: float = 1
    ) -> tuple[Tensor, Tensor]:
        """Move x, and `velocity` in place. Returns the new x and, summed over chains, its virial
        (x - centre) . grad energy, in which the gain has no part."""
        home, x = x.device, x.to(self._centre)
        u, kick = self.position(x), -size / self.mass
        velocity.addcmul_(kick, self.gradient(u, x, gain)[0], value=0.5)
        for remaining in range(count - 1, -1, -1):
            x = self.image(u.add_(velocity, alpha=size))
            gradient, laplace = self.gradient(u, x, gain)
            velocity.addcmul_(kick, gradient, value=1 if remaining else 0.5)
        surplus = sum(((x - self._centre) * term).sum() for term in laplace) * (1 - 1 / gain)
        return x.to(home), (self._basis.multiplicity(u * gradient).sum() - surplus).to(home)

    def velocity(self, random: Generator, x: Tensor) -> Tensor:
        return self._basis.white(normal_like(x, random).to(self._centre)) * self.mass.rsqrt()

    def kinetic(self, velocity: Tensor) -> Tensor:
        return self._basis.total(self.mass * self._basis.power(velocity)).cpu() / 2


class Hamiltonian(Sampler):
    """With an accept step, which makes it exact. The step size is tuned to accept three in four."""

    name, warmup, limits = "hmc", 150, (0.0, 1.0)

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        stiffness, self._length = _geometry(model)
        self.tuning *= min(model.size**-0.25, stiffness**-0.5)

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        dynamics = _Dynamics(self.model, state)
        velocity = dynamics.velocity(random, state.x)
        before = self.model.energy(state) + dynamics.kinetic(velocity)
        # A varying step keeps orbits from closing, and now and then gets through a narrow place.
        size = float(tuning * (0.4 + torch.rand((), generator=random)))
        count = min(ceil(self._length / float(tuning)), _MOST_STEPS)
        proposal = replace(state, x=dynamics.leapfrog(state.x, velocity, size, count)[0])
        after = self.model.energy(proposal) + dynamics.kinetic(velocity)
        return metropolis(random, state, proposal, before - after, 0.75)


class Fast(Sampler):
    """Long steps and no accept step: approximate, and many times quicker on large problems.

    Long steps over the Laplace density's kink heat the chain, which would widen every interval.
    Any density has E[(x - c) . grad energy] = n for any fixed c, so warm-up strengthens the Laplace
    force until that holds. The signal is the relative excess: the bias that is left.
    """

    name, exact, warmup = "fast", False, 100
    pace, limits = 0.3, (0.8, 1.3)

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        if isinstance(model.factors[0], Counts) or not model.factors[0].operator.linear:
            raise InputError("the fast sampler needs a linear operator and Gaussian noise; use hmc")
        stiffness, self._length = _geometry(model)
        self._count = ceil(self._length / min(_FAST_STEP, 0.9 * stiffness**-0.5))

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        dynamics, count = _Dynamics(self.model, state), self._count
        velocity = dynamics.velocity(random, state.x)
        if self._length > _PATH_LENGTH:
            # A longer path of fixed length would bring some orbits back to their start.
            count = ceil(count * (0.5 + float(torch.rand((), generator=random))))
        x, virial = dynamics.leapfrog(
            state.x, velocity, self._length / self._count, count, float(tuning)
        )
        return Move(replace(state, x=x), virial / x.numel() - 1)


def _geometry(model: Model) -> tuple[float, float]:
    """The stiffest direction's curvature over its mass, and a path long enough for the softest."""
    least, greatest = model.normal.extremes(model.precisions(model.centre.strengths))
    return greatest, _PATH_LENGTH * min(max(0.4 * least**-0.5, 1), 5)
