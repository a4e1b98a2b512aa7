"""Convolution's route for volumes, whose FFT is taken in pieces that fit in the cache."""

from collections.abc import Callable
from math import prod

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from unmar.operators.base import Operator, Shape
from unmar.operators.extension import PAD_MODES, Extension
from unmar.operators.fourier import fast_size, transfer_function

_PIECE = 2**16


class VolumeRoute(Operator):
    """Each plane is transformed on its own, and then each bundle of columns along the depth.

    Planes beyond the frame repeat others, so they are copied in the Fourier domain.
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
        self._plane = Extension(
            self.input_shape[1:], margins[1:], "zero" if is_unknown else boundary
        )
        mode = PAD_MODES.get(boundary, "edge")
        self._sources = torch.from_numpy(np.pad(np.arange(self.input_shape[0]), margins[0], mode))
        self._width = max(_PIECE // self._grid[0], 1)
        self._spectra: dict[tuple[torch.dtype, torch.device], list[Tensor]] = {}

    def _forward(self, x: Tensor) -> Tensor:
        sources, (depth, height, width) = self._sources.to(x.device), self.output_shape

        def filtered(columns: Tensor, spectrum: Tensor) -> Tensor:
            waves = torch.fft.fft(columns.index_select(-2, sources).mT).mul_(spectrum)
            return torch.fft.ifft(waves, norm="forward")[..., :depth].mT

        return self._apply(
            x,
            self.output_shape,
            self._plane._forward,
            filtered,
            lambda plane: plane[..., :height, :width],
        )

    def _adjoint(self, y: Tensor) -> Tensor:
        sources, plane = self._sources.to(y.device), self._plane
        padded = Extension(
            y.shape[-2:],
            [(0, g - n) for g, n in zip(self._grid[1:], y.shape[-2:], strict=True)],
            "zero",
        )

        def filtered(columns: Tensor, spectrum: Tensor) -> Tensor:
            waves = torch.fft.fft(columns.mT, self._grid[0]).mul_(spectrum.conj())
            spread = torch.fft.ifft(waves, norm="forward").mT.contiguous()
            folded = spread.new_zeros(*spread.shape[:-2], self.input_shape[0], spread.shape[-1])
            return folded.index_add_(-2, sources, spread)

        return self._apply(y, self.input_shape, padded._forward, filtered, plane._adjoint)

    def _apply(
        self,
        x: Tensor,
        shape: Shape,
        extended: Callable[[Tensor], Tensor],
        filtered: Callable[[Tensor, Tensor], Tensor],
        cropped: Callable[[Tensor], Tensor],
    ) -> Tensor:
        spectra, batch, (height, width) = self._spectrum(x), x.shape[:-3], self._grid[1:]
        depth = x.shape[-3]
        planes = spectra[0].new_empty(*batch, max(depth, shape[0]), height, width // 2 + 1)
        for z in range(depth):
            planes[..., z, :, :] = torch.fft.rfft2(extended(x[..., z, :, :]))
        for index, spectrum in enumerate(spectra):
            columns = planes.flatten(-2).narrow(-1, index * self._width, len(spectrum))
            columns[..., : shape[0], :] = filtered(columns[..., :depth, :], spectrum)
        if batch or x.requires_grad:
            result = x.new_empty(*batch, *shape)
        else:
            # New memory is slow to touch, so each plane goes where spectra that are spent lay.
            result = torch.view_as_real(planes).flatten()[: prod(shape)].view(shape)
        for z in range(shape[0]):
            plane = torch.fft.irfft2(planes[..., z, :, :], (height, width), norm="forward")
            result[..., z, :, :] = cropped(plane)
        return result

    def _spectrum(self, like: Tensor) -> list[Tensor]:
        """For each bundle, (columns, depth)."""
        if (key := (like.dtype, like.device)) not in self._spectra:
            last = [n - 1 for n in self._psf.shape]
            whole = transfer_function(self._psf.to(like) / prod(self._grid), self._grid, last)
            self._spectra[key] = list(whole.flatten(1).T.contiguous().split(self._width))
        return self._spectra[key]
