"""Missing pixels."""

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from unmar.errors import InputError
from unmar.operators.base import Operator, as_tensor


class Mask(Operator):
    """y = x where `known` is true, and 0 elsewhere. It is its own adjoint.

    >>> Mask(np.array([True, False]))(np.array([3.0, 4.0]))
    array([3., 0.])
    """

    def __init__(self, known: np.ndarray | Tensor) -> None:
        values = as_tensor(known)
        if not values.isfinite().all():
            raise InputError("the mask holds NaN or infinite values")
        self.known = values != 0
        super().__init__(self.known.shape, self.known.shape)

    def guess(self, y: Tensor) -> Tensor:
        """y with its gaps filled smoothly from the nearest known pixels."""
        plane = (1, *self.input_shape)[-2:]
        weight = self.known.to(y).reshape(1, 1, *plane)
        return _fill(self._forward(y).reshape(1, -1, *plane), weight).reshape(y.shape)

    def _forward(self, x: Tensor) -> Tensor:
        return x.where(self.known.to(x.device), 0)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._forward(y)


def _fill(weighted: Tensor, weight: Tensor) -> Tensor:
    """Complete weighted = weight * image from ever coarser averages."""
    if weight.min() == 1 or weight.numel() == 1:
        return weighted / weight.clamp_min(1e-12)
    sums, totals = (
        F.avg_pool2d(F.pad(plane, (1, 1, 1, 1)), 3, 2, 0, ceil_mode=True, divisor_override=1)
        if max(plane.shape[-2:]) > 3
        else plane.sum((-2, -1), keepdim=True)
        for plane in (weighted, weight)
    )
    coarse = _fill(sums / totals.clamp_min(1), totals.clamp_max(1))
    # Coarse sample i lies on pixel 2 i whatever the size, so tiles are filled as the whole is.
    size = [2 * n - 1 for n in coarse.shape[-2:]]
    background = F.interpolate(coarse, size, mode="bilinear", align_corners=True)
    return weighted + (1 - weight) * background[..., : weight.shape[-2], : weight.shape[-1]]
