"""Convolution with a point spread function, under any boundary condition."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.operators.base import Chain, Operator, Shape, as_tensor, last_axes
from unmar.operators.extension import PAD_MODES, Extension
from unmar.operators.fourier import fast_shape, filtered, transfer_function
from unmar.operators.volume import Pointwise, VolumeRoute

BOUNDARIES = (*PAD_MODES, "unknown")
# Each tap of a direct sum is one pass over the image; a pair of FFTs costs about this many.
_DIRECT_TAPS = 14
# A volume of more voxels than this leaves the processor's cache.
LARGE_VOLUME = 200_000


class Convolution(Operator):
    """y[i] = sum_j psf[j] x[i + size // 2 - j], in one, two or three dimensions.

    `shape` is the shape of y. `boundary` says what x is beyond the frame: "zero", "periodic",
    "reflexive", "mirror" and "nearest" are NumPy's constant, wrap, symmetric, reflect and edge.
    With "unknown", x itself is larger by size - 1 and holds the scene beyond the frame.
    Leading axes of `psf` broadcast against those of x, which gives each image its own kernel.

    >>> Convolution(np.array([0.5, 0.5]), (3,), boundary="zero")(np.array([2.0, 4.0, 8.0]))
    array([3., 6., 4.])
    """

    def __init__(
        self, psf: np.ndarray | Tensor, shape: Sequence[int], boundary: str = "reflexive"
    ) -> None:
        self.psf, self.boundary = as_tensor(psf).clone(), boundary
        _check(self.psf, tuple(shape), boundary)
        margins = [(n - 1 - n // 2, n // 2) for n in self.psf.shape[-len(shape) :]]
        self._scene = Extension(shape, margins, "nearest" if boundary == "unknown" else boundary)
        super().__init__(self._scene.output_shape if boundary == "unknown" else shape, shape)
        self._route = self._fastest_route()

    def frame(self, x: Tensor) -> Tensor:
        """The part of the scene x that lies under the output."""
        return self._scene.crop(x) if self.boundary == "unknown" else x

    def guess(self, y: Tensor) -> Tensor:
        return self._scene(y) if self.boundary == "unknown" else y

    def _forward(self, x: Tensor) -> Tensor:
        return self._route._forward(x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._route._adjoint(y)

    def _fastest_route(self) -> Operator:
        shape, scene = self.output_shape, self._scene.output_shape
        sizes = self.psf.shape[-len(shape) :]
        centre = [n // 2 for n in sizes]
        extension = [] if self.boundary == "unknown" else [self._scene]
        if factors := _cheap_factors(self.psf, len(shape)):
            sums: list[Operator] = []
            for factor in factors:
                sums.append(_DirectSum(factor, sums[-1].output_shape if sums else scene))
            return Chain(*extension, *sums)
        is_fixed = self.psf.ndim == len(shape) and not self.psf.requires_grad
        if len(shape) == 3 and is_fixed and self.boundary != "zero" and prod(shape) > LARGE_VOLUME:
            return VolumeRoute(self.psf, self._scene, self.boundary)
        fits = all(k <= n for k, n in zip(sizes, shape, strict=True))
        if self.boundary == "periodic" and fits and fast_shape(shape) == shape:
            return _Circular(self.psf, shape, shape, shape, centre)
        if self.boundary == "zero":
            # On a circle, one band of zeros serves both ends.
            grid = fast_shape([max(n + k // 2, k) for n, k in zip(shape, sizes, strict=True)])
            return _Circular(self.psf, shape, shape, grid, centre)
        grid, last = fast_shape(scene), [n - 1 for n in sizes]
        if self.boundary == "unknown":
            return _Circular(self.psf, scene, shape, grid, last)
        # Extending straight to the FFT's size saves a copy; the surplus never reaches the output.
        margins = [
            (k - c, g - n - k + c) for n, g, k, c in zip(shape, grid, last, centre, strict=True)
        ]
        return Chain(
            Extension(shape, margins, self.boundary), _Circular(self.psf, grid, shape, grid, last)
        )


def pulled_back(blur: Operator, x: Tensor, cotangent: Pointwise) -> Iterable[tuple[Any, Tensor]]:
    """The parts of blur.adjoint(y), each with its index, where y is blur(x) after `cotangent`.

    A large volume comes in planes, so that work on them is done while they are in the cache.
    All of x has been read before the first part is given.
    """
    if isinstance(blur, Convolution) and isinstance(blur._route, VolumeRoute):
        return blur._route.pulled_back(x, cotangent)
    cotangent(y := blur(x), ...)
    return [(..., blur.adjoint(y))]


class _Circular(Operator):
    """Circular convolution on `grid`, with input and output in its first corner."""

    def __init__(
        self, psf: Tensor, input_shape: Shape, output_shape: Shape, grid: Shape, origin: list[int]
    ) -> None:
        super().__init__(input_shape, output_shape)
        self._psf, self._grid, self._origin = psf, grid, origin
        self._spectra: dict[tuple[torch.dtype, torch.device, bool], Tensor] = {}

    def _forward(self, x: Tensor) -> Tensor:
        return self._filter(x, self.output_shape, conjugate=False)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._filter(y, self.input_shape, conjugate=True)

    def _filter(self, x: Tensor, shape: Shape, conjugate: bool) -> Tensor:
        key = x.dtype, x.device, conjugate
        spectrum = self._spectra.get(key)
        if spectrum is None:
            spectrum = transfer_function(
                self._psf.to(x) / prod(self._grid), self._grid, self._origin
            )
            spectrum = spectrum.conj().resolve_conj() if conjugate else spectrum
            if not self._psf.requires_grad:
                self._spectra[key] = spectrum
        result = filtered(x, spectrum, self._grid, prescaled=True)
        return result if shape == self._grid else result[last_axes(map(slice, shape))]


class _DirectSum(Operator):
    """The valid part of a convolution, as a sum of shifted copies."""

    def __init__(self, psf: Tensor, scene: Shape) -> None:
        super().__init__(scene, [n - k + 1 for n, k in zip(scene, psf.shape, strict=True)])
        flipped = psf.flip(tuple(range(psf.ndim)))
        self._taps = [
            (
                last_axes(slice(i, i + n) for i, n in zip(tap, self.output_shape, strict=True)),
                float(flipped[tuple(tap)]),
            )
            for tap in flipped.nonzero().tolist()
        ]

    def _forward(self, x: Tensor) -> Tensor:
        (window, weight), *rest = self._taps
        total = x[window] * weight
        for window, weight in rest:
            total.add_(x[window], alpha=weight)
        return total

    def _adjoint(self, y: Tensor) -> Tensor:
        total = y.new_zeros(*y.shape[: -len(self.input_shape)], *self.input_shape)
        for window, weight in self._taps:
            total[window].add_(y, alpha=weight)
        return total


def _cheap_factors(psf: Tensor, dimensions: int) -> list[Tensor]:
    """The PSF, or a column and a row whose product it is, if that makes few taps."""
    if psf.ndim > dimensions or psf.requires_grad or not psf.any():
        return []
    options = [[psf]]
    if dimensions == 2 and sum(psf.shape) <= _DIRECT_TAPS:
        top, left = divmod(int(psf.abs().argmax()), psf.shape[1])
        column, row = psf[:, left, None], psf[None, top] / psf[top, left]
        if torch.allclose(column * row, psf, rtol=8 * torch.finfo(psf.dtype).eps, atol=0):
            options.append([column, row])
    taps = [sum(int(factor.count_nonzero()) for factor in option) for option in options]
    return options[taps.index(min(taps))] if min(taps) <= _DIRECT_TAPS else []


def _check(psf: Tensor, shape: Shape, boundary: str) -> None:
    if boundary not in BOUNDARIES:
        raise InputError(f"unknown boundary {boundary!r}; choose from {', '.join(BOUNDARIES)}")
    if len(shape) not in (1, 2, 3) or min(shape) < 1:
        raise InputError(f"the shape must be one, two or three positive sizes, not {shape}")
    if psf.ndim < len(shape) or not prod(psf.shape):
        raise InputError(f"a PSF of shape {tuple(psf.shape)} does not suit signals of {shape}")
    if not psf.isfinite().all():
        raise InputError("the PSF holds NaN or infinite values")
