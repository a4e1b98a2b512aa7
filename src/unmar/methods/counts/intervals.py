"""How far an estimate may be from the truth: by noise, and by detail that it cannot resolve."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from unmar.methods.counts.estimators import Counts, smoothed

_REPLICATES = 4


def standard_deviation(
    counts: Counts, x: Tensor, estimator: Callable[[Counts], Tensor], generator: torch.Generator
) -> Tensor:
    """The root of the expected squared error of x = estimator(counts), pixel by pixel.

    A parametric bootstrap gives the error for a scene like x. The true scene also has detail that
    the blur or the noise hid, which is taken to be in proportion to the finest detail that x shows.
    """
    expected = counts.blur("reflexive")(x).clamp_min(0)
    squares = torch.zeros_like(x)
    for _ in range(_REPLICATES):
        photons = torch.poisson((expected / counts.dispersion).cpu().double(), generator)
        photons = photons.to(x).mul_(counts.dispersion)
        squares += (estimator(replace(counts, values=photons)) - x).square_().div_(_REPLICATES)
    hidden = (x - (smoothed(x, 0.5) if counts.psf is None else expected)).square()
    hidden = 0.6 * hidden + smoothed(hidden, 2.5)
    variance = 1.4 * smoothed(squares, 1.5) + 0.6 * squares + hidden
    if counts.psf is None:
        # Without blur, an estimate is at worst about as wrong as the counts are.
        noise = torch.maximum(x, counts.values) * counts.dispersion
        variance = (variance + 0.05 * x * counts.dispersion).minimum(1.5 * noise + 1)
    else:
        # A source that is too faint to be detected leaves no trace in x.
        variance += 2 * float((counts.psf**2).sum()) * expected * counts.dispersion
    if counts.weights is not None:
        lost = counts.weights == 0
        around = smoothed((counts.values - smoothed(counts.values, 2)).square(), 3)
        variance = torch.where(lost, variance + around + x, variance)
    return variance.clamp_min(0).sqrt()
