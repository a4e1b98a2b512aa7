"""Telling a photograph, to be looked at, from a measurement, whose values must stay true."""

import numpy as np

from unmar import files
from unmar.files import exif
from unmar.methods.counts import noise

CONTENTS = "auto", "photo", "measurement"
_MOST_PAGES, _MOST_SIDE = 4, 1024
# A value this many times white is no part of a photograph.
_FAR = 4


def of(picture: files.Picture) -> str:
    """By what the file says or, failing that, by the values."""
    metadata, pixels = picture.metadata, picture.pixels
    if metadata.content:
        return metadata.content
    if pixels.ndim == 3 and picture.channels > 4:
        return "measurement"
    is_number = pixels.dtype.kind in "uif" and pixels.size and pixels.ndim in (2, 3)
    if not is_number or pixels.dtype == np.uint8 or exif.is_from_camera(metadata.exif):
        return "photo"
    if metadata.tiff.no_data is not None:
        return "measurement"
    if metadata.icc_profile or metadata.colour:
        return "photo"
    values = _sample(picture)
    if not np.isfinite(values).any():
        return "measurement"
    is_file_of_floats = metadata.tiff.shape is not None and pixels.dtype.kind == "f"
    return "photo" if _is_photograph(values, pixels.dtype, is_file_of_floats) else "measurement"


def is_sparse(picture: files.Picture) -> bool:
    """Whether it is a few sources on a plain background, as a star field is."""
    values = _sample(picture)
    return bool(np.isfinite(values).any()) and _is_mostly_background(values)


def extremes(pixels: np.ndarray) -> np.ndarray | None:
    """True for the few values of a float photograph that lie far outside its range, if any do."""
    if pixels.dtype.kind not in "if" or not pixels.size:
        return None
    if pixels.min() >= -_FAR and pixels.max() <= _FAR:
        return None
    white = _white(pixels[np.isfinite(pixels)], pixels.dtype)
    if white is None:
        return None
    far = np.isfinite(pixels) & (np.abs(pixels.astype(np.float32)) > _FAR * white)
    return far if far.any() else None


def _sample(picture: files.Picture) -> np.ndarray:
    """(pages, channels, height, width) from the middle of a few pages, without any alpha."""
    pages = [page.pixels for page in picture.pages if page.pixels.shape == picture.pixels.shape]
    step = max(picture.pixels.shape[:2]) // _MOST_SIDE + 1
    some = [np.atleast_3d(page)[::step, ::step] for page in pages[:: len(pages) // _MOST_PAGES + 1]]
    values = np.moveaxis(np.stack(some), 3, 1)[:, : 3 if picture.channels > 2 else 1].astype(float)
    return np.where(np.isfinite(values), values, np.nan)


def _is_photograph(values: np.ndarray, dtype: np.dtype, is_file_of_floats: bool) -> bool:
    finite = values[np.isfinite(values)]
    is_colour = values.shape[1] == 3 and _channels_agree(values)
    white = _white(finite, dtype)
    if dtype.kind == "u" and _on_levels(finite, 257) and finite.max() <= 65535:
        return True
    if dtype.kind == "u" and is_colour:
        return not _is_mostly_background(values)
    if white is None:
        return False
    finite = finite[np.abs(finite) <= _FAR * white]
    if _on_levels(finite, white / 255) and 0 <= finite.min() <= finite.max() <= white:
        # These are the levels of an 8-bit picture, unless they are counts.
        if white == 1 or is_colour:
            return True
        found = noise.estimate(values[:, 0])
        is_counts = (
            abs(found.variance - found.level) < 0.2 * found.level and 0.6 < found.slope < 1.5
        )
        return not is_counts and not (finite.min() > 25 and _is_mostly_background(values))
    if values.shape[1] == 3 and not is_colour:
        return False
    if is_file_of_floats and not is_colour and not (white == 1 and _on_levels(finite, 1 / 65535)):
        return False  # Instruments write such files, and cameras and editors do not.
    return not _is_mostly_background(values) and (is_colour or not _has_shot_noise(values[:, 0]))


def _white(values: np.ndarray, dtype: np.dtype) -> float | None:
    """The white of a picture's usual range, if nearly all values lie in it and some are bright."""
    if not values.size:
        return None
    low, high = np.quantile(values[:: values.size // 10**6 * 2 + 1].astype(float), [0.002, 0.998])
    for white in (65535,) if dtype.kind == "u" else (1, 255):
        if -0.5 * white <= low and 0.1 * white < high <= 1.5 * white:
            return white
    return None


def _on_levels(values: np.ndarray, step: float) -> bool:
    return bool(np.abs(values / step - np.round(values / step)).max() < min(0.02, 0.4 / step))


def _channels_agree(values: np.ndarray) -> bool:
    """The colours of a photograph have their edges in common. Stains and filters need not."""
    edges = np.nan_to_num(
        np.concatenate(
            [
                (values[..., 4:] - values[..., :-4]).swapaxes(0, 1).reshape(3, -1),
                (values[..., 4:, :] - values[..., :-4, :]).swapaxes(0, 1).reshape(3, -1),
            ],
            1,
        )
    )
    limit = np.quantile(np.abs(edges), 0.99) if edges.size else 0
    products = (edges := edges.clip(-limit, limit)) @ edges.T
    sizes = np.sqrt(np.diag(products))
    return bool((products >= 0.2 * np.outer(sizes, sizes)).all())


def _is_mostly_background(values: np.ndarray) -> bool:
    """Nine tenths of the pixels hold little but noise, or are dark beside the brightest."""
    grey = np.nan_to_num(values, nan=float(np.nanmedian(values))).mean(1)
    low, high, top = np.quantile(grey, [0.05, 0.9, 0.998])
    step = np.median(np.abs(np.diff(grey))) if grey.shape[-1] > 1 else 0
    return bool(high - low < max(4 * step, 0.08 * (top - low)))


def _has_shot_noise(values: np.ndarray) -> bool:
    """Whether the noise is white, and its variance rises in step with the value."""
    levels, variances, _ = noise.Blocks.of(values).curve().T
    if len(levels) < 8 or variances.max() < 2.5 * variances.min():
        return False
    found = noise.estimate(values)
    return bool(
        np.median(np.abs(found.at(levels) / variances - 1)) < 0.06
        and found.at(levels[-1]) > 2 * found.at(levels[0])
    )
