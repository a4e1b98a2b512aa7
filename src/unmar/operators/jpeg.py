"""Baseline JPEG compression and decompression, as libjpeg does them."""

import io
from collections.abc import Sequence
from functools import cache, reduce

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from unmar.errors import InputError
from unmar.operators.base import Operator, as_tensor, mix_channels
from unmar.operators.fourier import cosine_matrix

# Name: how many (rows, columns) of pixels share one chroma sample.
SUBSAMPLINGS = {"4:4:4": (1, 1), "4:2:2": (1, 2), "4:4:0": (2, 1), "4:2:0": (2, 2)}

_LUMA = torch.tensor([0.299, 0.587, 0.114], dtype=torch.float64)
_BLUE, _RED = torch.eye(3, dtype=torch.float64)[[2, 0]]
_TO_YCBCR = torch.stack([_LUMA, (_BLUE - _LUMA) / 1.772, (_RED - _LUMA) / 1.402])
_TO_RGB = _TO_YCBCR.inverse()
_BLOCK_DCT = torch.kron(cosine_matrix(8), cosine_matrix(8))


@cache
def quality_tables(quality: int) -> np.ndarray:
    """libjpeg's luma and chroma steps, (2, 8, 8), at a quality from 1 to 100."""
    if quality not in range(1, 101):
        raise InputError(f"JPEG quality must be a whole number from 1 to 100, not {quality}")
    stream = io.BytesIO()
    Image.new("RGB", (8, 8)).save(stream, "JPEG", quality=int(quality))
    tables = np.array([*Image.open(stream).quantization.values()]).reshape(2, 8, 8)  # type: ignore[attr-defined]
    tables.flags.writeable = False
    return tables


def luma(image: Tensor) -> Tensor:
    """The brightness (..., 1, height, width) of a grey or RGB image."""
    return image if image.shape[-3] == 1 else mix_channels(_LUMA[None], image)


def block_dct(plane: Tensor) -> Tensor:
    """(..., 8 rows, 8 columns) to orthonormal DCT coefficients (..., rows, columns, 8, 8)."""
    blocks = plane.unflatten(-1, (-1, 8)).unflatten(-3, (-1, 8)).transpose(-3, -2)
    return (blocks.flatten(-2) @ _BLOCK_DCT.to(plane).T).unflatten(-1, (8, 8))


def block_idct(coefficients: Tensor) -> Tensor:
    blocks = coefficients.flatten(-2) @ _BLOCK_DCT.to(coefficients)
    return blocks.unflatten(-1, (8, 8)).transpose(-3, -2).flatten(-2).flatten(-3, -2)


class Jpeg(Operator):
    """Compress and decompress images (..., 1 or 3, height, width) on [0, 1]. It is not linear.

    `quality` is libjpeg's 1 to 100, or the luma and chroma tables themselves, (2, 8, 8).
    `offset` is how many (rows, columns) of the first blocks lie outside the image, as after a crop.
    """

    linear = False

    def __init__(
        self,
        quality: int | np.ndarray,
        shape: Sequence[int],
        subsampling: str = "4:2:0",
        offset: tuple[int, int] = (0, 0),
    ) -> None:
        super().__init__(shape, shape)
        tables = quality if isinstance(quality, np.ndarray) else quality_tables(quality)
        if tables.shape != (2, 8, 8) or not (tables >= 1).all():
            raise InputError("JPEG tables must have shape (2, 8, 8) and steps of at least 1")
        if subsampling not in SUBSAMPLINGS:
            raise InputError(f"chroma subsampling must be one of {', '.join(SUBSAMPLINGS)}")
        self.steps = as_tensor(tables)[[0, 1, 1]]
        self.cell = SUBSAMPLINGS[subsampling]
        self.offset = tuple(n % (8 * cell) for n, cell in zip(offset, self.cell, strict=True))

    @property
    def typical_error(self) -> float:
        """Roughly the RMS error, on [0, 1], that these tables leave in a photograph."""
        return 0.008 * float(self.steps[0, :3, :3].mean()) ** 0.4

    def guess(self, y: Tensor) -> Tensor:
        return y

    def planes(self, x: Tensor, rounded: bool = False) -> list[Tensor]:
        """Y, and subsampled Cb and Cr, on [-128, 127], extended to whole blocks."""
        if x.ndim < 3 or x.shape[-3] not in (1, 3):
            raise InputError(f"JPEG takes (..., 1 or 3, height, width), not {tuple(x.shape)}")
        samples = 255 * x if x.shape[-3] == 1 else mix_channels(255 * _TO_YCBCR, x)
        samples = (samples + 0.4999).floor() if rounded else samples
        top, left = self.offset
        right = -(left + x.shape[-1]) % (8 * self.cell[1])
        samples = _extend(samples, left, right, top, -(top + x.shape[-2]) % self.cell[0])
        brightness, *colours = samples.split(1, dim=-3)
        planes = [brightness - 128, *(self._shrink(colour, rounded) for colour in colours)]
        return [_extend(plane, 0, 0, 0, -plane.shape[-2] % 8) for plane in planes]

    def stored_planes(self, y: Tensor) -> list[Tensor]:
        """The planes that decode to y: `planes`, with the decoder's chroma smoothing undone."""
        seen = stored = self.planes(y)
        for _ in range(4 if len(seen) > 1 and self.cell != (1, 1) else 0):
            again = self.planes(self.image(stored))
            stored = [p + 1.5 * (a - b) for p, a, b in zip(stored, seen, again, strict=True)]
        return stored

    def image(self, planes: Sequence[Tensor], smooth: bool = True) -> Tensor:
        """Undo `planes`. Chroma is interpolated as libjpeg does or, if not `smooth`, repeated."""
        (height, width), (top, left) = self.input_shape, self.offset
        full = [planes[0] + 128, *(self._enlarge(plane, smooth) for plane in planes[1:])]
        samples = torch.cat([p[..., top : top + height, left : left + width] for p in full], -3)
        return samples / 255 if len(planes) == 1 else mix_channels(_TO_RGB / 255, samples)

    def _forward(self, x: Tensor) -> Tensor:
        planes = self.planes((255 * x.clamp(0, 1)).round() / 255, rounded=True)
        decoded = []
        for plane, steps in zip(planes, self.steps.to(x), strict=False):
            # libjpeg holds coefficients in eighths, and rounds halves away from zero.
            ratio = (8 * block_dct(plane)).round() / (8 * steps)
            levels = ratio.sign() * (ratio.abs() + 0.5).floor()
            decoded.append((block_idct(levels * steps) + 0.5001).floor().clamp(-128, 127))
        return (255 * self.image(decoded)).round().clamp(0, 255) / 255

    def _shrink(self, plane: Tensor, rounded: bool) -> Tensor:
        rows, columns = self.cell
        samples = [plane[..., i::rows, j::columns] for i in range(rows) for j in range(columns)]
        mean = reduce(torch.add, samples) / len(samples)
        if not rounded:
            return mean
        # libjpeg rounds halves down and up in alternate columns.
        odd = torch.arange(mean.shape[-1], device=mean.device) % 2
        return (mean + 0.4 + 0.2 * odd).floor()

    def _enlarge(self, plane: Tensor, smooth: bool) -> Tensor:
        rows, columns = (
            -(-(size + offset) // cell)
            for size, offset, cell in zip(self.input_shape, self.offset, self.cell, strict=True)
        )
        used = plane[..., :rows, :columns].reshape(-1, 1, rows, columns)
        full = F.interpolate(used, scale_factor=self.cell, mode="bilinear" if smooth else "nearest")
        return full.reshape(*plane.shape[:-2], *full.shape[-2:])


def _extend(plane: Tensor, *margins: int) -> Tensor:
    padded = F.pad(plane.reshape(-1, *plane.shape[-2:]), margins, mode="replicate")
    return padded.reshape(*plane.shape[:-2], *padded.shape[-2:])
