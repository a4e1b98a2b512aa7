"""A Bayesian inverse problem: an operator, data, a prior and a noise model."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from inspect import signature
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar.bayes import chains as running
from unmar.bayes import samplers
from unmar.bayes.bounds import Bounds, SoftClip, bounded
from unmar.bayes.distributions import Distribution, as_values
from unmar.bayes.factors import Counts, Factor, Gamma, Quadratic
from unmar.bayes.model import Model, State, prepare
from unmar.bayes.observations import Noise, Observations
from unmar.bayes.optimise import maximise, maximise_within
from unmar.bayes.parameters import MOST_FACTORISED, Family, Parameters
from unmar.bayes.posterior import ConvergenceWarning, Posterior
from unmar.errors import InputError
from unmar.operators import Chain, Operator
from unmar.operators.base import Shape
from unmar.operators.differences import Weighting


class Problem:
    """data = operator(x) with noise, and a prior on x.

    Args:
        operator: An `Operator`, a dense or sparse matrix, a SciPy `LinearOperator`, or a PyTorch
            or NumPy function of one x, linear or not. With `parameters`, a function that takes
            them by name and returns one of those.
        data: What was measured. Colour channels, first or last, are separate images that share
            their hyperparameters. Several data sets go in a dictionary, as their operators do.
        prior: A prior, or a dictionary of them if x is a sum of named parts.
        noise: `GaussianNoise` or `PoissonNoise`, or a dictionary with one for each data set.
        shape: The shape of x. A function needs it, and a matrix if x is an image.
        start: A value of x to begin from, for a function that is undefined or flat at zero.
        parameters: A prior for each unknown parameter of the operator: `Uniform`, `Gamma` or a
            frozen SciPy distribution. Their draws are in the posterior's `hyper`.
        bounds: (lower, upper) for x, or for each of its parts: numbers, arrays or None.
    """

    def __init__(
        self,
        operator: Any,
        data: np.ndarray | Tensor | Mapping[str, np.ndarray | Tensor],
        prior: Distribution | Mapping[str, Distribution],
        noise: Noise | Mapping[str, Noise],
        shape: Sequence[int] | None = None,
        start: np.ndarray | Tensor | float | None = None,
        parameters: Mapping[str, Any] | None = None,
        bounds: tuple[Any, Any] | None = None,
    ) -> None:
        self._parameters = Parameters({} if parameters is None else parameters)
        self._stated = operator, data, noise, shape
        seen = self._observe(self._parameters.medians)
        given, grid = seen.given, seen.given.operator.input_shape
        priors = dict(prior) if isinstance(prior, Mapping) else {"": prior}
        if not priors or not all(isinstance(p, Distribution) for p in priors.values()):
            raise InputError("the prior must be one from unmar.bayes, or a dictionary of them")
        if len(grid) > 2:
            raise InputError(f"the unknown must have one or two axes, not shape {grid}")
        self._given, self._parts = given, list(priors) if isinstance(prior, Mapping) else []
        self._shape = (*given.channels, *[len(priors)][: len(self._parts)], *grid)
        self._bounds = None if bounds is None else Bounds.of(bounds, grid)
        each = self._first_guess(seen, list(priors.values()), start) / len(priors)
        if self._bounds:
            each = self._bounds.inside(each, 1e-3 * (float(each.abs().max()) or 1))
        self._priors = [p.factor(each, grid) for p in priors.values()]
        self._start = torch.stack([each] * len(priors), -1 - len(grid)).reshape(1, *self._shape)
        for index, name in enumerate(self._parts):
            factor, pick = self._priors[index], _Blend(torch.eye(len(priors))[index], grid)
            self._priors[index] = replace(
                factor,
                name=factor.name.replace("prior", name),
                operator=Chain(pick, factor.operator),
            )
        self._has_gradients = seen.has_gradients and all(f.has_gradient for f in self._priors)
        factors = [*self._summed(seen), *self._priors]
        names = [f.name for f in factors if isinstance(f.strength, Gamma)]
        names += [*self._parameters.priors, *(self._parts or ["x"])]
        if clashes := {name for name in names if names.count(name) > 1}:
            raise InputError(f"two unknowns are both called {clashes.pop()!r}; rename one")
        _check_proper(factors, self._start)

    def sample(
        self,
        draws: int = 1000,
        warmup: int | None = None,
        seed: int = 0,
        chains: int | None = None,
        sampler: str = "auto",
        memory: float = 2**29,
        device: torch.device | str = "cpu",
        warn: bool = True,
    ) -> Posterior:
        """Draw from the posterior. With `warn`, a `ConvergenceWarning` says if it is unreliable.

        `draws` and `warmup` count over all chains, which run as a batch. `sampler` is "auto",
        "gaussian", "fast", "hmc", "langevin", "gibbs", "ugla", "mh", "cwmh" or "pcn". If the draws
        would take more than `memory` bytes, only every few are kept; the mean and sd still use
        them all. "fast", "hmc" and "langevin" compute their paths on `device`.
        """
        chains = (4 if prod(self._shape) <= 200**2 else 2) if chains is None else chains
        if chains < 1 or draws < 4 * chains or (warmup or 0) < 0 or memory <= 0:
            raise InputError(
                "chains and memory must be positive, with 4 draws a chain and warm-up at least 0"
            )
        with torch.no_grad():
            model = replace(self._model, device=device)
            name = samplers.choose(model, self._has_gradients) if sampler == "auto" else sampler
            family = Family(model, self._likelihoods) if model.quantiles else None
            blocks = samplers.sweep(model, name, family)
            each = blocks[0].warmup if warmup is None else ceil(warmup / chains)
            run = running.run(model, blocks, chains, ceil(draws / chains), each, seed, memory)
        if not run.std.isfinite().all():
            raise InputError(f"the {name} sampler diverged on this problem; use hmc")
        hyper = {model.factors[n].name: run.strengths[n] for n in model.unknown}
        for label, values in self._parameters.values(run.quantiles.numpy()).items():
            hyper[label] = as_values(values)
        posterior = Posterior(
            mean=self._answer(run.mean, 0),
            std=self._answer(run.std, 0),
            draws=self._answer(run.kept, 2),
            hyper={label: self._given.answer(values) for label, values in hyper.items()},
            watched=run.watched.numpy(),
            sampler=blocks[0].name,
            exact=blocks[0].exact,
            bias=run.signal if blocks[0].name == "fast" else None,
            faults=run.faults,
            thinning=run.thinning,
            parts=self._parts,
        )
        if warn and not posterior.converged:
            warnings.warn("; ".join(posterior.problems), ConvergenceWarning, stacklevel=2)
        return posterior

    def map(self) -> Any:
        """The most probable x. Unknown strengths and parameters are first set to where the
        evidence is greatest under a Gaussian approximation, since their joint mode with x is
        usually degenerate."""
        with torch.no_grad():
            model = self._model
            if not model.has_density:
                raise InputError(
                    "a denoiser or a proximal map gives no density to maximise; sample"
                )
            if not self._bounds:
                return self._answer(maximise(model)[0], 0)
            factors = [*self._likelihoods(np.array(model.quantiles)), *self._priors]
            start = State(model.values(model.centre.x), model.centre.strengths[: len(factors)])
            assert isinstance(model.link, SoftClip)
            limits = self._bounds.lower, self._bounds.upper
            return self._answer(maximise_within(factors, start, model.link.width, *limits)[0], 0)

    def sensitivity(self, change: np.ndarray | Tensor) -> Any:
        """About how far the posterior mean would move, were `change` added to the data.

        It is exact, to 1%, for a Gaussian posterior. Others are stood in for by a Gaussian.
        """
        model, y = self._model, self._given.per_datum(as_values(change))
        likelihood, *others = model.factors
        if not isinstance(likelihood, Quadratic) or others[0].is_likelihood or self._bounds:
            raise InputError("sensitivity needs one data set with Gaussian noise, and no bounds")
        root = model.normal.roots[0]
        if isinstance(root, Chain) and isinstance(root.parts[-1], Weighting):
            y = root.parts[-1](y)
        pull = model.weights[0] * root.adjoint(y)
        return self._answer(model.normal.solve(model.weights, pull, None, 1e-2).x[0], 0)

    @cached_property
    def _model(self) -> Model:
        """With unknown parameters, the search and the approximation that it uses take turns."""
        quantiles = self._parameters.medians
        for _ in range(2 * bool(len(quantiles))):
            family = Family(self._prepared(quantiles), self._likelihoods)
            quantiles = np.array(family.at(family.searched()).quantiles)
            if family.reference.is_scale_mixture and not family.reference.unknown:
                break
        model = self._prepared(quantiles)
        model = bounded(model, self._bounds, self._given.axes) if self._bounds else model
        if not len(quantiles):
            return model
        family = Family(model, self._likelihoods)
        return family.at(family.climbed(family.point(model, model.centre.strengths), 0.01))

    def _prepared(self, quantiles: np.ndarray) -> Model:
        factors = [*self._likelihoods(quantiles), *self._priors]
        dense = not len(quantiles) or prod(self._shape) <= MOST_FACTORISED
        model = prepare(factors, self._shape, self._given.axes, self._start, dense)
        return replace(model, quantiles=tuple(quantiles))

    def _observe(self, quantiles: np.ndarray) -> Observations:
        operator, data, noise, shape = self._stated
        if values := {k: float(v) for k, v in self._parameters.values(quantiles).items()}:
            try:
                if isinstance(operator, Operator):
                    raise TypeError("it is an operator already")
                signature(operator).bind(**values)
            except TypeError as error:
                raise InputError(
                    f"with parameters, the first argument must be a function that takes "
                    f"{', '.join(values)} and returns the operator: {error}"
                ) from None
            operator = operator(**values)
        return Observations(operator, data, noise, shape)

    def _likelihoods(self, quantiles: np.ndarray) -> list[Factor]:
        seen = self._observe(quantiles)
        if seen.given.shape != self._given.shape:
            raise InputError(
                f"the parameters change the shape of x, from {self._given.shape} to "
                f"{seen.given.shape}; give the PSF a fixed size"
            )
        return self._summed(seen)

    def _summed(self, seen: Observations) -> list[Factor]:
        """The data's factors, which see the sum of the parts of x."""
        if not self._parts:
            return seen.factors
        total = _Blend(torch.ones(len(self._parts)), self._given.operator.input_shape)
        return [replace(f, operator=Chain(total, f.operator)) for f in seen.factors]

    def _answer(self, x: Tensor, leading: int) -> Any:
        """Named parts come first, and channels where the data had them."""
        if self._parts:
            x, leading = x.movedim(-1 - self._given.axes, leading), leading + 1
        return self._given.answer(self._given.arranged(x, leading))

    def _first_guess(self, seen: Observations, priors: list[Distribution], start: Any) -> Tensor:
        """For the sum of any parts."""
        given, x = seen.given, torch.zeros(1, *seen.given.shape, dtype=torch.float64)
        if start is not None:
            values, grid = as_values(start), given.operator.input_shape
            if values.shape not in ((), grid) or not values.isfinite().all():
                raise InputError(f"start must be a finite number or shaped {grid}")
            return x + values
        for factor in seen.factors:
            if isinstance(factor, Counts) and factor.operator.linear and factor.target is not None:
                return x + (factor.target.mean() + 1) / factor.operator(x + 1).mean().clamp_min(
                    1e-12
                )
        return x + priors[0].first_guess(given.operator, given.y) if len(priors) == 1 else x


class _Blend(Operator):
    """The weighted sum of the parts of x."""

    def __init__(self, weights: Tensor, grid: Shape) -> None:
        super().__init__((len(weights), *grid), grid)
        self._weights = weights.reshape(-1, *[1] * len(grid))

    def _forward(self, x: Tensor) -> Tensor:
        return (x * self._weights.to(x)).sum(-len(self.input_shape))

    def _adjoint(self, y: Tensor) -> Tensor:
        return y.unsqueeze(-len(self.input_shape)) * self._weights.to(y)


def _check_proper(factors: Sequence[Factor], start: Tensor) -> None:
    """A prior on differences leaves the mean level free, so the data must settle it."""
    likelihoods = [factor.operator for factor in factors if factor.is_likelihood]
    if not all(operator(start).isfinite().all() for operator in likelihoods):
        raise InputError("the function is not finite at the starting point; pass another as start=")
    priors = factors[len(likelihoods) :]
    free = [prior for prior in priors if prior.rank < start.numel() // len(priors)]
    if len(free) > 1:
        raise InputError(
            "the posterior is improper: two parts share a free level; give one a zero boundary"
        )
    if free:
        tangents = [operator.linearised(start) for operator in likelihoods]
        level = torch.ones_like(start)
        rough = torch.randn(start.shape, generator=torch.Generator().manual_seed(0)).double()
        if all(tangent(level).norm() <= 1e-7 * tangent(rough).norm() for tangent in tangents):
            raise InputError(
                "the posterior is improper: nothing settles the mean of x; use a zero boundary"
            )
