"""Hamiltonian Monte Carlo whose mass matrix is the Gaussian approximation's precision.

The state stays in the basis that makes that matrix diagonal, and so do the forces of Gaussian
factors that are diagonal there. A leapfrog step then costs one pair of transforms.
"""

from dataclasses import replace
from math import ceil

import torch
from torch import Generator, Tensor

from unmar.bayes.factors import Absolute, Quadratic, weighted
from unmar.bayes.model import Model, State
from unmar.bayes.samplers.base import Move, Sampler, metropolis, normal_like, require_scale_mixture
from unmar.solvers.normal import per_item

# In units of the posterior's width. A quarter turn of a Gaussian's orbit forgets its start.
_PATH_LENGTH = 1.6
_FAST_STEP = 0.27
_MOST_STEPS = 300


class Dynamics:
    """Forces and masses for given strengths, on coefficients u with x = centre + V u.

    Velocities have the covariance 1 / mass, plus that of the model's border if it has one.
    """

    def __init__(self, model: Model, state: State) -> None:
        self._basis = model.normal.basis
        self._centre = like = model.centre.x.to(model.device, state.x.dtype)
        self.mass = model.normal.diagonal(model.precisions(state.strengths)).to(like)
        self._border = model.border(like)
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

    def start(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """u, and x on the device."""
        x = x.to(self._centre)
        return self._basis.coordinates(x - self._centre), x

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

    def kick(self, velocity: Tensor, gradient: Tensor, time: float) -> None:
        """Let the force act on the velocity, in place."""
        velocity.addcdiv_(gradient, self.mass, value=-time)
        if self._border:
            velocity.sub_(self._border(gradient), alpha=time)

    def leapfrog(
        self, x: Tensor, velocity: Tensor, size: float, count: int, gain: float = 1
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Move x, and `velocity` in place. Returns the new x; summed over chains, its virial
        (x - centre) . grad energy, in which the gain has no part; and for each chain, the kinetic
        energy that it gained."""
        home, (u, x), first = x.device, self.start(x), velocity.clone()
        impulse = self.gradient(u, x, gain)[0] / 2
        self.kick(velocity, impulse, size)
        for remaining in range(count - 1, -1, -1):
            x = self.image(u.add_(velocity, alpha=size))
            gradient, laplace = self.gradient(u, x, gain)
            self.kick(velocity, gradient, size if remaining else size / 2)
            impulse.add_(gradient, alpha=1 if remaining else 0.5)
        surplus = sum(((x - self._centre) * term).sum() for term in laplace) * (1 - 1 / gain)
        virial = self._basis.multiplicity(u * gradient).sum() - surplus
        # The impulse times the mean velocity, which needs no inverse of the border.
        work = self._basis.multiplicity(impulse.mul_(first.add_(velocity)))
        kinetic = -size / 2 * work.flatten(1).sum(1, dtype=torch.float64)
        return x.to(home), virial.to(home), kinetic.to(home)

    def velocity(self, random: Generator, x: Tensor) -> Tensor:
        def noise() -> Tensor:
            return normal_like(x, random).to(self._centre)

        velocity = self._basis.white(noise()) * self.mass.rsqrt()
        return velocity.add_(self._border.draw(noise(), noise())) if self._border else velocity


class Hamiltonian(Sampler):
    """With an accept step, which makes it exact. The step size is tuned to accept three in four."""

    name, warmup, limits = "hmc", 150, (0.0, 1.0)

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        stiffness, self._length = geometry(model)
        self.tuning *= min(model.size**-0.25, stiffness**-0.5)

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        dynamics = Dynamics(self.model, state)
        velocity = dynamics.velocity(random, state.x)
        # A varying step keeps orbits from closing, and now and then gets through a narrow place.
        size = float(tuning * (0.4 + torch.rand((), generator=random)))
        count = min(ceil(self._length / float(tuning)), _MOST_STEPS)
        x, _, kinetic = dynamics.leapfrog(state.x, velocity, size, count)
        proposal = replace(state, x=x)
        log_ratio = self.model.energy(state) - self.model.energy(proposal) - kinetic
        return metropolis(random, state, proposal, log_ratio, 0.75)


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
        require_scale_mixture(model, self.name)
        stiffness, self._length = geometry(model)
        self._count = ceil(self._length / min(_FAST_STEP, 0.9 * stiffness**-0.5))

    def step(self, random: Generator, state: State, tuning: Tensor) -> Move:
        dynamics, count = Dynamics(self.model, state), self._count
        velocity = dynamics.velocity(random, state.x)
        if self._length > _PATH_LENGTH:
            # A longer path of fixed length would bring some orbits back to their start.
            count = ceil(count * (0.5 + float(torch.rand((), generator=random))))
        x, virial, _ = dynamics.leapfrog(
            state.x, velocity, self._length / self._count, count, float(tuning)
        )
        return Move(replace(state, x=x), virial / x.numel() - 1)


def geometry(model: Model) -> tuple[float, float]:
    """The stiffest direction's curvature over its mass, and a path long enough for the softest."""
    least, greatest = model.normal.extremes(model.precisions(model.centre.strengths))
    return greatest, _PATH_LENGTH * min(max(0.4 * least**-0.5, 1), 5)
