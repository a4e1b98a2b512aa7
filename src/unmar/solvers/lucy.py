"""Richardson and Lucy's deconvolution, for light that may have been clipped."""

from collections.abc import Iterator
from itertools import count, islice

import torch
from torch import Tensor

from unmar.operators import Operator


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
    `momentum`, each round starts beyond the last, as in Nesterov's method.
    """
    coverage = blur.adjoint(torch.ones_like(y) if weights is None else weights).clamp_min(0.05)
    x = last = x.clamp_min(1e-3)
    for index in count():
        yield x
        ahead = x
        if momentum:
            ahead = (x / last).clamp_(0.5, 2).pow_(momentum * index / (index + 3)).mul_(x)
        last, lack = x, blur(ahead) if background is None else blur(ahead).add_(background)
        lack = torch.div(y, lack.clamp_min_(1e-4), out=lack).sub_(1)
        lack = lack if clipped is None else torch.where(clipped, lack.relu(), lack)
        lack = lack if weights is None else lack.mul_(weights)
        factor = blur.adjoint(lack).div_(coverage).add_(1)
        del lack
        # A step that overshot must not put a pixel out for good.
        x = ahead.mul_(factor.clamp_min_(0.1)) if momentum else factor.mul_(ahead)
        x.clamp_min_(1e-5)
        del factor
