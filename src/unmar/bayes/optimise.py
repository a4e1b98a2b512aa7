"""The most probable x."""

import torch
from torch import Tensor

from unmar.bayes.factors import Absolute, Counts, Factor
from unmar.bayes.model import Model
from unmar.bayes.samplers.gaussian import perturbed_fit

# Kinks and walls are rounded over these widths in turn, in units of the factor's own scale.
_ROUNDINGS = 1, 0.1, 0.01, 1e-3, 1e-4


def maximise(model: Model) -> Tensor:
    """The mode (1, *shape) at the centre's strengths, by L-BFGS on whitened coefficients."""
    centre, strengths, basis = model.centre.x, model.centre.strengths, model.normal.basis
    if model.is_gaussian:
        return perturbed_fit(model.normal, model.factors, list(strengths), centre, None).x
    scale = model.normal.diagonal(model.precisions(strengths)).rsqrt()
    z = torch.zeros_like(scale, memory_format=torch.contiguous_format)
    for rounding in _ROUNDINGS:

        def energy(rounding: float = rounding) -> Tensor:
            x, total, gradient = (
                centre + basis.synthesise(scale * z),
                z.new_zeros(()),
                torch.zeros_like(centre),
            )
            for factor, strength in zip(model.factors, strengths[:, 0].tolist(), strict=True):
                value, slope = _rounded(factor, factor.operator(x), strength, rounding)
                total += strength * value.sum()
                gradient += strength * factor.operator.pull_back(x, lambda _, slope=slope: slope)  # type: ignore[misc]
            z.grad = (scale * basis.multiplicity(basis.analyse(gradient))).contiguous()
            return total.nan_to_num(1e300, 1e300)

        options = {
            "history_size": 12,
            "tolerance_change": 1e-11 * model.size,
            "line_search_fn": "strong_wolfe",
        }
        torch.optim.LBFGS([z], max_iter=200, **options).step(energy)  # type: ignore[arg-type]
    return centre + basis.synthesise(scale * z)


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
