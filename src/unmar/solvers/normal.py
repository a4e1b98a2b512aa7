"""The normal equations H = sum of weight R' R, made diagonal where possible."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from unmar.operators import Chain, Convolution, Differences, Identity, Mask, Operator
from unmar.operators.base import Shape
from unmar.operators.fourier import transfer_function
from unmar.solvers.bases import (
    Basis,
    Cosine,
    Dense,
    Fourier,
    Separable,
    Triangular,
    dense_matrix,
    gram_matrix,
)
from unmar.solvers.border import Border
from unmar.solvers.cg import Linear, Solution, conjugate_gradients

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
    If the first root is a `blur` with an unknown boundary, its diagonal is that of circular blur,
    and `border` makes up the difference.
    """

    roots: Sequence[Operator]
    shape: Shape
    basis: Basis
    diagonals: Sequence[Tensor]
    exact: Sequence[bool]
    blur: Convolution | None = None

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

    def border(self, weights: Weights, like: Tensor) -> Border | None:
        """What to add to the inverse of the diagonal, for the batch's mean weights."""
        if self.blur is None:
            return None
        first, *others = (float(torch.as_tensor(_typical(w)).double().mean()) for w in weights)
        prior = self.diagonal([0.0, *others])[0, ..., 0]
        prior = prior.reshape(-1, *prior.shape[-2:])[0]
        grid, seen = self.blur.input_shape, self.blur.output_shape
        # Where differences stop at the edges, a corner has two neighbours.
        is_cut = float(_response(self.roots[1], (0, 0))[0, 0]) == 2
        transfer = first**0.5 * _transfer(self.blur)
        return Border(transfer, prior, is_cut * others[0], grid, seen, like)

    def solve(
        self,
        weights: Weights,
        target: Tensor,
        start: Tensor | None = None,
        tolerance: float = 1e-8,
        iterations: int = 2000,
    ) -> Solution:
        """H^-1 target: one division if H is diagonal, else preconditioned conjugate gradients."""
        inverse = self._inverse(weights, target)

        def divide(x: Tensor) -> Tensor:
            return self.basis.synthesise(inverse(self.basis.analyse(x)))

        if all(self.exact) and all(np.ndim(w) <= 1 for w in weights):
            return Solution(divide(target), 0, converged=True)
        return conjugate_gradients(
            lambda x: self(x, weights), target, start, tolerance, iterations, divide, batched=True
        )

    def shares(self, weights: Weights) -> list[float]:
        """For each root, about trace(H^-1 weight R' R): how many unknowns it settles."""
        total = self.diagonal(weights)
        first, *others = (
            float(self.basis.total(w * d / total))
            for w, d in zip(weights, self.diagonals, strict=True)
        )
        unseen = first * (1 - self._seen)
        return [first - unseen, *(share + unseen / len(others) for share in others)]

    def log_determinant(self, weights: Weights) -> float:
        """log det H, exactly if H is diagonal."""
        logs = self.diagonal(weights).log()
        if self.blur is not None:
            logs = self.diagonal([0.0, *weights[1:]]).log().lerp(logs, self._seen)
        return float(self.basis.total(logs)) - 2 * self.basis.log_volume

    def extremes(self, weights: Weights) -> tuple[float, float]:
        """About the least and greatest eigenvalues of H, preconditioned, by Lanczos's method."""
        if all(self.exact):
            return 1.0, 1.0
        basis = self.basis
        u = basis.white(_noise(self.shape, torch.Generator().manual_seed(0)))
        inverse, u = self._inverse(weights, u), u * self.diagonal(weights).sqrt()
        previous, middle, beside = torch.zeros_like(u), [], []
        for _ in range(min(_LANCZOS_STEPS, prod(self.shape))):
            # A real FFT stores numbers that no x has. Left to grow, they look like a null space.
            u = basis.coordinates(basis.synthesise(u))
            direction = inverse(u)
            size = float(basis.multiplicity(u * direction).sum().relu().sqrt())
            if size < 1e-6:
                break
            u, direction = u / size, direction / size
            image = basis.analyse(self(basis.synthesise(direction), weights))
            middle.append(float(basis.multiplicity(direction * image).sum()))
            beside.append(size)
            u, previous = image - middle[-1] * u - size * previous, u
        values = np.linalg.eigvalsh(np.diag(middle) + np.diag(beside[1:], -1))
        return max(float(values[0]), 1e-12), float(values[-1])

    def with_roots(self, roots: Sequence[Operator]) -> NormalEquations:
        """With these in place of the first few roots, in the same basis."""
        kept = slice(len(roots), None)
        if self.blur is not None and (blur := _unknown_border(roots[0])):
            return _bordered([*roots, *self.roots[kept]], self.shape, blur)
        new = _measured(roots, self.shape, self.basis)
        return replace(
            new,
            roots=[*roots, *self.roots[kept]],
            diagonals=[*new.diagonals, *self.diagonals[kept]],
            exact=[*new.exact, *self.exact[kept]],
        )

    @property
    def _seen(self) -> float:
        return 1 if self.blur is None else prod(self.blur.output_shape) / prod(self.shape[-2:])

    def _inverse(self, weights: Weights, like: Tensor) -> Linear:
        """About H^-1, on coefficients."""
        diagonal, border = self.diagonal(weights).to(like), self.border(weights, like)
        return lambda u: u / diagonal if border is None else border(u).addcdiv_(u, diagonal)


def diagonalise(
    roots: Sequence[Operator],
    shape: Shape,
    weights: Sequence[float],
    axes: int,
    dense: bool = True,
    others: Sequence[Basis] = (),
) -> NormalEquations:
    """Choose the best basis over the last `axes` axes, for weights near those given.

    The first root is the forward model. Whether a basis is exact is measured, not assumed, so
    any operator can be passed. `others` are more bases to consider.
    """
    grid, first = shape[-axes:], roots[0]
    blur = first if isinstance(first, Convolution) and first.psf.ndim == axes else None
    dense = dense and prod(shape) <= MOST_DENSE
    if len(roots) == 2 and not dense and (bordered := _unknown_border(first)):
        # With the identity beside it, a separable kernel has an exact basis.
        is_separable = blur is not None and torch.linalg.matrix_rank(blur.psf.detach()) == 1
        if isinstance(roots[1], Differences if is_separable else Differences | Identity):
            return _bordered(roots, shape, bordered)
    options = [_measured(roots, shape, Fourier(grid))]
    if not all(options[0].exact):
        other = Separable(grid, blur) if max(grid) <= _LONGEST_SEPARABLE else Cosine(grid)
        options.append(_measured(roots, shape, other))
    if all(options[-1].exact):
        return options[-1]
    if dense:
        return _dense(roots, shape, weights)
    options += [_measured(roots, shape, basis) for basis in others]

    def slowness(option: NormalEquations) -> float:
        least, greatest = option.extremes(weights)
        work = 1 + option.basis.cost + (0 if option.exact[0] else 3)
        return work * (greatest / least) ** 0.5

    return min(options, key=slowness)


def factorised(
    roots: Sequence[Operator], shape: Shape, weights: Sequence[float]
) -> NormalEquations:
    """In the basis of H's Cholesky factor: H is the identity there, for just these weights."""
    matrices = [dense_matrix(root, shape) for root in roots]
    grams = [w * m.T @ m for w, m in zip(weights, matrices, strict=True)]
    basis = Triangular(sum(grams[1:], grams[0]))
    diagonals = [(m @ basis.vectors).square().sum(0).reshape(1, *shape) for m in matrices]
    return NormalEquations(roots, shape, basis, diagonals, [False] * len(roots))


def _unknown_border(root: Operator) -> Convolution | None:
    """The blur, if the root is that of an image with an unknown boundary and then only masks."""
    blur, *rest = root.parts if isinstance(root, Chain) else [root]
    if not (isinstance(blur, Convolution) and all(isinstance(part, Mask) for part in rest)):
        return None
    is_image = blur.psf.ndim == len(blur.input_shape) == 2 and min(blur.input_shape) > 2
    return blur if is_image and blur.input_shape != blur.output_shape else None


def _transfer(blur: Convolution) -> Tensor:
    """Of the circular convolution whose first corner is the blur's output."""
    last = [n - 1 for n in blur.psf.shape]
    return transfer_function(blur.psf.detach().cpu().double(), blur.input_shape, last)


def _response(root: Operator, place: tuple[int, int]) -> Tensor:
    """R' R of an image that is 1 in one place."""
    impulse = torch.zeros(root.input_shape, dtype=torch.float64)
    impulse[place] = 1
    return root.adjoint(root(impulse))


def _bordered(roots: Sequence[Operator], shape: Shape, blur: Convolution) -> NormalEquations:
    """Each root is taken to be the circular convolution that it is away from the edges."""
    grid = blur.input_shape
    spectra = [_transfer(blur).abs().square()]
    spectra += [torch.fft.rfft2(_response(root, (1, 1))).abs() for root in roots[1:]]
    diagonals = [s[..., None].expand(1, *shape[:-2], *s.shape, 2) for s in spectra]
    return NormalEquations(roots, shape, Fourier(grid), diagonals, [False] * len(roots), blur)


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
