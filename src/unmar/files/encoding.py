"""Between the user's pixels, in any type and range, and the float tensors that the methods use."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.files import levels
from unmar.files.picture import Metadata, TiffLayout, check_size, stretched
from unmar.operators import Resize

# Converting so many rows at a time spares a copy of the whole image in floats.
_STRIP = 256


@dataclass(frozen=True)
class Encoding:
    """How pixels map to a tensor (1, 1 or 3, height, width) on [0, 1], and back.

    Stored values are black + span * tensor. Alpha is set aside, and RGB that is really grey
    becomes one channel. `invalid` is true where a value was NaN, infinite or the file's mark for no
    data; `gaps` is true for each value that was that mark, and is again in `pixels`. No result
    exceeds `ceiling`.
    """

    dtype: np.dtype
    black: float
    span: float
    channels: tuple[int, ...]
    alpha: np.ndarray | None
    invalid: np.ndarray | None
    ceiling: float | None = None
    layout: TiffLayout = field(default_factory=TiffLayout)
    gaps: np.ndarray | None = None

    @property
    def unit(self) -> float:
        """A tensor's 1 in the units of noise levels: the type's range for integers, else 1."""
        return self.span / range_of(self.dtype)[1]

    @property
    def hidden(self) -> np.ndarray | None:
        """True where the image is wholly transparent, so that its colour means nothing."""
        if self.layout.mask is not None:
            return ~self.layout.mask
        return None if self.alpha is None or self.layout.extra_samples else self.alpha == 0

    def tensor(self, pixels: np.ndarray) -> Tensor:
        """The colour channels of other pixels of this type and range."""
        planes = np.moveaxis(np.atleast_3d(pixels), 2, 0)
        return _scaled(planes[: 3 if len(planes) > 2 else 1], self.black, self.span)

    def pixels(self, image: Tensor) -> np.ndarray:
        """The tensor in the original type, range and channels. It may have another size."""
        if self.alpha is None and self.gaps is None and image.shape[-2] > _STRIP:
            return np.concatenate([self.pixels(strip) for strip in image.split(_STRIP, -2)])
        values = self._stored(image, self.black, 1)
        if self.dtype.kind != "f":
            values.round(out=values)
        limits = (np.finfo if self.dtype.kind == "f" else np.iinfo)(self.dtype)
        values.clip(limits.min, self.ceiling or limits.max, out=values)
        if self.gaps is not None and (mark := self.layout.no_data) is not None:
            if self.dtype.kind != "f":  # A restored value must not come to mean a gap.
                values[values == mark] += 1 if mark < (self.ceiling or limits.max) else -1
            values[stretched(self.gaps, values.shape)] = mark
        return values.astype(self.dtype, order="C")

    def measure(self, image: Tensor, is_level: bool) -> np.ndarray:
        """Levels or differences, shaped like `pixels`, as float32 in the units of noise levels."""
        values = self._stored(image, self.black * is_level, is_level)
        bounded = self.dtype.kind != "f" and is_level
        values -= np.iinfo(self.dtype).min if bounded else 0
        values *= self.unit / self.span
        if bounded:
            values.clip(0, self.ceiling * self.unit / self.span if self.ceiling else 1, out=values)
        return values.astype(np.float32, copy=False)

    def _stored(self, image: Tensor, black: float, alpha_gain: float) -> np.ndarray:
        colours = 3 if self.channels > (2,) else 1
        values = image[0].expand(colours, -1, -1).permute(1, 2, 0).cpu().numpy()
        values = values.astype(np.result_type(self.dtype, np.float32))
        values *= self.span
        values += black
        if self.alpha is not None:
            alpha = self.alpha.astype(values.dtype)
            if alpha.shape != values.shape[:2]:
                alpha = Resize(alpha.shape, values.shape[:2], "bilinear")(alpha)
            values = np.dstack([values, alpha_gain * alpha])
        return values.reshape(*values.shape[:2], *self.channels)


def encode(pixels: np.ndarray, metadata: Metadata | None = None) -> tuple[Tensor, Encoding]:
    """For pixels (height, width) or (height, width, channels): grey or RGB, then perhaps alpha."""
    pixels = 255 * pixels.astype(np.uint8) if pixels.dtype == bool else pixels
    check_pixels(pixels)
    layout = metadata.tiff if metadata else TiffLayout()
    layout = replace(layout, mask=layout.mask_for(pixels.shape))
    gaps, invalid = gaps_of(pixels, layout.no_data), None
    usable = np.isfinite(pixels) if gaps is None else np.isfinite(pixels) & ~gaps
    if not usable.all():
        invalid = np.asarray(~np.atleast_3d(usable).all(2))
        if invalid.all():
            raise InputError("every pixel holds NaN, an infinite value or no data")
        pixels = np.where(usable, pixels, pixels[~invalid][0])
    planes = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    alpha = None if len(planes) % 2 else planes[-1]
    colours = planes[:3] if len(planes) > 2 and (planes[1:3] != planes[0]).any() else planes[:1]
    found = levels.of(colours)
    black, span = found.black, found.span
    native = pixels.dtype.newbyteorder("=")
    ceiling = layout.white or _saturation(pixels, span)
    encoding = Encoding(
        native, black, span, pixels.shape[2:], alpha, invalid, ceiling, layout, gaps
    )
    image = _scaled(colours, black, span)
    # The rounding of floats in other units must not pass for noise, or hide that there are 8 bits.
    return image.mul_(255).round_().div_(255) if found.is_8_bit else image, encoding


def check_pixels(pixels: np.ndarray, most_channels: float = 4) -> None:
    if pixels.dtype.kind not in "buif":
        raise InputError(f"pixels must be real numbers, not {pixels.dtype}")
    if pixels.ndim not in (2, 3) or pixels.shape[2:] > (most_channels,) or not pixels.size:
        raise InputError(f"expected (height, width) or (height, width, 1 to 4), got {pixels.shape}")
    check_size(*pixels.shape[:2])


def range_of(dtype: np.dtype) -> tuple[float, float]:
    """The values that are 0 and, above that, 1 in the units of noise levels."""
    if dtype.kind == "f":
        return 0, 1
    limits = np.iinfo(dtype)
    return limits.min, limits.max - float(limits.min)


def gaps_of(pixels: np.ndarray, mark: float | None) -> np.ndarray | None:
    """True where a value is the mark for no data."""
    if mark is None:
        return None
    if pixels.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.isnan(pixels) if np.isnan(mark) else pixels == pixels.dtype.type(mark)
    limits = np.iinfo(pixels.dtype)
    return pixels == mark if limits.min <= mark <= limits.max else None


def _saturation(pixels: np.ndarray, span: float) -> float | None:
    """The white of 8 to 14 bits in a wider type, if the values reach it.

    Values that stop short of it may be dim 16-bit data, whose stars must be free to grow.
    """
    is_depth = pixels.dtype.kind == "u" and span in (255, 1023, 4095, 16383)
    return span if is_depth and span * 255 / 256 <= pixels.max() <= span else None


def _scaled(planes: np.ndarray, black: float, span: float) -> Tensor:
    values = planes.astype(np.result_type(planes.dtype, np.float32), order="C")
    values -= black
    values /= span
    return torch.from_numpy(values).float()[None]
