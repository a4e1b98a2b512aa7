"""Richardson and Lucy's deconvolution, for light that may have been clipped."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from typing import Any

import torch
from torch import Tensor

from unmar.operators import Operator
from unmar.operators.convolution import pulled_back
from unmar.progress import checkpoint


def richardson_lucy(blur: Operator, y: Tensor, clipped: Tensor, x: Tensor, rounds: int) -> Tensor:
    """The estimate after so many of `iterations`, for (batch, channels, height, width)."""
    estimates = iterations(blur, y, x, torch.ones_like(y[:, :1]), clipped=clipped)
    return next(islice(estimates, rounds, None))


def iterations(
    blur: Operator,
    y: Tensor,
    x: Tensor,
    weights: Tensor | None = None,
    background: Tensor | None = None,
    clipped: Tensor | None = None,
    momentum: float = 0.9,
) -> Iterator[Tensor]:
    """x, and then positive estimates that raise the Poisson likelihood of y = blur(x) + background.

    Each pixel counts by its weight. Where `clipped` is true, y is only a lower bound. With
    `momentum`, each round starts beyond the last, as in Nesterov's method. Each estimate
    overwrites the one before, though not the x that was given.
    """
    factors = Correction(blur, y, weights, background, clipped)
    x = x.clamp_min(1e-3).contiguous()
    ahead = x.clone() if momentum else x
    for index in count(1):
        yield x
        for at, factor in factors(ahead):
            if not momentum:
                x[at].mul_(factor).clamp_min_(1e-5)
                continue
            # A step that overshot must not put a pixel out for good.
            found = factor.clamp_min_(0.1).mul_(ahead[at]).clamp_min_(1e-5)
            _extrapolate(x[at], found, momentum * index / (index + 3), out=ahead[at])
            x[at] = found


def _extrapolate(last: Tensor, now: Tensor, power: float, out: Tensor) -> None:
    """now * (now / last) ** power, for ratios of at most 2 either way. `last` is overwritten.

    Padé's approximant is within 1.1% of the power, and takes a third of the time.
    """
    torch.lerp(last, now, (1 + power) / 2, out=out).div_(last.lerp_(now, (1 - power) / 2))
    out.clamp_(2**-power, 2**power).mul_(now)


@dataclass(frozen=True)
class Correction:
    """The factor by which one iteration multiplies an estimate, in parts with their indices."""

    blur: Operator
    y: Tensor
    weights: Tensor | None = None
    background: Tensor | None = None
    clipped: Tensor | None = None

    def __call__(self, x: Tensor) -> Iterator[tuple[Any, Tensor]]:
        checkpoint()
        coverage, one = self._coverage, x.new_ones(())
        for at, part in pulled_back(self.blur, x, self._to_shortfall):
            yield at, torch.addcdiv(one, part, coverage[at], out=part)

    @cached_property
    def _coverage(self) -> Tensor:
        weights = torch.ones_like(self.y) if self.weights is None else self.weights
        return self.blur.adjoint(weights).clamp_min(0.05)

    def _to_shortfall(self, light: Tensor, at: Any) -> None:
        """Turn the predicted light into y / light - 1, times the weights."""
        if self.background is not None:
            light += self.background
        torch.addcdiv(light.new_tensor(-1), self.y[at], light.clamp_min_(1e-4), out=light)
        if self.clipped is not None:
            light.masked_fill_(self.clipped[at] & (light < 0), 0)
        if self.weights is not None:
            light *= self.weights[at]
