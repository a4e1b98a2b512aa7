"""Telling a photograph, to be looked at, from a measurement, whose values must stay true."""

from dataclasses import replace
from math import inf

import numpy as np

from unmar import files
from unmar.damage import Blur
from unmar.errors import InputError
from unmar.files import exif, levels
from unmar.methods.counts import Detector, noise, outliers
from unmar.options import Options

CONTENTS = "auto", "photo", "measurement"
_MOST_PAGES, _MOST_SIDE = 4, 1024
# A value this many times a photograph's range beyond either end is no part of it.
_FAR = 3
# This share of the values at each end does not count toward the range.
_TAIL = 0.002


def check(content: str) -> None:
    if content not in CONTENTS:
        raise InputError(f"unknown content {content!r}; use {', '.join(CONTENTS)}")


def choose(
    picture: files.Picture, content: str, options: Options, has_axes: bool = False
) -> tuple[str, Options]:
    """By the user's word, then by what the options need, and then by the image.

    Sparse data mimics a photograph's damage, so the options that come back may rule that out.
    """
    check(content)
    needs, looks = _needs(options, has_axes), of(picture)
    chosen = next((kind for kind in needs if needs[kind]), looks) if content == "auto" else content
    if request := needs["photo" if chosen == "measurement" else "measurement"]:
        kind = "photographs" if chosen == "measurement" else "measurements"
        why = f"the content is {chosen}" if content != "auto" else f"{needs[chosen]} is not"
        raise InputError(f"{request} is only for {kind}, and {why}")
    if chosen == "photo" != looks and options.kinds is None:
        may_guess = content == "photo" and not _is_sparse(picture)
        options = options if may_guess else replace(options, kinds=frozenset())
    return chosen, options


def _needs(options: Options, has_axes: bool) -> dict[str, str | None]:
    """For each content, a request that only it can meet, if one was made."""
    saved, method, psfs = options.saved, options.method, options.psfs
    blur = saved.stages.find(Blur) if saved else None
    stated = (saved.kinds if saved else options.kinds) or frozenset()
    requests = {
        "measurement": {
            f"the {method} method": method == "richardson-lucy",
            "a gain or read noise": options.detector != Detector(),
            "a 3-D PSF or several PSFs": len(psfs) > 1 or any(psf.ndim == 3 for psf in psfs),
            "naming the axes": has_axes,
        },
        "photo": {
            f"the {method} method": method not in ("fast", "richardson-lucy"),
            "drawing restorations": options.draws > 0,
            "undoing JPEG or enlargement": bool(stated & {"jpeg", "lowres"}),
            "a blur with a gamma": bool(blur and blur.gamma != 1),
        },
    }
    return {kind: next(filter(made.get, made), None) for kind, made in requests.items()}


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


def _is_sparse(picture: files.Picture) -> bool:
    """Whether it is a few sources on a plain background, as a star field is."""
    values = _sample(picture)
    return bool(np.isfinite(values).any()) and _is_mostly_background(values)


def extremes(pixels: np.ndarray) -> np.ndarray | None:
    """True for the few values of a float photograph that lie far outside its range, if any do."""
    if pixels.dtype.kind not in "if" or not pixels.size:
        return None
    if not (finite := pixels[np.isfinite(pixels)]).size:
        return None
    low, high = _range(finite)
    is_usual = (low, high) in ((0, 1), (0, 255))
    # The stars of a sky lie far from the bulk of its values too, but not far from each other.
    if not is_usual and _is_sparse(files.Picture(pixels)):
        far = outliers.sentinels(np.where(np.isfinite(pixels), pixels, np.nan))
    else:
        far = np.isfinite(pixels) & ~_is_near(pixels, low, high)
    return far if far.any() else None


def _sample(picture: files.Picture) -> np.ndarray:
    """(pages, channels, height, width) from a few pages, thinned if large, without any alpha."""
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
        return not _is_mostly_background(values, 65535)
    if white is None:
        return dtype.kind != "u" and _is_photograph_in_other_units(values, is_colour)
    finite = finite[_is_near(finite, 0, white)]
    if _on_levels(finite, white / 255) and 0 <= finite.min() <= finite.max() <= white:
        return white == 1 or is_colour or not _is_counts(values[:, 0])
    if dtype.kind != "u" and (verdict := _by_8_bits(values, is_colour)) is not None:
        return verdict
    if values.shape[1] == 3 and not is_colour:
        return False
    if is_file_of_floats and not is_colour and not (white == 1 and _on_levels(finite, 1 / 65535)):
        return False  # Instruments write such files, and cameras and editors do not.
    # Skies lie between 25 and 255 more often than photographs of nothing much do.
    if _is_mostly_background(values, inf if white == 255 else white):
        return False
    return is_colour or not _has_shot_noise(values[:, 0])


def _is_photograph_in_other_units(values: np.ndarray, is_colour: bool) -> bool:
    """Colour or 8 bits must show it. Nothing tells other grey values from heights or densities."""
    if (verdict := _by_8_bits(values, is_colour)) is not None:
        return verdict
    if not is_colour or _has_no_data(values[np.isfinite(values)]):
        return False
    return not (_is_mostly_background(values) or _has_shot_noise(values[:, 1]))


def _by_8_bits(values: np.ndarray, is_colour: bool) -> bool | None:
    """Whether an 8-bit picture's values, scaled or offset, are a photograph. None for others."""
    finite = values[np.isfinite(values)]
    finite = finite[_is_near(finite, *_range(finite))]
    if (found := levels.of_8_bits(finite)) is None:
        return None
    steps = 255 * (values - found.black) / found.span
    # Whole metres, or a camera's counts on its offset, may span under 255 steps by chance.
    is_certain = is_colour or found.black == 0 or np.ptp(finite) > found.span * 254.5 / 255
    if not is_certain or _is_mostly_background(values):
        return None
    return not _has_shot_noise(steps[:, 0]) and (is_colour or not _is_counts(steps[:, 0]))


def _bulk(values: np.ndarray) -> tuple[float, float]:
    """The ends of nearly all of these finite values."""
    sample = values[:: values.size // 10**6 * 2 + 1].astype(float)
    return tuple(np.quantile(sample, [_TAIL, 1 - _TAIL]))


def _white(values: np.ndarray, dtype: np.dtype) -> float | None:
    """The white of a picture's usual range, if nearly all values lie in it and some are bright."""
    return levels.usual_white(*_bulk(values), (65535,) if dtype.kind == "u" else (1, 255))


def _range(values: np.ndarray) -> tuple[float, float]:
    """A float photograph's black and white, whatever its extreme values."""
    low, high = _bulk(values)
    white = levels.usual_white(low, high)
    is_usual = white == 1 or (white == 255 and (high - low > 127 or _on_levels(values, 1)))
    return (0, white) if white and is_usual else (low, high)


def _is_near(values: np.ndarray, low: float, high: float) -> np.ndarray:
    reach = np.float64(_FAR * (high - low) or inf)
    return (low - reach <= values) & (values <= high + reach)


def _has_no_data(values: np.ndarray) -> bool:
    """Whether more than a few values are a mark such as -9999."""
    return bool(outliers.sentinels(values.astype(float)).mean() > _TAIL)


def _on_levels(values: np.ndarray, step: float) -> bool:
    return levels.on_steps(values, 0, step, tolerance=min(0.02, 0.4 / step))


def _channels_agree(values: np.ndarray) -> bool:
    """The colours of a photograph have their edges in common. Stains and filters need not."""
    planes = values.swapaxes(0, 1)
    steps = (x[..., 4:] - x[..., :-4] for x in (planes, planes.swapaxes(2, 3)))
    edges = np.nan_to_num(np.hstack([step.reshape(3, -1) for step in steps]))
    limit = np.quantile(np.abs(edges), 0.99) if edges.size else 0
    products = (edges := edges.clip(-limit, limit)) @ edges.T
    sizes = np.sqrt(np.diag(products))
    return bool((products >= 0.2 * np.outer(sizes, sizes)).all())


def _is_mostly_background(values: np.ndarray, white: float = inf) -> bool:
    """Nine tenths of the pixels are dark beside the brightest, or dim and little but noise."""
    grey = np.nan_to_num(values, nan=float(np.nanmedian(values))).mean(1)
    low, high, top = np.quantile(grey, [0.05, 0.9, 0.998])
    step = np.median(np.abs(np.diff(grey))) if grey.shape[-1] > 1 else 0
    dark = 0.08 if values.shape[1] == 1 else 0.02  # Many colour photographs have a black ground.
    return bool(high - low < max(4 * step * (high < 0.25 * white), dark * (top - low)))


def _is_counts(values: np.ndarray) -> bool:
    """Whether the noise is that of whole photons, or a few sources stand on a camera's offset."""
    found, (low, middle, top) = noise.estimate(values), np.nanquantile(values, [0.002, 0.5, 0.998])
    if abs(found.variance - found.level) < 0.2 * found.level and 0.6 < found.slope < 1.5:
        return True
    return bool(low > 25 and 0 < middle - low < min(4 * found.std, (top - middle) / 3))


def _has_shot_noise(values: np.ndarray) -> bool:
    """Whether the noise is white, and its variance rises in step with the value."""
    blocks = noise.Blocks.of(values)
    levels, variances, _ = blocks.curve().T
    if len(levels) < 8 or np.median(blocks.power[0]) > 1.3 * np.median(blocks.power[2]):
        return False
    line = noise.estimate(values).at(levels)
    return bool(line[-1] > 2 * line[0] and np.median(np.abs(line / variances - 1)) < 0.1)
