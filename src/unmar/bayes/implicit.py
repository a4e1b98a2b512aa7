"""Priors that are given as code: a log density, a proximal map or a denoiser."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from unmar.bayes.distributions import Distribution, positive
from unmar.bayes.factors import Curved, Factor, Score
from unmar.errors import InputError
from unmar.operators import Identity, Operator
from unmar.operators.adapters import ArrayFunction, as_operator, each_array
from unmar.operators.base import Shape
from unmar.priors import BuiltinPrior, Prior

_PROBES = 4


@dataclass(frozen=True)
class LogDensity(Distribution):
    """Density proportional to exp(function(x)), for a PyTorch or NumPy function of one x."""

    function: Callable[[Any], Any]

    def factor(self, start: Tensor, grid: Shape) -> Factor:
        if not callable(self.function):
            raise InputError("LogDensity needs a function of x")
        density = as_operator(self.function, grid)
        if density.output_shape != (1,):
            raise InputError(f"a log density must be one number, not {density.output_shape}")
        width = _width(density, start)
        return UserDensity("prior", Identity(grid), None, 1.0, start.numel(), density, width)


@dataclass(frozen=True)
class Proximal(Distribution):
    """Density proportional to exp(-g(x)) for a convex g, smoothed to its Moreau-Yosida envelope.

    `function(x, step)` takes one x as a NumPy array, and returns the z that minimises
    g(z) + |z - x|^2 / (2 step). It is called with `smoothing` as the step.
    """

    function: Callable[[Any, float], Any]
    smoothing: float

    def factor(self, start: Tensor, grid: Shape) -> Factor:
        step = positive(self.smoothing, "smoothing")

        def shrink(x: Tensor) -> Tensor:
            return each_array(lambda one: self.function(one, step), x, grid, grid)

        if not callable(self.function) or not shrink(start).isfinite().all():
            raise InputError("Proximal needs a function of x and a step, which gives a finite x")
        return Score("prior", Identity(grid), None, 1 / step, start.numel(), shrink)


@dataclass(frozen=True)
class Denoiser(Distribution):
    """Images on [0, 1] as a denoiser knows them, plus white noise of sd `sigma`.

    By Tweedie's formula, the gradient of the log of that density is (denoise(x) - x) / sigma^2.
    `prior` is any `unmar.priors.Prior`, and by default the built-in one.
    """

    sigma: float = 0.05
    prior: Prior | None = None

    def first_guess(self, operator: Operator, y: Tensor) -> Tensor:
        if not operator.linear:
            return super().first_guess(operator, y) + 0.5
        return operator.guess(y)

    def factor(self, start: Tensor, grid: Shape) -> Factor:
        sigma, prior = positive(self.sigma, "sigma"), self.prior or BuiltinPrior()
        channels = prod(start.shape[: -len(grid)])
        if not isinstance(prior, Prior):
            raise InputError("Denoiser needs an unmar.priors.Prior, such as load_prior gives")
        if len(grid) != 2 or channels not in (1, 3):
            raise InputError(
                f"a denoiser needs a grey or colour image, not {tuple(start.shape[1:])}"
            )
        if not -0.5 < float(start.mean()) < 1.5:
            raise InputError(
                "a denoiser knows images on [0, 1]; scale the data and the noise to that"
            )

        def shrink(x: Tensor) -> Tensor:
            images = x.reshape(-1, channels, *grid).float()
            # A network prefers some patterns, which a chain would pile up. Turning the image in a
            # way that is as good as random, and yet repeatable, averages that out.
            turn = int(1e3 * images.sum().nan_to_num(0, 0, 0)) % 8 if prior.turns_freely else 0
            axes = [axis for bit, axis in ((1, -1), (2, -2)) if turn & bit]
            images = images.flip(axes)
            clean = prior.denoise(images.mT, sigma).mT if turn & 4 else prior.denoise(images, sigma)
            # A mean of images on [0, 1] is on [0, 1], and that keeps the chain from running away.
            return clean.flip(axes).clamp(0, 1).reshape(x.shape).to(x)

        return Score("prior", Identity(grid), None, sigma**-2, start.numel(), shrink)


@dataclass(frozen=True)
class UserDensity(Curved):
    """exp(density(x)). It is tuned for as if it were a Gaussian of sd `width`."""

    density: Operator
    width: float

    @property
    def has_gradient(self) -> bool:
        return not isinstance(self.density, ArrayFunction)

    def penalty(self, values: Tensor) -> Tensor:
        return -self.density(values)

    def slope(self, values: Tensor) -> Tensor:
        return self.density.pull_back(values, lambda value: -torch.ones_like(value))

    def curvature(self, values: Tensor) -> Tensor:
        return values.new_tensor(self.width**-2)


def _width(density: Operator, start: Tensor) -> float:
    """How far every value can be moved from the start, at random, before the log density falls
    by as much as a Gaussian's does over one standard deviation."""
    top = density(start).sum()
    if not top.isfinite():
        raise InputError(
            "the log density is not finite at the starting point; pass another as start="
        )
    signs = torch.randn(_PROBES, *start.shape[1:], generator=torch.Generator().manual_seed(0))
    directions, low, high = torch.cat([signs, -signs]).sign().double(), -40.0, 40.0
    for _ in range(10):
        middle = (low + high) / 2
        fall = top - density(start + 2**middle * directions).sum() / len(directions)
        is_gentle = -inf < fall < start.numel() / 2
        low, high = (middle, high) if is_gentle else (low, middle)
    if low == -40:
        raise InputError("the starting point is on the edge of the prior; pass another as start=")
    return 2**low
