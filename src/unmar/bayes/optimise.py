"""The most probable x."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from unmar.bayes.factors import Absolute, Counts, Factor
from unmar.bayes.model import Model, State
from unmar.bayes.samplers.gaussian import perturbed_fit
from unmar.solvers.bases import Basis

# Kinks and walls are rounded over these widths in turn, in units of the factor's own scale.
_ROUNDINGS = 1, 0.1, 0.01, 1e-3, 1e-4


def maximise(model: Model) -> Tensor:
    """The mode (1, *shape) at the centre's strengths."""
    centre, strengths = model.centre.x, model.centre.strengths
    if model.is_gaussian:
        return perturbed_fit(model.normal, model.factors, list(strengths), centre, None).x
    scale = model.normal.diagonal(model.weights).rsqrt()
    return descend(model.factors, model.centre, model.normal.basis, scale, _ROUNDINGS)


def maximise_within(
    factors: Sequence[Factor], start: State, scale: Tensor, lower: Tensor, upper: Tensor
) -> Tensor:
    """The mode between bounds, by L-BFGS-B on x / scale."""

    def flat(x: Tensor) -> np.ndarray:
        return (x / scale).expand_as(start.x).flatten().numpy()

    def energy(z: np.ndarray, rounding: float) -> tuple[float, np.ndarray]:
        x = torch.from_numpy(z).reshape(start.x.shape) * scale
        total, gradient = _energy(factors, State(x, start.strengths), rounding)
        return float(total), (gradient * scale).flatten().numpy()

    z, box = flat(start.x), optimize.Bounds(flat(lower), flat(upper))
    for rounding in _ROUNDINGS:
        options = {"maxiter": 400, "ftol": 1e-13}
        z = optimize.minimize(
            energy, z, (rounding,), "L-BFGS-B", True, bounds=box, options=options
        ).x
    return (torch.from_numpy(z).reshape(start.x.shape) * scale).clamp(lower, upper)


def descend(
    factors: Sequence[Factor], start: State, basis: Basis, scale: Tensor, roundings: Sequence[float]
) -> Tensor:
    """The mode, by L-BFGS on coefficients in the basis, each in units of its `scale`."""
    z = torch.zeros_like(scale, memory_format=torch.contiguous_format)
    for rounding in roundings:

        def energy(rounding: float = rounding) -> Tensor:
            x = start.x + basis.synthesise(scale * z)
            total, gradient = _energy(factors, State(x, start.strengths), rounding)
            z.grad = (scale * basis.multiplicity(basis.analyse(gradient))).contiguous()
            return total

        options = {
            "history_size": 12,
            "tolerance_change": 1e-11 * start.x.numel(),
            "line_search_fn": "strong_wolfe",
        }
        torch.optim.LBFGS([z], max_iter=200, **options).step(energy)  # type: ignore[arg-type]
    return start.x + basis.synthesise(scale * z)


def _energy(factors: Sequence[Factor], state: State, rounding: float) -> tuple[Tensor, Tensor]:
    """The rounded energy of a single x, and its gradient."""
    total, gradient = state.x.new_zeros(()), torch.zeros_like(state.x)
    for factor, strength in zip(factors, state.strengths[:, 0].tolist(), strict=True):
        value, slope = _rounded(factor, factor.operator(state.x), strength, rounding)
        total += strength * value.sum()
        gradient += strength * factor.operator.pull_back(state.x, lambda _, slope=slope: slope)  # type: ignore[misc]
    return total.nan_to_num(1e300, 1e300), gradient.nan_to_num()


def _rounded(
    factor: Factor, values: Tensor, strength: float, rounding: float
) -> tuple[Tensor, Tensor]:
    """A smooth, finite version of the factor's penalty, and its slope."""
    if isinstance(factor, Absolute):
        misfit = factor.misfit(values)
        size = (misfit**2 + (rounding / strength) ** 2).sqrt()
        return size, misfit / size
    if isinstance(factor, Counts):
        inside = values.clamp_min(0.1 * rounding - factor.background)
        beyond, slope = values - inside, factor.slope(inside)
        wall = 10 * beyond / rounding
        return factor.penalty(inside) + beyond * (slope + wall / 2), slope + wall
    return factor.penalty(values), factor.slope(values)
