"""Conjugate gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Solution:
    x: Tensor
    iterations: int
    converged: bool


def conjugate_gradients(
    matrix: Callable[[Tensor], Tensor],
    target: Tensor,
    start: Tensor | None = None,
    tolerance: float = 1e-6,
    iterations: int = 200,
) -> Solution:
    """Solve matrix(x) = target for a symmetric, positive semi-definite linear function.

    It stops once |target - matrix(x)| <= tolerance |target|, or after `iterations`.
    """
    x = torch.zeros_like(target) if start is None else start.clone()
    residual = target.clone() if start is None else target - matrix(start)
    direction, size = residual.clone(), _dot(residual, residual)
    goal = tolerance**2 * _dot(target, target)
    for iteration in range(iterations):
        if size <= goal:
            return Solution(x, iteration, converged=True)
        image = matrix(direction)
        curvature = _dot(direction, image)
        if not curvature > 0:
            return Solution(x, iteration, converged=False)
        x.add_(direction, alpha=size / curvature)
        residual.sub_(image, alpha=size / curvature)
        previous, size = size, _dot(residual, residual)
        direction.mul_(size / previous).add_(residual)
    return Solution(x, iterations, converged=size <= goal)


def _dot(a: Tensor, b: Tensor) -> float:
    return float(torch.dot(a.reshape(-1), b.reshape(-1)))
