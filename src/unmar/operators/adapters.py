"""Matrices, SciPy operators, and PyTorch and NumPy functions as operators."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.operators.base import Operator, Shape, as_tensor

# The most entries in the Jacobian of a NumPy function, and the relative step of its differences.
_LARGEST_JACOBIAN, _DIFFERENCE_STEP = 2**25, 1e-5


def as_operator(
    source: Any, shape: Sequence[int] | None = None, device: torch.device | None = None
) -> Operator:
    """An Operator from itself, a dense or sparse matrix, a SciPy LinearOperator or a function.

    `shape` is the unknown's. A function needs it; a matrix acts on the flattened unknown.
    A function is given tensors on the first of `device`, the CPU and the accelerator on which it
    works and can be differentiated, and failing that NumPy arrays.
    """
    if isinstance(source, Operator):
        return source
    matrices = np.ndarray | Tensor | scipy.sparse.linalg.LinearOperator
    if isinstance(source, matrices) or scipy.sparse.issparse(source):
        return Matrix(source, shape)
    if not callable(source):
        raise InputError(f"a {type(source).__name__} is not an operator, a matrix or a function")
    if shape is None:
        raise InputError("a function needs the shape of the unknown; pass shape=")
    failures: list[Exception] = []
    homes = device, torch.device("cpu"), torch.accelerator.current_accelerator(check_available=True)
    for home in dict.fromkeys(filter(None, homes)):
        try:
            # NumPy warns about a tensor before it refuses one.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                return Function(source, shape, home)
        except Exception as error:  # A function for other arrays can raise almost anything.
            failures.append(error)
    try:
        return ArrayFunction(source, shape)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the function fails on a float64 tensor of shape {tuple(shape)} ({failures[0]}), "
            f"and on such a NumPy array ({error})"
        ) from error


def each_array(
    function: Callable[[np.ndarray], Any], x: Tensor, shape: Shape, new_shape: Shape
) -> Tensor:
    """Apply a function of one float64 NumPy array to a batch. It may overwrite its argument."""
    arrays = x.detach().cpu().double().reshape(-1, *shape).numpy().copy()
    results = [np.array(function(one), dtype=float) for one in arrays]
    if wrong := {result.shape or (1,) for result in results} - {new_shape}:
        raise InputError(
            f"the function must return an array of shape {new_shape}, not {wrong.pop()}"
        )
    return torch.from_numpy(np.stack(results)).reshape(*x.shape[: -len(shape)], *new_shape).to(x)


class Matrix(Operator):
    """y = matrix @ x.ravel()."""

    def __init__(self, matrix: Any, shape: Sequence[int] | None = None) -> None:
        if len(matrix.shape) != 2 or prod(shape or matrix.shape[1:]) != matrix.shape[1]:
            raise InputError(
                f"a matrix of shape {tuple(matrix.shape)} does not suit an unknown of shape {shape}"
            )
        super().__init__(shape or matrix.shape[1:], matrix.shape[:1])
        dense = isinstance(matrix, np.ndarray | Tensor)
        self._matrix = as_tensor(matrix) if dense else scipy.sparse.linalg.aslinearoperator(matrix)
        if dense and not self._matrix.isfinite().all():
            raise InputError("the matrix holds NaN or infinite values")

    def _forward(self, x: Tensor) -> Tensor:
        return _product(self._matrix, x, self.input_shape, self.output_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        try:
            return _product(self._matrix.T, y, self.output_shape, self.input_shape)
        except NotImplementedError, TypeError:
            raise InputError("the LinearOperator has no adjoint; give it an rmatvec") from None


class Function(Operator):
    """A differentiable PyTorch function of one float64 tensor of the given shape, linear or not.

    Its adjoint and its linearisation come from automatic differentiation. It may hold constant
    tensors, so it is only ever called on `device`, wherever its input comes from.
    """

    def __init__(
        self,
        function: Callable[[Tensor], Tensor],
        shape: Sequence[int],
        device: torch.device | str = "cpu",
    ) -> None:
        self._function, self._device = function, device
        with torch.enable_grad():
            value = function(_probes(shape)[0].to(device).requires_grad_())
        if not isinstance(value, Tensor) or not value.requires_grad:
            raise InputError("it does not return a tensor that PyTorch can differentiate")
        super().__init__(shape, value.shape or (1,))
        self.linear = _is_linear(self)

    def linearised(self, x: Tensor) -> Operator:
        return self if self.linear else _Jacobian(self, x)

    def pull_back(self, x: Tensor, cotangent: Callable[[Tensor], Tensor]) -> Tensor:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            y = self._forward(x)
        return torch.autograd.grad(y, x, cotangent(y.detach()))[0]

    def _forward(self, x: Tensor) -> Tensor:
        batch = x.to(self._device).double().reshape(-1, *self.input_shape)
        results = [self._function(one) for one in batch]
        return (
            torch.stack(results)
            .reshape(*x.shape[: -len(self.input_shape)], *self.output_shape)
            .to(x)
        )

    def _adjoint(self, y: Tensor) -> Tensor:
        if not self.linear:
            return super()._adjoint(y)
        zero = y.new_zeros(*y.shape[: -len(self.output_shape)], *self.input_shape)
        return self.pull_back(zero, lambda _: y)


class _Jacobian(Operator):
    """The derivative of a function at a point."""

    def __init__(self, function: Function, x: Tensor) -> None:
        super().__init__(function.input_shape, function.output_shape)
        self._function, self._x = function, x

    def _forward(self, x: Tensor) -> Tensor:
        point = self._x.to(x).expand_as(x).contiguous()
        return torch.autograd.functional.jvp(self._function._forward, point, x)[1]

    def _adjoint(self, y: Tensor) -> Tensor:
        point = self._x.to(y).expand(*y.shape[: -len(self.output_shape)], *self.input_shape)
        return self._function.pull_back(point.contiguous(), lambda _: y)


class ArrayFunction(Operator):
    """A function of one float64 NumPy array of the given shape, linear or not.

    Its derivatives are central differences, which take two calls for each unknown.
    """

    def __init__(self, function: Callable[[np.ndarray], Any], shape: Sequence[int]) -> None:
        self._function = function
        super().__init__(shape, np.shape(function(_probes(shape)[0].numpy())) or (1,))
        if prod(self.input_shape) * prod(self.output_shape) > _LARGEST_JACOBIAN:
            raise InputError(
                f"a NumPy function of {prod(shape)} unknowns is too large to differentiate; write "
                "it in PyTorch or, if it is linear, as a SciPy LinearOperator with an rmatvec"
            )
        self.linear = _is_linear(self)
        self._tangent = self._differences(_probes(shape)[0], 1) if self.linear else None

    def linearised(self, x: Tensor) -> Operator:
        if self.linear:
            return self
        return self._differences(x, _DIFFERENCE_STEP * (float(x.abs().max()) or 1))

    def pull_back(self, x: Tensor, cotangent: Callable[[Tensor], Tensor]) -> Tensor:
        return self.linearised(x).adjoint(cotangent(self._forward(x)))

    def _forward(self, x: Tensor) -> Tensor:
        return each_array(self._function, x, self.input_shape, self.output_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._tangent.adjoint(y) if self._tangent else super()._adjoint(y)

    def _differences(self, x: Tensor, step: float) -> Operator:
        flat, columns = x.double().flatten(-len(self.input_shape)), []
        for index in range(flat.shape[-1]):
            pair = torch.stack([flat, flat])
            pair[0, ..., index] += step
            pair[1, ..., index] -= step
            above, below = self._forward(pair.unflatten(-1, self.input_shape))
            columns.append((above - below).flatten(-len(self.output_shape)) / (2 * step))
        return _Matrices(torch.stack(columns, -1).nan_to_num(0, 0, 0), self)


class _Matrices(Operator):
    """A dense matrix for each item of a batch, between the shapes of another operator."""

    def __init__(self, matrices: Tensor, like: Operator) -> None:
        super().__init__(like.input_shape, like.output_shape)
        self._matrices = matrices

    def _forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(-len(self.input_shape))
        product = torch.einsum("...mn,...n->...m", self._matrices.to(x), rows)
        return product.unflatten(-1, self.output_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        rows = y.flatten(-len(self.output_shape))
        product = torch.einsum("...mn,...m->...n", self._matrices.to(y), rows)
        return product.unflatten(-1, self.input_shape)


def _probes(shape: Sequence[int]) -> Tensor:
    return torch.rand(2, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def _is_linear(function: Operator) -> bool:
    """Mixed signs and a large scale expose functions that are linear only in places."""
    a, b = _probes(function.input_shape)
    first, second = function(a), function(b)
    # A solver may well refuse such values, and is then not linear.
    with suppress(ArithmeticError, ValueError, RuntimeError), np.errstate(all="ignore"):
        return all(
            (function(p * a + q * b) - p * first - q * second).norm()
            <= 1e-9 * (p * first + q * second).norm()
            for p, q in ((0.25, 0.5), (700, -900))
        )
    return False


def _product(matrix: Any, x: Tensor, shape: Shape, new_shape: Shape) -> Tensor:
    rows = x.reshape(-1, prod(shape))
    if isinstance(matrix, Tensor):
        result = (rows.to(matrix.dtype) @ matrix.to(x.device).T).to(x)
    else:
        result = torch.from_numpy(
            np.ascontiguousarray((matrix @ rows.cpu().double().numpy().T).T)
        ).to(x)
    return result.reshape(*x.shape[: -len(shape)], *new_shape)
