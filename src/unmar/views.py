"""Any pixels as 8-bit pictures for people to look at."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

_GAP = 8


def shown(pixels: np.ndarray, like: np.ndarray | None = None) -> Image.Image:
    """Data that is not 8-bit is stretched between the extreme percentiles of `like`."""
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.dtype == np.uint8 and pixels.shape[2:] <= (4,):
        return Image.fromarray(pixels)
    reference = np.atleast_3d(pixels if like is None else like)
    step, colours = max(reference.shape[:2]) // 512 + 1, 3 if reference.shape[2] > 2 else 1
    sample = reference[::step, ::step, :colours].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, [0.05, 99.95]).tolist() if sample.size else (0, 1)
    values = (np.atleast_3d(pixels)[..., :colours].astype(np.float32) - low) / (high - low or 1)
    return shown((255 * np.nan_to_num(values).clip(0, 1)).round().astype(np.uint8))


def kernel_picture(psf: np.ndarray, side: int = 192) -> Image.Image:
    """Square and magnified, with the faint parts brightened. A volume is seen from above."""
    psf = psf.sum(tuple(range(psf.ndim - 2)))
    square = np.pad(psf.clip(0), [((max(psf.shape) - n) // 2,) for n in psf.shape])
    picture = Image.fromarray((255 * np.sqrt(square / square.max())).astype(np.uint8))
    return picture.resize((side, side), Image.Resampling.NEAREST)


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
