"""The normal equations H = sum of weight R' R, made diagonal where possible."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from unmar.operators import Convolution, Operator
from unmar.operators.base import Shape
from unmar.solvers.bases import Basis, Cosine, Dense, Fourier, Separable, gram_matrix
from unmar.solvers.cg import Solution, conjugate_gradients

MOST_DENSE = 2100
_LONGEST_SEPARABLE = 768
_PROBES, _LANCZOS_STEPS = 48, 30

Weights = Sequence[float | Tensor]


def per_item(values: float | Tensor, like: Tensor) -> Tensor:
    """A number, or one for each item of a batch or for each value, shaped to multiply the batch."""
    if isinstance(values, Tensor) and values.ndim > 1:
        return values
    return torch.as_tensor(values, dtype=like.dtype, device=like.device).reshape(
        -1, *[1] * (like.ndim - 1)
    )


@dataclass(frozen=True)
class NormalEquations:
    """Linear operators R on unknowns of `shape`, with the diagonal of each R' R in a basis.

    Unknowns come in batches, (batch, *shape). `exact` says which R' R are truly diagonal.
    """

    roots: Sequence[Operator]
    shape: Shape
    basis: Basis
    diagonals: Sequence[Tensor]
    exact: Sequence[bool]

    def __call__(self, x: Tensor, weights: Weights) -> Tensor:
        terms = [
            root.pull_back(x, partial(_scaled, w))
            for w, root in zip(weights, self.roots, strict=True)
        ]
        return sum(terms[1:], terms[0])

    def diagonal(self, weights: Weights) -> Tensor:
        """The diagonal of H in the basis: a preconditioner, and a mass matrix."""
        terms = [per_item(_typical(w), d) * d for w, d in zip(weights, self.diagonals, strict=True)]
        total = sum(terms[1:], terms[0])
        return total.clamp_min(1e-15 * float(total.max()))

    def solve(
        self,
        weights: Weights,
        target: Tensor,
        start: Tensor | None = None,
        tolerance: float = 1e-8,
        iterations: int = 2000,
    ) -> Solution:
        """H^-1 target: one division if H is diagonal, else preconditioned conjugate gradients."""
        diagonal = self.diagonal(weights).to(target)

        def divide(x: Tensor) -> Tensor:
            return self.basis.synthesise(self.basis.analyse(x) / diagonal)

        if all(self.exact) and all(np.ndim(w) <= 1 for w in weights):
            return Solution(divide(target), 0, converged=True)
        return conjugate_gradients(
            lambda x: self(x, weights), target, start, tolerance, iterations, divide, batched=True
        )

    def shares(self, weights: Weights) -> list[float]:
        """For each root, about trace(H^-1 weight R' R): how many unknowns it settles."""
        total = self.diagonal(weights)
        return [
            float(self.basis.total(w * d / total))
            for w, d in zip(weights, self.diagonals, strict=True)
        ]

    def extremes(self, weights: Weights) -> tuple[float, float]:
        """About the least and greatest eigenvalues of H over its diagonal, by Lanczos's method."""
        if all(self.exact):
            return 1.0, 1.0
        scale, basis = self.diagonal(weights).rsqrt(), self.basis
        u = basis.white(_noise(self.shape, torch.Generator().manual_seed(0)))
        previous, middle, beside = torch.zeros_like(u), [], []
        for _ in range(min(_LANCZOS_STEPS, prod(self.shape))):
            size = float(basis.total(basis.power(u)).sqrt())
            if size < 1e-6:
                break
            u = u / size
            image = scale * basis.analyse(self(basis.synthesise(scale * u), weights))
            middle.append(float(basis.multiplicity(u * image).sum()))
            beside.append(size)
            u, previous = image - middle[-1] * u - size * previous, u
        values = np.linalg.eigvalsh(np.diag(middle) + np.diag(beside[1:], -1))
        return max(float(values[0]), 1e-12), float(values[-1])


def diagonalise(
    roots: Sequence[Operator], shape: Shape, weights: Sequence[float], axes: int, dense: bool = True
) -> NormalEquations:
    """Choose the best basis over the last `axes` axes, for weights near those given.

    The first root is the forward model. Whether a basis is exact is measured, not assumed, so
    any operator can be passed.
    """
    grid, first = shape[-axes:], roots[0]
    blur = first if isinstance(first, Convolution) and first.psf.ndim == axes else None
    options = [_measured(roots, shape, Fourier(grid))]
    if not all(options[0].exact):
        other = Separable(grid, blur) if max(grid) <= _LONGEST_SEPARABLE else Cosine(grid)
        options.append(_measured(roots, shape, other))
    if all(options[-1].exact):
        return options[-1]
    if dense and prod(shape) <= MOST_DENSE:
        return _dense(roots, shape, weights)

    def slowness(option: NormalEquations) -> float:
        least, greatest = option.extremes(weights)
        work = 1 + option.basis.cost + (0 if option.exact[0] else 3)
        return work * (greatest / least) ** 0.5

    return min(options, key=slowness)


def _measured(roots: Sequence[Operator], shape: Shape, basis: Basis) -> NormalEquations:
    generator, diagonals, exact = torch.Generator().manual_seed(0), [], []
    for root in roots:
        # If R' R is diagonal, one random vector shows its diagonal and a second confirms it.
        u = basis.white(_noise(shape, generator, 2))
        measured = root(basis.synthesise(u))
        image = basis.analyse(root.adjoint(measured))
        diagonal = (basis.power(image).sum(0, True) / basis.power(u).sum(0, True)).sqrt()
        exact.append(bool((image - diagonal * u).norm() <= 1e-7 * image.norm()))
        if not exact[-1]:
            # Otherwise the diagonal is the variance of R' noise, which is never negative.
            noises = (_noise(measured.shape[1:], generator) for _ in range(_PROBES))
            powers = (basis.power(basis.analyse(root.adjoint(noise))) for noise in noises)
            diagonal = sum(powers, torch.zeros_like(diagonal)) / _PROBES
        diagonals.append(diagonal)
    return NormalEquations(roots, shape, basis, diagonals, exact)


def _dense(roots: Sequence[Operator], shape: Shape, weights: Sequence[float]) -> NormalEquations:
    grams = [gram_matrix(root, shape) for root in roots]
    basis = Dense([weight * gram for weight, gram in zip(weights, grams, strict=True)])
    diagonals = [
        (gram @ basis.vectors * basis.vectors).sum(0).clamp_min(0).reshape(1, *shape)
        for gram in grams
    ]
    return NormalEquations(
        roots, shape, basis, diagonals, [i == 0 or len(roots) == 2 for i in range(len(roots))]
    )


def _scaled(weight: float | Tensor, values: Tensor) -> Tensor:
    return values * per_item(weight, values)


def _typical(weight: float | Tensor) -> float | Tensor:
    """One weight for each item, where there is one for each value."""
    if isinstance(weight, Tensor) and weight.ndim > 1:
        return weight.flatten(1).log().mean(1).exp()
    return weight


def _noise(shape: Sequence[int], generator: torch.Generator, count: int = 1) -> Tensor:
    return torch.randn(count, *shape, generator=generator).double()
