"""Any pixels as 8-bit pictures for people to look at."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

_GAP, _MOST_SAMPLED = 8, 16


@dataclass(frozen=True)
class Display:
    """The values that are shown as black, as white and, if the last channel is alpha, as opaque."""

    black: float
    white: float
    is_stretched: bool = False
    opaque: float | None = None

    @classmethod
    def of(
        cls, planes: Sequence[np.ndarray], is_photo: bool = True, gap: float | None = None
    ) -> Display:
        """One display for several images, so that they can be compared.

        8-bit data, and a photograph that uses its type's range, keep their tones. The rest is
        stretched between its extreme percentiles, without the value that marks a `gap`.
        """
        first, full = np.atleast_3d(planes[0]), _full_scale(planes[0].dtype)
        opaque = full if first.shape[2] in (2, 4) else None
        if first.dtype in (np.uint8, np.bool_):
            return cls(0, full, opaque=opaque)
        step = max(first.shape[:2]) // 512 + 1
        some = planes[:: len(planes) // _MOST_SAMPLED + 1]
        sample = np.concatenate([_colours(x)[::step, ::step].ravel() for x in some]).astype(float)
        sample = sample[np.isfinite(sample) & (sample != gap)]
        low, high = np.percentile(sample, [0.05, 99.95]).tolist() if sample.size else (0, 1)
        # 14 bits in a 16-bit type reach a quarter of its range, and noise may overshoot either end.
        if is_photo and -0.5 * full <= low and 0.25 * full < high <= 1.5 * full:
            return cls(0, full, opaque=opaque)
        return cls(low, high if high > low else low + (abs(low) or 1), True, opaque)

    def __call__(self, pixels: np.ndarray) -> Image.Image:
        bands = [_bytes(_colours(pixels), self.black, self.white)]
        if self.opaque:
            bands.append(_bytes(pixels[..., -1:], 0, self.opaque))
        values = np.dstack(bands)
        return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def shown(pixels: np.ndarray, like: np.ndarray | None = None) -> Image.Image:
    """With the tones that suit `like`, or else the pixels themselves."""
    return Display.of([pixels if like is None else like])(pixels)


def kernel_picture(psf: np.ndarray, side: int = 192) -> Image.Image:
    """Square and magnified, with the faint parts brightened. A volume is seen from above.

    Kernels that vary over the frame, (rows, columns, height, width), make a grid of such squares.
    """
    if psf.ndim == 4:
        return sheet([[kernel_picture(kernel, side) for kernel in row] for row in psf])
    psf = psf.sum(tuple(range(psf.ndim - 2)))
    square = np.pad(psf.clip(0), [((max(psf.shape) - n) // 2,) for n in psf.shape])
    picture = Image.fromarray((255 * np.sqrt(square / square.max())).astype(np.uint8))
    return picture.resize((side, side), Image.Resampling.NEAREST)


def heat_map(shares: np.ndarray, colours: str) -> Image.Image:
    """Values from 0 to 1 in one of Matplotlib's colour maps."""
    from matplotlib import colormaps

    picture = Image.fromarray(_bytes(shares, 0, 1))
    picture.putpalette(colormaps[colours](np.arange(256), bytes=True)[:, :3].tobytes())
    return picture


def side_by_side(before: np.ndarray, after: np.ndarray, longest: int = 768) -> Image.Image:
    right = shown(after, before)
    right.thumbnail((longest, longest))
    return sheet([[shown(before).resize(right.size), right]])


def history_sheet(history: Sequence[Any]) -> Image.Image:
    """A column for each snapshot: the noisy image, the clean estimate and the kernel."""
    rows = [[shown(s.noisy, s.clean) for s in history], [shown(s.clean) for s in history]]
    if history[0].psf is not None:
        rows.append([kernel_picture(s.psf, min(rows[0][0].size)) for s in history])
    return sheet(rows)


def sheet(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    width, height = (side + _GAP for side in rows[0][0].size)
    page = Image.new("RGB", (width * len(rows[0]) - _GAP, height * len(rows) - _GAP), "white")
    for top, row in enumerate(rows):
        for left, picture in enumerate(row):
            page.paste(picture.convert("RGB"), (left * width, top * height))
    return page


def as_png(picture: Image.Image) -> bytes:
    stream = io.BytesIO()
    picture.save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def _colours(pixels: np.ndarray) -> np.ndarray:
    planes = np.atleast_3d(pixels)
    return planes[..., : 3 if planes.shape[2] > 2 else 1]


def _full_scale(dtype: np.dtype) -> float:
    return float(np.iinfo(dtype).max) if dtype.kind in "ui" else 1.0


def _bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    shares = (values.astype(np.result_type(values.dtype, np.float32)) - black) / (white - black)
    return (255 * np.nan_to_num(shares).clip(0, 1)).round().astype(np.uint8)
