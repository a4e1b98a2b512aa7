"""Convolution's route for volumes, whose FFT is taken in pieces that fit in the cache."""

from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import Any

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.fft import fft, ifft, irfft, rfft
from torch.nn.functional import pad

from unmar.operators.base import Operator, Shape
from unmar.operators.extension import PAD_MODES, Extension
from unmar.operators.fourier import fast_size, transfer_function

# Changes a part of an array in place, given the part and its index in the whole.
Pointwise = Callable[[Tensor, Any], object]
_PIECE = 2**17


class VolumeRoute(Operator):
    """Each plane is transformed on its own, and then each bundle of columns along the depth.

    Planes beyond the frame repeat others, so they are copied in the Fourier domain. The spectra of
    the planes are (..., depth, width // 2 + 1, height), which is how the FFTs leave them in memory.
    """

    def __init__(self, psf: Tensor, scene: Extension, boundary: str) -> None:
        shape, is_unknown = scene.input_shape, boundary == "unknown"
        super().__init__(scene.output_shape if is_unknown else shape, shape)
        self._psf, (depth, *sides) = psf, scene.output_shape
        self._grid = (fast_size(depth), *(2 * next_fast_len(-(-n // 2), True) for n in sides))
        # The surplus up to the FFT's size never reaches the output.
        before = [0 if is_unknown else n - 1 - n // 2 for n in psf.shape]
        margins = [
            (b, g - n - b) for b, g, n in zip(before, self._grid, self.input_shape, strict=True)
        ]
        mode, boundary = PAD_MODES.get(boundary, "edge"), "zero" if is_unknown else boundary
        self._plane = Extension(self.input_shape[1:], margins[1:], boundary)
        self._depth = Extension(self.input_shape[:1], margins[:1], boundary)
        self._sources = torch.from_numpy(np.pad(np.arange(self.input_shape[0]), margins[0], mode))
        self._width = max(_PIECE // self._grid[0], 1)
        self._spectra: dict[tuple[torch.dtype, torch.device], list[Tensor]] = {}

    def pulled_back(self, x: Tensor, cotangent: Pointwise) -> Iterator[tuple[Any, Tensor]]:
        """The adjoint of the changed output, plane by plane. The output is never held whole."""
        waves, (depth, height, width) = self._blurred(x), self.output_shape
        for at in _planes(depth):
            plane = _inverse(waves[at])
            cotangent(plane[..., :height, :width], at)
            plane[..., height:, :], plane[..., width:] = 0, 0
            waves[at] = _transform(plane)
        return self._spread(waves)

    def _forward(self, x: Tensor) -> Tensor:
        waves, (depth, height, width) = self._blurred(x), self.output_shape
        planes = ((at, _inverse(waves[at])[..., :height, :width]) for at in _planes(depth))
        return _gathered(planes, self.output_shape, waves)

    def _adjoint(self, y: Tensor) -> Tensor:
        waves, (depth, height, width) = self._workspace(y), self.output_shape
        for at in _planes(depth):
            waves[at] = _transform(
                pad(y[at], (0, self._grid[2] - width, 0, self._grid[1] - height))
            )
        return _gathered(self._spread(waves), self.input_shape, waves)

    def _blurred(self, x: Tensor) -> Tensor:
        """The spectra of the output's planes, before they are cropped."""
        waves, sources, depth = self._workspace(x), self._sources.to(x.device), self.output_shape[0]
        for at in _planes(self.input_shape[0]):
            waves[at] = _transform(self._plane._forward(x[at]))
        for columns, spectrum in self._bundles(waves):
            product = fft(columns.index_select(-2, sources).mT).mul_(spectrum)
            columns[..., :depth, :] = ifft(product, norm="forward")[..., :depth].mT
        return waves

    def _spread(self, waves: Tensor) -> Iterator[tuple[Any, Tensor]]:
        """The planes of the adjoint, from the spectra of its argument's, padded with zeros."""
        depth = self.output_shape[0]
        for columns, spectrum in self._bundles(waves):
            padded = pad(columns[..., :depth, :], (0, 0, 0, self._grid[0] - depth))
            product = fft(padded.mT).mul_(spectrum.conj())
            columns.copy_(self._depth.folded(ifft(product, norm="forward")).mT)
        for at in _planes(self.input_shape[0]):
            yield at, self._plane.folded(_inverse(waves[at]))

    def _workspace(self, like: Tensor) -> Tensor:
        (_, height, width), dtype = self._grid, like.dtype.to_complex()
        shape = *like.shape[:-3], self.input_shape[0], width // 2 + 1, height
        if not like.is_cpu:
            return like.new_empty(shape, dtype=dtype)
        # NumPy asks the system for huge pages, which are several times quicker to touch first.
        return torch.from_numpy(np.empty(shape, f"c{dtype.itemsize}"))

    def _bundles(self, waves: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Views (..., depth, columns), each with the PSF's spectrum (columns, depth)."""
        if (key := (waves.dtype, waves.device)) not in self._spectra:
            last, *corner = (n - 1 for n in self._psf.shape)
            taps = self._psf.to(waves.real) / prod(self._grid)
            planes = [transfer_function(plane, self._grid[1:], corner).T for plane in taps]
            self._spectra[key] = [
                fft(pad(columns, (0, self._grid[0] - last - 1)).roll(-last, 1))
                for columns in torch.stack(planes).flatten(1).T.split(self._width)
            ]
        for index, spectrum in enumerate(self._spectra[key]):
            yield waves.flatten(-2).narrow(-1, index * self._width, len(spectrum)), spectrum


def _planes(depth: int) -> Iterator[Any]:
    return (np.s_[..., z, :, :] for z in range(depth))


def _transform(plane: Tensor) -> Tensor:
    return fft(rfft(plane).mT)


def _inverse(waves: Tensor) -> Tensor:
    return irfft(ifft(waves, norm="forward").mT, norm="forward")


def _gathered(planes: Iterable[tuple[Any, Tensor]], shape: Shape, waves: Tensor) -> Tensor:
    """The volume of these planes. Where it can, each takes the place of spectra that are spent."""
    if waves.ndim > 3 or waves.requires_grad:
        result = waves.real.new_empty(*waves.shape[:-3], *shape)
    else:
        result = torch.view_as_real(waves).flatten()[: prod(shape)].view(shape)
    for at, plane in planes:
        result[at] = plane
    return result
