"""Conjugate gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from unmar.progress import checkpoint

Linear = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Solution:
    x: Tensor
    iterations: int
    converged: bool


def conjugate_gradients(
    matrix: Linear,
    target: Tensor,
    start: Tensor | None = None,
    tolerance: float = 1e-6,
    iterations: int = 200,
    preconditioner: Linear | None = None,
    batched: bool = False,
) -> Solution:
    """Solve matrix(x) = target for a symmetric, positive semi-definite linear function.

    It stops once |target - matrix(x)| <= tolerance |target|, in the preconditioner's norm, or
    after `iterations`. If `batched`, the first axis holds separate systems.
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        if batched:
            return (a * b).reshape(len(a), -1).sum(1).reshape(-1, *[1] * (a.ndim - 1))
        return torch.dot(a.reshape(-1), b.reshape(-1))

    precondition = preconditioner or (lambda residual: residual)
    x = torch.zeros_like(target) if start is None else start.clone()
    residual = target.clone() if start is None else target - matrix(start)
    direction = precondition(residual).clone()
    size = dot(residual, direction)
    goal = tolerance**2 * (size if start is None else dot(target, precondition(target)))
    for iteration in range(iterations):
        if (size <= goal).all():
            return Solution(x, iteration, converged=True)
        checkpoint()
        image = matrix(direction)
        curvature = dot(direction, image)
        moving = (size > goal) & (curvature > 0)
        if not moving.any():
            return Solution(x, iteration, converged=False)
        length = torch.where(moving, size / curvature, 0)
        x.addcmul_(direction, length)
        residual.addcmul_(image, -length)
        descent = precondition(residual)
        previous, size = size, dot(residual, descent)
        direction.mul_(torch.where(moving, size / previous, 0)).add_(descent)
    return Solution(x, iterations, converged=bool((size <= goal).all()))
