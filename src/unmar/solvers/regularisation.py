"""Tikhonov regularisation, the choice of its parameter, and what happens without it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import exp, inf, log, prod
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.operators import Identity, Operator
from unmar.operators.adapters import as_operator
from unmar.solvers.arrangement import Arrangement
from unmar.solvers.bases import dense_matrix
from unmar.solvers.cg import conjugate_gradients
from unmar.solvers.normal import MOST_DENSE, diagonalise

RULES = ("gcv", "lcurve", "discrepancy")
# The search covers these powers of ten, times |A|^2 / |L|^2.
_DECADES = np.arange(3, -12.5, -0.5)


@dataclass(frozen=True)
class Regularised:
    """The solution, its parameter, |A x - y|, |L x|, and how the equations were solved."""

    x: Any
    alpha: float
    residual: float
    roughness: float
    route: str
    converged: bool


def tikhonov(
    operator: Any,
    data: np.ndarray | Tensor,
    alpha: float | str = "gcv",
    regulariser: Any = None,
    noise: float | None = None,
    tau: float = 1.01,
    shape: Sequence[int] | None = None,
    tolerance: float = 1e-9,
) -> Regularised:
    """argmin |A x - y|^2 + alpha |L x|^2, with L the identity unless `regulariser` is given.

    `alpha` is a number or a rule. "gcv" minimises |A x - y|^2 / (m - trace of the influence
    matrix)^2. "lcurve" takes the corner of log |L x| against log |A x - y|. "discrepancy" makes
    |A x - y| = tau noise sqrt(m), so it needs the noise's standard deviation.
    `tolerance` is for conjugate gradients, which run where no transform diagonalises the problem.
    """
    path = _Path(Arrangement(operator, data, shape), regulariser)
    if alpha == "discrepancy":
        if noise is None or not 0 < noise < inf:
            raise InputError("the discrepancy principle needs a positive noise level")
        alpha = path.discrepancy(tau * noise)
    elif alpha == "gcv":
        alpha = path.minimise(path.cross_validation)
    elif alpha == "lcurve":
        # An L-curve that has hardly bent is not yet at its corner.
        alpha = path.minimise(path.bend, below=-0.1)
    elif isinstance(alpha, str) or not 0 < alpha < inf:
        raise InputError(f"alpha must be positive or one of {', '.join(RULES)}, not {alpha!r}")
    return path.solution(alpha, tolerance)


def minimum_norm(
    operator: Any, data: np.ndarray | Tensor, shape: Sequence[int] | None = None
) -> Regularised:
    """The least-squares solution of smallest norm, A^+ y."""
    given = Arrangement(operator, data, shape)
    forward, y = _linear(given.operator), given.y
    if prod(given.shape) <= MOST_DENSE:
        x = (torch.linalg.pinv(dense_matrix(forward, given.shape)) @ y.flatten()).reshape(
            1, *given.shape
        )
        route, converged = "dense", True
    else:
        # From zero, the iterates never leave the range of the adjoint.
        solution = conjugate_gradients(
            lambda x: forward.adjoint(forward(x)), forward.adjoint(y), None, 1e-12, 2000
        )
        x, route, converged = solution.x, "conjugate gradients", solution.converged
    return Regularised(
        given.answer(given.arranged(x[0])),
        0,
        float((forward(x) - y).norm()),
        float(x.norm()),
        route,
        converged,
    )


def condition_number(operator: Any, alpha: float = 0, shape: Sequence[int] | None = None) -> float:
    """sigma_1 / sigma_r over the non-zero singular values or, with Tikhonov, sigma_1 / sqrt(alpha).

    Above 2,100 unknowns it needs an operator that a transform diagonalises, and singular values
    below 1e-7 sigma_1 count as zero.
    """
    forward = _linear(as_operator(operator, shape))
    grid = forward.input_shape
    if prod(grid) <= MOST_DENSE:
        values, zero = torch.linalg.svdvals(dense_matrix(forward, grid)), prod(grid) * 2.3e-16
    else:
        system = diagonalise([forward], grid, [1], min(len(grid), 2))
        if not system.exact[0]:
            raise InputError(
                f"no transform diagonalises this operator, and it has over {MOST_DENSE} unknowns"
            )
        values, zero = system.diagonals[0].sqrt(), 1e-7
    largest = float(values.max())
    if not largest:
        raise InputError("the operator is zero")
    return largest / (alpha**0.5 if alpha > 0 else float(values[values > zero * largest].min()))


class _Path:
    """The Tikhonov solution as a function of log alpha."""

    def __init__(self, given: Arrangement, regulariser: Any) -> None:
        self._given, forward = given, _linear(given.operator)
        grid = forward.input_shape
        penalty = Identity(grid) if regulariser is None else _linear(as_operator(regulariser, grid))
        generator = torch.Generator().manual_seed(0)
        probe = torch.randn(1, *given.shape, dtype=torch.float64, generator=generator)
        # What a mask hides was not measured, so it is no datum.
        self._count = int(forward(probe).count_nonzero())
        self._unit = float((forward(probe).norm() / penalty(probe).norm()) ** 2)
        if not 0 < self._unit < inf:
            raise InputError("the operator or the regulariser is zero")
        self._system = diagonalise(
            [forward, penalty], given.shape, [1, 0.1 * self._unit], given.axes
        )
        # Hutchinson's probe of the influence matrix rides along as a second right-hand side.
        signs = torch.randn(given.y.shape, generator=generator).sign().double()
        self._targets = forward.adjoint(torch.cat([given.y, signs]))
        self._last: Tensor | None = None
        self._stalled = False
        self._norms = cache(self._measure)

    def solution(self, alpha: float, tolerance: float) -> Regularised:
        system, given = self._system, self._given
        start = None if self._last is None else self._last[:1]
        found = system.solve([1, alpha], self._targets[:1], start, tolerance)
        route = f"{system.basis.name} basis" + (
            "" if all(system.exact) else " and conjugate gradients"
        )
        return Regularised(
            given.answer(given.arranged(found.x[0])),
            alpha,
            *self._sizes(found.x),
            route,
            found.converged,
        )

    def cross_validation(self, log_alpha: float) -> float:
        residual, _, influence = self._norms(log_alpha)
        return (residual / max(self._count - influence, 1e-9)) ** 2

    def bend(self, log_alpha: float) -> float:
        """Minus the curvature of the L-curve, in closed form from its slope (Hansen)."""
        (_, before, _), (residual, roughness, _), (_, after, _) = (
            self._norms(log_alpha + h) for h in (-0.1, 0, 0.1)
        )
        if not min(before, after, residual) > 0:
            return 0.0
        slope, ratio = (
            min(log(after / before) / 0.1, -1e-12),
            exp(log_alpha) * (roughness / residual) ** 2,
        )
        return ratio * (1 + slope * (1 + ratio)) / (slope * (1 + ratio**2) ** 1.5)

    def minimise(self, criterion: Callable[[float], float], below: float = inf) -> float:
        """Walk down from large alpha until the criterion has got worse for long, then refine.

        Smaller alpha has only minima and corners that belong to the noise, or to rounding.
        """
        # Where each value takes conjugate gradients, the search is coarser.
        stride, precision = (1, 0.02) if all(self._system.exact) else (2, 0.2)
        grid, values = log(self._unit) + log(10) * _DECADES[::stride], []
        for log_alpha in grid:
            values.append(criterion(log_alpha))
            passed = len(values) - np.argmin(values) > 4 / stride and min(values) < below
            if passed or self._stalled:
                break
        best = grid[np.argmin(values)]
        bounds = best - stride * log(10) / 2, best + stride * log(10) / 2
        return exp(
            scipy.optimize.minimize_scalar(criterion, bounds=bounds, options={"xatol": precision}).x
        )

    def discrepancy(self, noise: float) -> float:
        def excess(log_alpha: float) -> float:
            return self._norms(log_alpha)[0] - noise * self._count**0.5

        grid = log(self._unit) + log(10) * np.arange(8, -14, -2)
        below = next((i for i, log_alpha in enumerate(grid) if excess(log_alpha) < 0), None)
        if below is None:
            raise InputError("no solution fits the data within that noise level; it is too low")
        return exp(
            scipy.optimize.brentq(excess, grid[below], grid[below - 1], xtol=1e-4)
            if below
            else grid[0]
        )

    def _measure(self, log_alpha: float) -> tuple[float, float, float]:
        """|A x - y|, |L x| and the trace of the influence matrix."""
        system, weights = self._system, [1, exp(log_alpha)]
        if all(system.exact):
            return *self._sizes(system.solve(weights, self._targets[:1]).x), system.shares(weights)[
                0
            ]
        solution = system.solve(weights, self._targets, self._last, 1e-5, 200)
        self._last, self._stalled = solution.x, not solution.converged
        return *self._sizes(self._last[:1]), float((self._last[1] * self._targets[1]).sum())

    def _sizes(self, x: Tensor) -> tuple[float, float]:
        forward, penalty = self._system.roots
        return float((forward(x) - self._given.y).norm()), float(penalty(x).norm())


def _linear(operator: Operator) -> Operator:
    if not operator.linear:
        raise InputError("this needs a linear operator; for others, use unmar.bayes.Problem.map")
    return operator
