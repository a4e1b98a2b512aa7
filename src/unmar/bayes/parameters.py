"""Unknown parameters of the operator: their priors, and the model for each value of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isfinite, log
from typing import Any

import numpy as np
import torch
from scipy import optimize
from scipy.stats import qmc
from torch import Tensor

from unmar.bayes.factors import Factor, Gamma
from unmar.bayes.model import Model, State, linked
from unmar.errors import InputError
from unmar.operators import Convolution
from unmar.progress import track
from unmar.solvers.normal import NormalEquations, factorised

# Up to this many unknowns, a Cholesky factor for each proposal is affordable.
MOST_FACTORISED = 300
# The widest useful proposal: for a quantile, and for the log of a strength.
_WIDEST = 0.3, 1.0


@dataclass(frozen=True)
class Uniform:
    """A prior under which an operator's parameter is equally likely anywhere from low to high."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not -inf < self.low < self.high < inf:
            raise InputError(f"Uniform needs finite ends, the lower one first; got {self}")

    def ppf(self, quantile: Any) -> Any:
        return self.low + (self.high - self.low) * quantile


class Parameters:
    """Named parameters, each handled as the quantile of its prior, which is uniform on (0, 1)."""

    def __init__(self, priors: Mapping[str, Any]) -> None:
        if not isinstance(priors, Mapping) or not all(
            isinstance(name, str) and hasattr(prior, "ppf") for name, prior in priors.items()
        ):
            raise InputError(
                "parameters must map each name to Uniform, Gamma or a frozen SciPy distribution"
            )
        self.priors = dict(priors)
        self.medians = np.full(len(priors), 0.5)

    def values(self, quantiles: np.ndarray) -> dict[str, Any]:
        """From an array with a first axis of parameters."""
        pairs = zip(self.priors.items(), quantiles, strict=True)
        return {name: prior.ppf(quantile) for (name, prior), quantile in pairs}


@dataclass(frozen=True)
class Family:
    """The model as a function of a point: the quantiles, then the logs of unknown strengths.

    `likelihoods` gives the factors of the data for some quantiles. The basis, and the x about
    which factors are approximated, stay those of `reference`.
    """

    reference: Model
    likelihoods: Callable[[np.ndarray], Sequence[Factor]]

    @property
    def count(self) -> int:
        return len(self.reference.quantiles)

    def point(self, model: Model, strengths: Tensor) -> np.ndarray:
        return np.r_[model.quantiles, strengths[model.unknown, 0].log().numpy()]

    def at(self, point: np.ndarray) -> Model:
        """Quantiles wrap round, which suits an angle and does no harm to anything else."""
        model, quantiles = self.reference, (point[: self.count] % 1).clip(1e-12, 1 - 1e-12)
        strengths = model.centre.strengths.clone()
        strengths[model.unknown, 0] = torch.from_numpy(point[self.count :]).exp()
        factors = [linked(factor, model.link) for factor in self.likelihoods(quantiles)]
        stand_ins = [factor.stand_in(model.centre.x) for factor in factors]
        model = replace(
            model,
            factors=[*factors, *model.factors[len(factors) :]],
            stand_ins=[*stand_ins, *model.stand_ins[len(factors) :]],
            centre=State(model.centre.x, strengths),
            quantiles=tuple(quantiles),
        )
        roots, normal = [factor.operator for factor in model.stand_ins], model.normal
        if self._is_factorised:
            return replace(model, normal=factorised(roots, normal.shape, model.weights))
        return replace(model, normal=normal.with_roots(roots[: len(factors)]))

    def completed(self, state: State, noise: Tensor) -> Family:
        """For a chain whose blur has an unknown boundary: the family of circular blur of the whole
        canvas, with data beyond the frame drawn given x, from white `noise` shaped like it."""
        model, target = state.models[0], state.models[0].factors[0].target
        blur = model.normal.blur
        assert blur is not None
        assert target is not None

        def circular(blur: Any) -> Convolution:
            return Convolution(blur.psf, blur.input_shape, "periodic")

        data = circular(blur)(state.x.double()) + noise * state.strengths[0].rsqrt()
        blur.frame(data).copy_(target)

        def likelihoods(quantiles: np.ndarray) -> list[Factor]:
            (seen,) = self.likelihoods(quantiles)
            return [replace(seen, operator=circular(seen.operator), target=data, rank=data.numel())]

        return Family(replace(self.reference, normal=self._circular), likelihoods)

    def log_evidence(self, point: np.ndarray) -> float:
        """Of the Gaussian approximation, with x integrated out, times the point's prior."""
        model = self.at(point)
        total = -model.normal.log_determinant(model.weights) / 2
        for factor, weight, strength in zip(
            model.stand_ins, model.weights, model.centre.strengths[:, 0].tolist(), strict=True
        ):
            total += factor.rank / 2 * log(weight) - weight * float(factor.statistic(model.mean))
            if isinstance(hyper := factor.strength, Gamma):
                total += hyper.shape * log(strength) - hyper.rate * strength
        return total if isfinite(total) else -1e300

    def searched(self) -> np.ndarray:
        """The likeliest point. The evidence may have many peaks, so all of the prior is tried."""
        first = self.point(self.reference, self.reference.centre.strengths)
        trials = qmc.Sobol(self.count, seed=0).random_base2(min(3 + 2 * self.count, 9))
        points = [np.r_[trial, first[self.count :]] for trial in trials]
        scores = [self.log_evidence(point) for point in track(points, "searching parameters")]
        spacing = len(points) ** (-1 / self.count) / 2
        peaks = [self.climbed(points[n], spacing) for n in np.argsort(scores)[-self.count - 1 :]]
        return max(peaks, key=self.log_evidence)

    def climbed(self, point: np.ndarray, step: float) -> np.ndarray:
        """The peak of the evidence near a point, by Nelder and Mead's method."""
        steps = np.diag(np.where(np.arange(len(point)) < self.count, step, 0.3))
        options = {"initial_simplex": [point, *(point + steps)], "xatol": step, "fatol": 0.1}
        reach = [(None, None)] * self.count + [(x - 15, x + 15) for x in point[self.count :]]
        return optimize.minimize(
            lambda p: -self.log_evidence(p), point, (), "Nelder-Mead", bounds=reach, options=options
        ).x

    def spread(self, peak: np.ndarray) -> np.ndarray:
        """A square root of the covariance about a peak, from how the evidence falls away."""
        top, size = self.log_evidence(peak), len(peak)

        def fall(step: np.ndarray) -> float:
            return 2 * top - self.log_evidence(peak + step) - self.log_evidence(peak - step)

        steps = np.diag(np.where(np.arange(size) < self.count, *_WIDEST))
        for step in steps:
            while (fallen := fall(step)) > 4 and step.max() > 1e-9:
                step /= min(fallen**0.5, 30)
        widest = np.diag(steps) / np.where(np.arange(size) < self.count, *_WIDEST)
        curvature = np.diag([fall(step) for step in steps])
        for i, j in zip(*np.triu_indices(size, 1), strict=True):
            curvature[j, i] = (fall(steps[i] + steps[j]) - fall(steps[i] - steps[j])) / 4
        values, vectors = np.linalg.eigh(curvature + np.diag(widest**2))
        return steps @ vectors / values.clip(0.02) ** 0.5

    @cached_property
    def _circular(self) -> NormalEquations:
        normal = replace(self.reference.normal, blur=None)
        measured = normal.with_roots(normal.roots)
        return measured if measured.exact[1] else normal

    @cached_property
    def _is_factorised(self) -> bool:
        normal = self.reference.normal
        is_diagonal = all(normal.exact) and normal.basis.name != "dense"
        return self.reference.size <= MOST_FACTORISED and not is_diagonal
