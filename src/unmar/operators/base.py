"""What every operator shares: shapes, NumPy and tensor input, and chaining."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar.errors import InputError

Shape = tuple[int, ...]
_NATIVE = torch.float32, torch.float64


def as_tensor(values: np.ndarray | Tensor) -> Tensor:
    """A float32 or float64 tensor. Single precision or less gives float32, integers float64."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    if values.is_complex():
        raise InputError("complex values are not supported")
    if values.dtype in _NATIVE:
        return values
    return values.float() if values.is_floating_point() else values.double()


def mix_channels(matrix: Tensor, image: Tensor) -> Tensor:
    return (matrix.to(image) @ image.flatten(-2)).unflatten(-1, image.shape[-2:])


def last_axes(slices: Iterable[slice]) -> Any:
    """An index that applies the slices to an array's last axes."""
    return (..., *slices)


def keeping_type[Array: (np.ndarray, Tensor)](
    function: Callable[[Tensor], Tensor], values: Array
) -> Array:
    """Apply a function of tensors: NumPy in gives NumPy out, and a float type is kept."""
    if isinstance(values, Tensor) and values.dtype in _NATIVE:
        return function(values)
    result = function(as_tensor(values))
    if isinstance(values, Tensor):
        return result.to(values.dtype) if values.is_floating_point() else result
    dtype = np.asarray(values).dtype
    array = result.detach().numpy()
    return array.astype(dtype, copy=False) if dtype.kind == "f" else array


class Operator(ABC):
    """A map from arrays (..., *input_shape) to (..., *output_shape); leading axes are a batch."""

    linear = True

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        self.input_shape: Shape = tuple(map(int, input_shape))
        self.output_shape: Shape = tuple(map(int, output_shape))
        if not self.input_shape or min(*self.input_shape, *self.output_shape) < 1:
            raise InputError(f"a shape needs positive sizes, not {self.input_shape}")

    def __call__[Array: (np.ndarray, Tensor)](self, x: Array) -> Array:
        _check_shape(x, self.input_shape)
        return keeping_type(self._forward, x)

    def adjoint[Array: (np.ndarray, Tensor)](self, y: Array) -> Array:
        """The transpose: <A x, y> = <x, A.adjoint(y)>. Only linear operators have one."""
        _check_shape(y, self.output_shape)
        return keeping_type(self._adjoint, y)

    def guess(self, y: Tensor) -> Tensor:
        """A cheap, plausible input for the output y, from which a solver can start."""
        weight = self._adjoint(y.new_ones(self.output_shape))
        return self._adjoint(y) / weight.clamp_min(1e-3 * float(weight.max()))

    def linearised(self, x: Tensor) -> Operator:
        """The derivative at x, which for a linear operator is itself."""
        return self

    def pull_back(self, x: Tensor, cotangent: Callable[[Tensor], Tensor]) -> Tensor:
        """The gradient of f(A(x)), where `cotangent` is f's gradient and may overwrite A(x)."""
        return self._adjoint(cotangent(self._forward(x)))

    @abstractmethod
    def _forward(self, x: Tensor) -> Tensor: ...

    def _adjoint(self, y: Tensor) -> Tensor:
        raise TypeError(f"{type(self).__name__} is not linear, so it has no adjoint")


class Chain(Operator):
    """Operators applied in the order given: Chain(blur, shrink)(x) = shrink(blur(x))."""

    def __init__(self, *parts: Operator) -> None:
        if not parts:
            raise InputError("a chain needs at least one operator")
        for first, second in pairwise(parts):
            if first.output_shape != second.input_shape:
                raise InputError(
                    f"{type(first).__name__} gives shape {first.output_shape}, "
                    f"but {type(second).__name__} takes {second.input_shape}"
                )
        super().__init__(parts[0].input_shape, parts[-1].output_shape)
        self.parts, self.linear = parts, all(part.linear for part in parts)

    def guess(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.guess(y)
        return y

    def linearised(self, x: Tensor) -> Operator:
        parts = []
        for part in self.parts:
            parts.append(part.linearised(x))
            x = part(x)
        return self if self.linear else Chain(*parts)

    def pull_back(self, x: Tensor, cotangent: Callable[[Tensor], Tensor]) -> Tensor:
        for part in reversed(self.parts[1:]):
            cotangent = partial(part.pull_back, cotangent=cotangent)
        return self.parts[0].pull_back(x, cotangent)

    def _forward(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _adjoint(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.adjoint(y)
        return y


def _check_shape(values: np.ndarray | Tensor, shape: Shape) -> None:
    found = tuple(values.shape if isinstance(values, Tensor) else np.shape(values))
    if found[-len(shape) :] != shape:
        raise InputError(f"expected an array whose shape ends in {shape}, got {found}")
