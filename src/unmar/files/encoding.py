"""Between the user's pixels, in any type and range, and the float tensors that the methods use."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unmar.errors import InputError
from unmar.files.picture import check_size
from unmar.operators import Resize


@dataclass(frozen=True)
class Encoding:
    """How pixels map to a tensor (1, 1 or 3, height, width) on [0, 1], and back.

    Stored values are black + span * tensor. Alpha is set aside, and RGB that is really grey
    becomes one channel. `invalid` is true where a value was NaN or infinite.
    """

    dtype: np.dtype
    black: float
    span: float
    channels: tuple[int, ...]
    alpha: np.ndarray | None
    invalid: np.ndarray | None

    @property
    def unit(self) -> float:
        """A tensor's 1 in the units of noise levels: the type's range for integers, else 1."""
        if self.dtype.kind == "f":
            return self.span
        return self.span / (np.iinfo(self.dtype).max - float(np.iinfo(self.dtype).min))

    @property
    def hidden(self) -> np.ndarray | None:
        """True where the image is wholly transparent, so that its colour means nothing."""
        return None if self.alpha is None else self.alpha == 0

    def tensor(self, pixels: np.ndarray) -> Tensor:
        """The colour channels of other pixels of this type and range."""
        planes = np.moveaxis(np.atleast_3d(pixels), 2, 0)
        return _scaled(planes[: 3 if len(planes) > 2 else 1], self.black, self.span)

    def pixels(self, image: Tensor) -> np.ndarray:
        """The tensor in the original type, range and channels. It may have another size."""
        values = self._stored(image, self.black, 1)
        if self.dtype.kind != "f":
            values.round(out=values)
        limits = (np.finfo if self.dtype.kind == "f" else np.iinfo)(self.dtype)
        return values.clip(limits.min, limits.max, out=values).astype(self.dtype, order="C")

    def measure(self, image: Tensor, is_level: bool) -> np.ndarray:
        """Levels or differences, shaped like `pixels`, as float32 in the units of noise levels."""
        values = self._stored(image, self.black * is_level, is_level)
        bounded = self.dtype.kind != "f" and is_level
        values -= np.iinfo(self.dtype).min if bounded else 0
        values *= self.unit / self.span
        return (values.clip(0, 1, out=values) if bounded else values).astype(np.float32, copy=False)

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


def encode(pixels: np.ndarray) -> tuple[Tensor, Encoding]:
    """For pixels (height, width) or (height, width, channels): grey or RGB, then perhaps alpha."""
    pixels = 255 * pixels.astype(np.uint8) if pixels.dtype == bool else pixels
    if pixels.dtype.kind not in "uif":
        raise InputError(f"pixels must be real numbers, not {pixels.dtype}")
    if pixels.ndim not in (2, 3) or pixels.shape[2:] > (4,) or not pixels.size:
        raise InputError(f"expected (height, width) or (height, width, 1 to 4), got {pixels.shape}")
    check_size(*pixels.shape[:2])
    invalid = None
    if pixels.dtype.kind == "f" and not (finite := np.isfinite(pixels)).all():
        invalid = np.asarray(~np.atleast_3d(finite).all(2))
        if invalid.all():
            raise InputError("every pixel holds NaN or an infinite value")
        pixels = np.where(finite, pixels, pixels[~invalid][0])
    planes = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    alpha = None if len(planes) % 2 else planes[-1]
    colours = planes[:3] if len(planes) > 2 and (planes[1:3] != planes[0]).any() else planes[:1]
    black, span = _levels(colours)
    native = pixels.dtype.newbyteorder("=")
    encoding = Encoding(native, black, span, pixels.shape[2:], alpha, invalid)
    return _scaled(colours, black, span), encoding


def _scaled(planes: np.ndarray, black: float, span: float) -> Tensor:
    values = planes.astype(np.result_type(planes.dtype, np.float32), order="C")
    values -= black
    values /= span
    return torch.from_numpy(values).float()[None]


def _levels(values: np.ndarray) -> tuple[float, float]:
    """The stored value of black, and the distance to white."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind == "u":
        # Sensors put 10 to 14 bits into 16.
        return 0, 2.0 ** max(int(high).bit_length(), 8) - 1
    for white in 1, 255:
        # Noise may overshoot either end of a usual range.
        if -0.5 * white <= low and 0.1 * white < high <= 1.5 * white and high - low > 0.05 * white:
            return 0, white
    return low, high - low or 1
