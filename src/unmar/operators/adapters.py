"""Matrices, SciPy operators and PyTorch functions as operators."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from torch import Tensor

from unmar.errors import InputError
from unmar.operators.base import Operator, Shape, as_tensor


def as_operator(source: Any, shape: Sequence[int] | None = None) -> Operator:
    """An Operator from itself, a dense or sparse matrix, a SciPy LinearOperator or a function.

    `shape` is the unknown's. A function needs it; a matrix acts on the flattened unknown.
    """
    if isinstance(source, Operator):
        return source
    if isinstance(source, np.ndarray | Tensor | LinearOperator) or issparse(source):
        return Matrix(source, shape)
    if not callable(source):
        raise InputError(f"a {type(source).__name__} is not an operator, a matrix or a function")
    if shape is None:
        raise InputError("a function needs the shape of the unknown; pass shape=")
    return Function(source, shape)


class Matrix(Operator):
    """y = matrix @ x.ravel()."""

    def __init__(self, matrix: Any, shape: Sequence[int] | None = None) -> None:
        if len(matrix.shape) != 2 or prod(shape or matrix.shape[1:]) != matrix.shape[1]:
            raise InputError(
                f"a matrix of shape {tuple(matrix.shape)} does not suit an unknown of shape {shape}"
            )
        super().__init__(shape or matrix.shape[1:], matrix.shape[:1])
        dense = isinstance(matrix, np.ndarray | Tensor)
        self._matrix = as_tensor(matrix) if dense else aslinearoperator(matrix)
        if dense and not self._matrix.isfinite().all():
            raise InputError("the matrix holds NaN or infinite values")

    def _forward(self, x: Tensor) -> Tensor:
        return _product(self._matrix, x, self.input_shape, self.output_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        try:
            return _product(self._matrix.T, y, self.output_shape, self.input_shape)
        except (NotImplementedError, TypeError):
            raise InputError("the LinearOperator has no adjoint; give it an rmatvec") from None


class Function(Operator):
    """A differentiable PyTorch function of one float64 tensor of the given shape, linear or not.

    Its adjoint and its linearisation come from automatic differentiation.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], shape: Sequence[int]) -> None:
        self._function = function
        generator = torch.Generator().manual_seed(0)
        a, b = torch.rand(2, *shape, dtype=torch.float64, generator=generator)
        try:
            with torch.enable_grad():
                value = function(a.clone().requires_grad_())
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"the function fails on a float64 tensor of shape {tuple(shape)}: {error}"
            ) from error
        if not isinstance(value, Tensor) or not value.requires_grad:
            raise InputError("the function must return a tensor that PyTorch can differentiate")
        super().__init__(shape, value.shape or (1,))
        # Mixed signs and a large scale expose functions that are linear only in places.
        mixed, expected = function(700 * a - 900 * b), 700 * value - 900 * function(b)
        self.linear = bool((mixed - expected).norm() <= 1e-9 * expected.norm())

    def linearised(self, x: Tensor) -> Operator:
        return self if self.linear else _Jacobian(self, x)

    def pull_back(self, x: Tensor, cotangent: Callable[[Tensor], Tensor]) -> Tensor:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            y = self._forward(x)
        return torch.autograd.grad(y, x, cotangent(y.detach()))[0]

    def _forward(self, x: Tensor) -> Tensor:
        results = [self._function(one) for one in x.double().reshape(-1, *self.input_shape)]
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


def _product(matrix: Any, x: Tensor, shape: Shape, new_shape: Shape) -> Tensor:
    rows = x.reshape(-1, prod(shape))
    if isinstance(matrix, Tensor):
        result = (rows.to(matrix.dtype) @ matrix.to(x.device).T).to(x)
    else:
        result = torch.from_numpy(
            np.ascontiguousarray((matrix @ rows.cpu().double().numpy().T).T)
        ).to(x)
    return result.reshape(*x.shape[: -len(shape)], *new_shape)
