"""Richardson and Lucy's deconvolution, for light that may have been clipped."""

import torch
from torch import Tensor

from unmar.operators import Operator


def richardson_lucy(blur: Operator, y: Tensor, clipped: Tensor, x: Tensor, rounds: int) -> Tensor:
    """Raise the Poisson likelihood of y, from the estimate x, keeping it positive.

    Where `clipped` is true, y is only a lower bound. Each round starts beyond the last, as in
    Nesterov's method.
    """
    coverage = blur.adjoint(torch.ones_like(y[:, :1])).clamp_min(0.05)
    x = last = x.clamp_min(1e-3)
    for index in range(rounds):
        ahead, last = x * (x / last).clamp_(0.5, 2) ** (0.9 * index / (index + 3)), x
        lack = y / blur(ahead).clamp_min_(1e-4) - 1
        lack = torch.where(clipped, lack.relu(), lack)
        x = (ahead * (1 + blur.adjoint(lack) / coverage).clamp_min_(0.1)).clamp_min_(1e-5)
    return x
