"""A Bayesian inverse problem: an operator, data, a prior and a noise model."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar.bayes import chains as running
from unmar.bayes import samplers
from unmar.bayes.distributions import Distribution, GaussianNoise, PoissonNoise
from unmar.bayes.factors import Counts, Factor, Gamma
from unmar.bayes.model import Model, prepare
from unmar.bayes.optimise import maximise
from unmar.bayes.posterior import ConvergenceWarning, Posterior
from unmar.errors import InputError
from unmar.operators import Chain, Operator
from unmar.operators.base import Shape, as_tensor
from unmar.solvers.arrangement import Arrangement


class Problem:
    """data = operator(x) with noise, and a prior on x.

    Args:
        operator: An `Operator`, a dense or sparse matrix, a SciPy `LinearOperator`, or a
            differentiable PyTorch function of one x, linear or not.
        data: What was measured. Colour channels, first or last, are separate images that share
            their hyperparameters.
        prior: A prior, or a dictionary of them if x is a sum of named parts.
        noise: `GaussianNoise` or `PoissonNoise`.
        shape: The shape of x. A function needs it, and a matrix if x is an image.
        start: A value of x to begin from, for a function that is undefined or flat at zero.
    """

    def __init__(
        self,
        operator: Any,
        data: np.ndarray | Tensor,
        prior: Distribution | Mapping[str, Distribution],
        noise: GaussianNoise | PoissonNoise,
        shape: Sequence[int] | None = None,
        start: np.ndarray | Tensor | float | None = None,
    ) -> None:
        given = self._given = Arrangement(operator, data, shape)
        priors = dict(prior) if isinstance(prior, Mapping) else {"": prior}
        if not priors or not all(isinstance(p, Distribution) for p in priors.values()):
            raise InputError(
                "the prior must be Gaussian, Laplace, GMRF or LMRF, or a dictionary of them"
            )
        if not isinstance(noise, GaussianNoise | PoissonNoise):
            raise InputError("the noise must be GaussianNoise or PoissonNoise")
        grid, count = given.operator.input_shape, len(priors)
        if len(grid) > 2:
            raise InputError(f"the unknown must have one or two axes, not shape {grid}")
        forward, factors = (
            given.operator,
            [p.factor(grid, prod(given.channels)) for p in priors.values()],
        )
        self._parts = list(priors) if isinstance(prior, Mapping) else []
        self._shape = (*given.channels, *[count][: len(self._parts)], *grid)
        if self._parts:
            forward = Chain(_Blend(torch.ones(count), grid), forward)
            factors = [
                replace(
                    f,
                    name=f.name.replace("prior", name),
                    operator=Chain(_Blend(pick, grid), f.operator),
                )
                for name, f, pick in zip(priors, factors, torch.eye(count), strict=True)
            ]
        self._factors = [noise.factor(forward, given.y), *factors]
        self._start = self._first_guess(start)
        _check_proper(self._factors, self._start, len(grid))

    def sample(
        self,
        draws: int = 1000,
        warmup: int | None = None,
        seed: int = 0,
        chains: int | None = None,
        sampler: str = "auto",
        memory: float = 2**29,
        device: torch.device | str = "cpu",
    ) -> Posterior:
        """Draw from the posterior. A `ConvergenceWarning` says if the result cannot be trusted.

        `draws` and `warmup` count over all chains, which run as a batch. `sampler` is "auto",
        "gaussian", "fast", "hmc", "gibbs", "ugla", "mh", "cwmh" or "pcn". If the draws would take
        more than `memory` bytes, only every few are kept; the mean and sd still use them all.
        "fast" and "hmc" compute their paths on `device`.
        """
        chains = (4 if prod(self._shape) <= 200**2 else 2) if chains is None else chains
        if chains < 1 or draws < 4 * chains or (warmup or 0) < 0 or memory <= 0:
            raise InputError(
                "chains and memory must be positive, with 4 draws a chain and warm-up at least 0"
            )
        with torch.no_grad():
            blocks = samplers.sweep(replace(self._model, device=device), sampler)
            each = blocks[0].warmup if warmup is None else ceil(warmup / chains)
            run = running.run(self._model, blocks, chains, ceil(draws / chains), each, seed, memory)
        if not run.std.isfinite().all():
            raise InputError(f"the {blocks[0].name} sampler diverged on this problem; use hmc")
        hyper = zip(self._factors, run.strengths, strict=True)
        posterior = Posterior(
            mean=self._answer(run.mean, 0),
            std=self._answer(run.std, 0),
            draws=self._answer(run.kept, 2),
            hyper={
                f.name: self._given.answer(values)
                for f, values in hyper
                if isinstance(f.strength, Gamma)
            },
            watched=run.watched.numpy(),
            sampler=blocks[0].name,
            exact=blocks[0].exact,
            bias=run.signal if blocks[0].name == "fast" else None,
            faults=run.faults,
            thinning=run.thinning,
            parts=self._parts,
        )
        if not posterior.converged:
            warnings.warn("; ".join(posterior.problems), ConvergenceWarning, stacklevel=2)
        return posterior

    def map(self) -> Any:
        """The most probable x. Unknown strengths are first set to where the evidence is greatest
        under a Gaussian approximation, since their joint mode with x is usually degenerate."""
        with torch.no_grad():
            return self._answer(maximise(self._model)[0], 0)

    @cached_property
    def _model(self) -> Model:
        return prepare(self._factors, self._shape, self._given.axes, self._start)

    def _answer(self, x: Tensor, leading: int) -> Any:
        """Named parts come first, and channels where the data had them."""
        if self._parts:
            x, leading = x.movedim(-1 - self._given.axes, leading), leading + 1
        return self._given.answer(self._given.arranged(x, leading))

    def _first_guess(self, start: np.ndarray | Tensor | float | None) -> Tensor:
        likelihood, x = self._factors[0], torch.zeros(1, *self._shape, dtype=torch.float64)
        if start is not None:
            values = (
                as_tensor(start if isinstance(start, Tensor) else np.array(start)).detach().cpu()
            )
            if (
                values.shape not in ((), self._given.operator.input_shape)
                or not values.isfinite().all()
            ):
                raise InputError(
                    f"start must be a finite number or shaped {self._given.operator.input_shape}"
                )
            return x + values / max(len(self._parts), 1)
        if isinstance(likelihood, Counts) and likelihood.operator.linear:
            return x + (self._given.y.mean() + 1) / likelihood.operator(x + 1).mean().clamp_min(
                1e-12
            )
        if len(self._factors) == 2 and self._factors[1].target is not None:
            return x + self._factors[1].target
        return x


class _Blend(Operator):
    """The weighted sum of the parts of x."""

    def __init__(self, weights: Tensor, grid: Shape) -> None:
        super().__init__((len(weights), *grid), grid)
        self._weights = weights.reshape(-1, *[1] * len(grid))

    def _forward(self, x: Tensor) -> Tensor:
        return (x * self._weights.to(x)).sum(-len(self.input_shape))

    def _adjoint(self, y: Tensor) -> Tensor:
        return y.unsqueeze(-len(self.input_shape)) * self._weights.to(y)


def _check_proper(factors: Sequence[Factor], start: Tensor, axes: int) -> None:
    """A prior on differences leaves the mean level free, so the data must settle it."""
    likelihood, *priors = factors
    if not likelihood.operator(start).isfinite().all():
        raise InputError("the function is not finite at the starting point; pass another as start=")
    size = start.numel() // len(priors)
    free = [index for index, prior in enumerate(priors) if prior.rank < size]
    if len(free) > 1:
        raise InputError(
            "the posterior is improper: two parts share a free level; give one a zero boundary"
        )
    if free:
        tangent = likelihood.operator.linearised(start)
        level = torch.ones_like(start)
        rough = torch.randn(start.shape, generator=torch.Generator().manual_seed(0)).double()
        if tangent(level).norm() <= 1e-7 * tangent(rough).norm():
            raise InputError(
                "the posterior is improper: nothing settles the mean of x; use a zero boundary"
            )
