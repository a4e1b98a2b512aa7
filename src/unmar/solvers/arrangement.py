"""Matching the user's data to an operator, and giving answers back in the user's form."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from torch import Tensor

from unmar.errors import InputError
from unmar.operators.adapters import Matrix, as_operator
from unmar.operators.base import as_tensor


class Arrangement:
    """An operator with its data as a float64 batch of one, (1, *channels, *output_shape).

    Colour channels may come before the operator's axes or, as in images, after them.
    """

    def __init__(
        self, operator: Any, data: np.ndarray | Tensor, shape: Sequence[int] | None
    ) -> None:
        device = data.device if isinstance(data, Tensor) else None
        self.operator, self._like = as_operator(operator, shape, device), data
        y, expected = as_tensor(data).detach().cpu().double(), self.operator.output_shape
        if not y.isfinite().all():
            raise InputError("the data hold NaN or infinite values")
        self._given_shape = y.shape
        if isinstance(self.operator, Matrix) and y.numel() == prod(expected):
            y = y.flatten()
        self._channels_last = y.shape[-len(expected) :] != expected and y.shape[:-1] == expected
        y = y.movedim(-1, 0) if self._channels_last else y
        if y.shape[-len(expected) :] != expected:
            raise InputError(f"the operator gives {expected}; the data are {tuple(y.shape)}")
        self.y, self.channels = y.contiguous()[None], tuple(y.shape[: -len(expected)])
        self.shape = (*self.channels, *self.operator.input_shape)
        self.axes = min(len(self.operator.input_shape), 2)
        if shape is not None and tuple(shape) != self.operator.input_shape:
            raise InputError(f"the operator takes {self.operator.input_shape}, not {tuple(shape)}")

    def per_datum(self, values: Tensor) -> Tensor:
        """An array shaped like the data as they were given, or like one channel, as `y` is."""
        if values.shape == self._given_shape:
            return (values.movedim(-1, 0) if self._channels_last else values).reshape(self.y.shape)
        if values.shape != self.operator.output_shape:
            raise InputError(
                f"one value for each datum needs shape {tuple(self._given_shape)}, "
                f"not {tuple(values.shape)}"
            )
        return values.expand(self.y.shape)

    def arranged(self, x: Tensor, leading: int = 0) -> Tensor:
        """An unknown, after `leading` axes of its own, with channels where the data had them."""
        return x.movedim(leading, -1) if self._channels_last else x

    def answer(self, x: Tensor) -> Any:
        """A NumPy array for NumPy data; for a tensor, one of its type on its device."""
        if not isinstance(self._like, Tensor):
            return x.numpy()
        return x.to(self._like) if self._like.is_floating_point() else x.to(self._like.device)
