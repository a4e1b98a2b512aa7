"""Bases in which the normal equations of a problem are diagonal, or nearly."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import log2, prod

import torch
from torch import Tensor

from unmar.operators import Convolution, Differences, Operator
from unmar.operators.base import Shape


class Basis(ABC):
    """x = V u, for a batch of x. Coefficients u are real, and V is orthonormal unless dense."""

    name: str
    # The work of one transform for each value, in units of a real FFT's.
    cost = 1.0
    # log |det V|.
    log_volume = 0.0

    @abstractmethod
    def synthesise(self, u: Tensor) -> Tensor:
        """V u."""

    @abstractmethod
    def analyse(self, x: Tensor) -> Tensor:
        """V' x."""

    def coordinates(self, x: Tensor) -> Tensor:
        """V^-1 x."""
        return self.analyse(x)

    def white(self, noise: Tensor) -> Tensor:
        """Standard normal coefficients, from standard normal values shaped like x."""
        return noise

    def power(self, u: Tensor) -> Tensor:
        """The squared size of each coefficient."""
        return u.square()

    def multiplicity(self, u: Tensor) -> Tensor:
        """u, with each stored number weighted by how many coefficients it stands for."""
        return u

    def total(self, values: Tensor) -> Tensor:
        """For each item of the batch, the sum over coefficients of powers or diagonals."""
        return values.flatten(1).sum(1, dtype=torch.float64)


class Pixels(Basis):
    """The values themselves, for problems whose scale changes from place to place."""

    name, cost = "pixel", 0.0

    def synthesise(self, u: Tensor) -> Tensor:
        return u.clone()

    def analyse(self, x: Tensor) -> Tensor:
        return x.clone()


class Fourier(Basis):
    """For periodic convolution. The last axis holds the real and imaginary parts."""

    name = "Fourier"

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    def synthesise(self, u: Tensor) -> Tensor:
        return torch.fft.irfftn(torch.view_as_complex(u.contiguous()), self._shape, norm="ortho")

    def analyse(self, x: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.rfftn(x, self._shape, norm="ortho"))

    def white(self, noise: Tensor) -> Tensor:
        return self.analyse(noise)

    def power(self, u: Tensor) -> Tensor:
        squares = u.square()
        return squares + squares.flip(-1)

    def multiplicity(self, u: Tensor) -> Tensor:
        # A real FFT leaves out the mirror image of all but its first and perhaps last column.
        weighted = u.clone()
        weighted[..., 1 : (self._shape[-1] + 1) // 2, :] *= 2
        return weighted

    def total(self, values: Tensor) -> Tensor:
        return super().total(self.multiplicity(values[..., :1]))


class Cosine(Basis):
    """The DCT, for a symmetric kernel with reflexive boundaries."""

    name, cost = "cosine", 6.0

    def __init__(self, shape: Shape) -> None:
        self._axes = range(-len(shape), 0)

    def synthesise(self, u: Tensor) -> Tensor:
        for axis in self._axes:
            lines, size = u.transpose(axis, -1), u.shape[axis]
            spectrum = lines / self._twiddles(lines)
            u = torch.fft.irfft(spectrum, 2 * size)[..., :size].transpose(axis, -1)
        return u

    def analyse(self, x: Tensor) -> Tensor:
        for axis in self._axes:
            lines = x.transpose(axis, -1)
            spectrum = torch.fft.rfft(torch.cat([lines, lines.flip(-1)], -1))[..., :-1]
            x = (spectrum * self._twiddles(lines)).real.transpose(axis, -1)
        return x.contiguous()

    def _twiddles(self, lines: Tensor) -> Tensor:
        size = lines.shape[-1]
        waves = torch.arange(size).to(lines)
        return (
            torch.exp(-0.5j * torch.pi * waves / size)
            / (2 * size * (1 + (waves == 0).to(lines))).sqrt()
        )


class Separable(Basis):
    """For each axis, the eigenvectors of that axis's blur with its boundary built in.

    They diagonalise a separable kernel under every boundary. They are the DCT for a symmetric
    kernel with reflexive boundaries, and where there is no kernel.
    """

    name = "separable"

    def __init__(self, shape: Shape, blur: Convolution | None) -> None:
        self.cost = sum(shape) / (10 * log2(prod(shape) + 1))
        self._vectors: dict[tuple[torch.dtype, torch.device], list[Tensor]] = {}
        self._exact = []
        for axis, size in enumerate(shape):
            gram = -1e-9 * gram_matrix(Differences((size,)), (size,))
            if blur is not None:
                lines = (
                    blur.psf.detach()
                    .cpu()
                    .double()
                    .movedim(axis, 0)
                    .reshape(blur.psf.shape[axis], -1)
                )
                profile = torch.linalg.svd(lines).U[:, 0]
                along = Convolution(
                    profile / profile.abs().sum(), blur.output_shape[axis : axis + 1], blur.boundary
                )
                gram = gram + gram_matrix(along, (size,))
            # The faint roughness term only orders the vectors that the blur annihilates.
            self._exact.append(torch.linalg.eigh(gram).eigenvectors)

    def synthesise(self, u: Tensor) -> Tensor:
        *rows, columns = self._matrices(u)
        return rows[0] @ (u @ columns.T) if rows else u @ columns.T

    def analyse(self, x: Tensor) -> Tensor:
        *rows, columns = self._matrices(x)
        return rows[0].T @ (x @ columns) if rows else x @ columns

    def _matrices(self, like: Tensor) -> list[Tensor]:
        key = like.dtype, like.device
        if key not in self._vectors:
            self._vectors[key] = [vectors.to(like) for vectors in self._exact]
        return self._vectors[key]


class _Columns(Basis):
    """The columns of a matrix, which need not be orthogonal."""

    name = "dense"
    vectors: Tensor
    _inverse: Tensor

    def synthesise(self, u: Tensor) -> Tensor:
        return (u.flatten(1) @ self.vectors.T.to(u)).reshape(u.shape)

    def analyse(self, x: Tensor) -> Tensor:
        return (x.flatten(1) @ self.vectors.to(x)).reshape(x.shape)

    def coordinates(self, x: Tensor) -> Tensor:
        return (x.flatten(1) @ self._inverse.T.to(x)).reshape(x.shape)


class Dense(_Columns):
    """Vectors, not orthogonal, that diagonalise both a sum of matrices and its first term."""

    def __init__(self, grams: Sequence[Tensor]) -> None:
        values, vectors = torch.linalg.eigh(sum(grams[1:], grams[0]))
        roots = values.clamp_min(1e-15 * float(values[-1])).sqrt()
        rotation = torch.linalg.eigh(
            (vectors / roots).T @ grams[0] @ (vectors / roots)
        ).eigenvectors
        self.vectors, self._inverse = vectors / roots @ rotation, (vectors * roots @ rotation).T
        self.log_volume = -float(roots.log().sum())


class Triangular(_Columns):
    """The inverse of a Cholesky factor. Unlike eigenvectors, it is smooth in the matrix."""

    def __init__(self, matrix: Tensor) -> None:
        lifted = matrix + torch.diag(1e-13 * matrix.diagonal())
        self._inverse = torch.linalg.cholesky(lifted, upper=True)
        identity = torch.eye(len(matrix), dtype=matrix.dtype)
        self.vectors = torch.linalg.solve_triangular(self._inverse, identity, upper=True)
        self.log_volume = -float(self._inverse.diagonal().log().sum())


def dense_matrix(operator: Operator, shape: Shape) -> Tensor:
    """The float64 matrix of an operator, on unknowns of a shape that ends in its input's."""
    units = torch.eye(prod(shape), dtype=torch.float64).reshape(-1, *shape)
    return operator(units).flatten(1).T


def gram_matrix(operator: Operator, shape: Shape) -> Tensor:
    matrix = dense_matrix(operator, shape)
    return matrix.T @ matrix
