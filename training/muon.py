"""The Muon optimiser, for convolutions and in float32.

PyTorch's own takes only matrices and works in bfloat16, which is slow on many processors.
"""

from collections.abc import Iterable

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is replaced by a nearly orthogonal matrix."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, decay: float = 0.02) -> None:
        super().__init__(
            [{"params": list(parameters)}], {"lr": lr, "decay": decay, "momentum": 0.95}
        )

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - group["momentum"])
                update = orthogonalise(weight.grad.lerp(average, group["momentum"]).flatten(1))
                weight.mul_(1 - group["lr"] * group["decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"])


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1 with five quintic Newton-Schulz steps.

    The steps run on the small Gram matrix, so the long side is multiplied only twice.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    gram = matrix @ matrix.T
    identity = product = torch.eye(len(gram), device=gram.device)
    for _ in range(5):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix
