"""The Muon optimiser, for convolutions and in float32.

PyTorch's own takes only matrices and works in bfloat16, which is slow on many processors.
"""

from collections.abc import Iterable

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is replaced by a nearly orthogonal matrix."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, decay: float = 0.02) -> None:
        alike: dict[torch.Size, list[Tensor]] = {}
        for weight in parameters:
            alike.setdefault(weight.shape, []).append(weight)
        self._alike = list(alike.values())
        group = {"params": [weight for weights in self._alike for weight in weights]}
        super().__init__([group], {"lr": lr, "decay": decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Weights of one shape are updated together, which saves a GPU many small calls."""
        (group,) = self.param_groups
        for weights in self._alike:
            slopes = torch.stack([w.grad for w in weights if w.grad is not None])
            average = self.state[weights[0]].setdefault("average", torch.zeros_like(slopes))
            average.lerp_(slopes, 1 - group["momentum"])
            updates = orthogonalise(slopes.lerp(average, group["momentum"]).flatten(2))
            for weight, update in zip(weights, updates.reshape(slopes.shape), strict=True):
                weight.mul_(1 - group["lr"] * group["decay"]).sub_(update, alpha=group["lr"])


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1 with five quintic Newton-Schulz steps.

    The steps run on the small Gram matrix, so the long side is multiplied only twice.
    """
    if matrix.shape[-2] > matrix.shape[-1]:
        return orthogonalise(matrix.mT).mT
    matrix = matrix / (matrix.norm(dim=(-2, -1), keepdim=True) + 1e-12)
    gram = matrix @ matrix.mT
    identity = torch.eye(gram.shape[-1], device=gram.device)
    product, constant = identity, 3.4445 * identity
    for _ in range(5):
        factor = constant.add(gram, alpha=-4.775).add_(gram @ gram, alpha=2.0315)
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix
