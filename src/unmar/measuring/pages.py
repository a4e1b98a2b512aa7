"""Between the pages of a file and the channels that are restored."""

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from unmar import files, stacks
from unmar.files.encoding import gaps_of, range_of
from unmar.files.picture import stretched
from unmar.identification import ChannelReport
from unmar.methods import counts
from unmar.methods.counts import storage
from unmar.operators import Convolution

Z95 = 1.96


@dataclass(frozen=True)
class RestoredChannel:
    """A channel's restored frames at the input's size, and what is to be said of them."""

    stack: stacks.Stack
    estimate: counts.Estimate
    outlier: np.ndarray
    report: ChannelReport


def native_type(page: files.Picture) -> np.dtype:
    return np.dtype("u1") if page.pixels.dtype == bool else page.pixels.dtype.newbyteorder("=")


def unrecorded(page: files.Picture, mask: np.ndarray | None) -> np.ndarray:
    """True for each value that was not recorded, as (height, width, channels)."""
    pixels, layout = np.atleast_3d(page.pixels), page.metadata.tiff
    lost, shown = ~np.isfinite(pixels), layout.mask_for(pixels.shape)
    if (gaps := gaps_of(pixels, layout.no_data)) is not None:
        lost |= gaps
    for marks in mask, None if shown is None else ~shown:
        lost |= False if marks is None else marks[..., None]
    return lost


def assembled(
    page: files.Picture,
    parts: list[tuple[RestoredChannel, tuple[int, ...]]],
    dtype: np.dtype,
    scale: float,
) -> tuple[np.ndarray, dict[str, Any]]:
    """A page's pixels, and any intervals in the units of noise levels."""
    given, layout = np.atleast_3d(page.pixels), page.metadata.tiff
    size = tuple(round(scale * n) for n in given.shape[:2])
    area = size[0] * size[1] / given[..., 0].size if page.metadata.is_flux else 1
    least, unit = range_of(native_type(page))
    gaps, shown = gaps_of(given, layout.no_data), layout.mask_for(given.shape)
    planes, maps = [], dict[str, list[np.ndarray]]()
    for one, index in parts:
        sample, plane, kept = one.stack.sample, one.estimate.values[index], one.outlier[index]
        kept = kept if gaps is None else kept | gaps[..., sample]
        kept = kept if shown is None else kept | ~shown
        own = given[..., sample]
        if scale > 1:
            plane, kept, own = (
                storage.enlarged(plane, size) / area,
                stretched(kept, size),
                stretched(own, size),
            )
        stored = storage.rounded(plane, dtype)
        if gaps is not None and dtype.kind != "f":  # A restored value must not come to mean a gap.
            stored[stored == layout.no_data] = _beside(layout.no_data or 0, dtype)
        stored[kept] = own[kept] / area if area != 1 else own[kept]
        planes.append(stored)
        if one.estimate.std is not None:
            std = one.estimate.std[index]
            std = stretched(std, size) / area if scale > 1 else std
            centre = stored.astype(np.float64) - least
            floor = -least if one.estimate.values[index].min() >= 0 else -inf
            lower = np.maximum(centre - Z95 * std, np.minimum(floor, centre))
            for name, values in ("lower", lower), ("upper", centre + Z95 * std), ("std", std):
                maps.setdefault(name, []).append((values / unit).astype(np.float32))
    shape = *size, *page.pixels.shape[2:]
    return np.dstack(planes).reshape(shape), {
        k: np.dstack(v).reshape(shape) for k, v in maps.items()
    }


def _beside(mark: float, dtype: np.dtype) -> float:
    return mark + 1 if mark < np.iinfo(dtype).max else mark - 1


def residual(
    page: files.Picture, parts: list[tuple[RestoredChannel, tuple[int, ...]]]
) -> np.ndarray:
    """The first page minus its estimate blurred again, in the units of noise levels."""
    planes = []
    for one, (frame, *depth) in parts:
        x, psf = one.estimate.values[frame], one.report.psf
        if psf is not None and psf.ndim == 3:
            near = np.pad(np.arange(len(x)), len(psf), "symmetric")[
                depth[0] + len(psf) + len(psf) // 2 - np.arange(len(psf))
            ]
            x = sum(Convolution(taps, x.shape[1:])(x[z]) for taps, z in zip(psf, near, strict=True))
        else:
            x = x[tuple(depth)] if psf is None else Convolution(psf, x.shape[-2:])(x[tuple(depth)])
        own = np.atleast_3d(page.pixels)[..., one.stack.sample]
        planes.append(np.where(one.outlier[(frame, *depth)], 0, own - x))
    lost = unrecorded(page, None)
    return (np.where(lost, 0, np.dstack(planes)) / range_of(native_type(page))[1]).astype(
        np.float32
    )
