"""First differences, weights and the identity, on which priors and regularisers are built."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.operators.base import Operator
from unmar.operators.extension import PAD_MODES, Extension


class Identity(Operator):
    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__(shape, shape)

    def _forward(self, x: Tensor) -> Tensor:
        return x.clone()

    def _adjoint(self, y: Tensor) -> Tensor:
        return y.clone()


class Differences(Operator):
    """x[i] - x[i + 1] along each axis, each difference counted once, stacked on a new first axis.

    With "periodic" the last sample meets the first, and with "zero" each end meets a zero. The
    other boundaries add no difference at the ends, and those places of the output hold 0.

    >>> Differences((3,), "zero")(torch.tensor([1.0, 3.0, 4.0]))
    tensor([[-2., -1.,  4., -1.]])
    """

    def __init__(self, shape: Sequence[int], boundary: str = "reflexive") -> None:
        if boundary not in PAD_MODES:
            raise InputError(f"unknown boundary {boundary!r}; choose from {', '.join(PAD_MODES)}")
        # One zero on a circle lies beside both ends.
        self._zeros = (
            Extension(shape, [(0, 1)] * len(shape), "zero") if boundary == "zero" else None
        )
        super().__init__(shape, (len(shape), *(self._zeros.output_shape if self._zeros else shape)))
        self._wraps = boundary in ("zero", "periodic")
        self.rank = prod(shape) - (boundary != "zero")

    def _forward(self, x: Tensor) -> Tensor:
        x, axes = self._zeros._forward(x) if self._zeros else x, len(self.input_shape)
        result = x.new_empty(*x.shape[:-axes], *self.output_shape)
        for axis in range(-axes, 0):
            out, last = result.select(-axes - 1, axis), x.shape[axis] - 1
            parts = x.narrow(axis, 0, last), x.narrow(axis, 1, last)
            if x.requires_grad:
                out.narrow(axis, 0, last).copy_(torch.sub(*parts))
            else:
                torch.sub(*parts, out=out.narrow(axis, 0, last))
            out.select(axis, last).copy_(
                x.select(axis, last) - x.select(axis, 0 if self._wraps else last)
            )
        return result

    def _adjoint(self, y: Tensor) -> Tensor:
        axes = len(self.input_shape)
        first, *others = parts = y.unbind(-axes - 1)
        result = sum(others, first) if others else first.clone()
        for axis, part in enumerate(parts, -axes):
            last = part.shape[axis] - 1
            result.narrow(axis, 1, last).sub_(part.narrow(axis, 0, last))
            result.select(axis, 0 if self._wraps else last).sub_(part.select(axis, last))
        return self._zeros.crop(result) if self._zeros else result


class Weighting(Operator):
    """y = weights * x, on arrays of the given shape."""

    def __init__(self, weights: Tensor, shape: Sequence[int]) -> None:
        super().__init__(shape, shape)
        self._weights = weights

    def _forward(self, x: Tensor) -> Tensor:
        return x * self._weights.to(x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._forward(y)
