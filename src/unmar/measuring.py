"""`identify` and `restore` for measurements: one diagnosis for each channel of a whole stack."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from math import inf
from typing import Any

import numpy as np
import torch

from unmar import files, inputs, stacks
from unmar.damage import KINDS, Blur, Missing, Noise, Shrinking, in_order
from unmar.diagnosis import Diagnosis, KnownDamage, diagnose
from unmar.errors import InputError
from unmar.files.encoding import check_pixels, gaps_of, range_of
from unmar.files.picture import stretched
from unmar.methods import counts
from unmar.methods.counts import storage
from unmar.methods.counts.noise import quantile
from unmar.methods.counts.stars import psf_from_points
from unmar.operators import Convolution
from unmar.priors import Prior
from unmar.progress import track
from unmar.result import ChannelReport, Identification, Result, findings

_Z95 = 1.96


@dataclass(frozen=True)
class Options:
    """What the user knows and wants. There is no PSF, one for all channels, or one for each.

    `noise` is on [0, 1] for integer images, and takes the place of the detector's `std`.
    """

    device: torch.device
    kinds: frozenset[str] | None = None
    psfs: Sequence[np.ndarray] = ()
    mask: np.ndarray | None = None
    noise: float | None = None
    detector: counts.Detector = counts.Detector()  # noqa: RUF009
    scale: float = 1
    method: str = "fast"
    boundary: str = "unknown"
    uncertainty: bool = False
    seed: int = 0


@dataclass(frozen=True)
class _Done:
    """A channel's restored frames at the input's size, and what is to be said of them."""

    stack: stacks.Stack
    estimate: counts.Estimate
    outlier: np.ndarray
    report: ChannelReport


def identify(picture: files.Picture, options: Options) -> list[Identification]:
    """The findings for each page."""
    reports: dict[int, list[ChannelReport]] = {}
    for stack in _stacks(picture, options):
        report = _report(_channel(picture, stack, options), stack, None, False)
        for number in stack.pages.flat:
            reports.setdefault(number, []).append(report)
    pages = enumerate(picture.pages)
    return [Identification(**_findings(page, reports[n], options)) for n, page in pages]


def restore(picture: files.Picture, options: Options, prior: Prior) -> list[Result]:
    """The result for each page."""
    began, found = time.perf_counter(), _stacks(picture, options)
    channels = track(found, "channels") if len(found) > 1 else found
    done = [_restored(picture, stack, options, prior) for stack in channels]
    pages, parts = picture.pages, dict[int, list[tuple[_Done, tuple[int, ...]]]]()
    keeps_type: dict[int, bool] = {}
    for one in done:
        page, series = pages[one.stack.pages.flat[0]], one.stack.series
        noise = one.report.noise * (one.estimate.settings is not None)
        fits = storage.fits_type(one.estimate.values, _native(page), noise)
        is_divided = page.metadata.is_flux and options.scale > 1 and _native(page).kind != "f"
        keeps_type[series] = keeps_type.get(series, True) and fits and not is_divided
        for index, number in np.ndenumerate(one.stack.pages):
            parts.setdefault(int(number), []).append((one, index))
    results = []
    for number, page in enumerate(pages):
        dtype = _native(page)
        if not keeps_type[parts[number][0][0].stack.series]:
            dtype = np.result_type(dtype, np.float32)
        reports = [one.report for one, _ in parts[number]]
        pixels, maps = _assembled(page, parts[number], dtype, options.scale)
        metadata = page.metadata.restored(options.scale)
        if dtype != _native(page):
            metadata = replace(metadata, tiff=replace(metadata.tiff, white=None))
        uses_prior = any(report.settings.get("share") for report in reports)
        results.append(
            Result(
                **_findings(page, reports, options),
                **maps,
                image=pixels,
                picture=files.Picture(pixels, metadata),
                source=page,
                method=options.method,
                prior=prior.name if uses_prior else "none",
                details=reports[0].settings,
                seed=options.seed,
                seconds=time.perf_counter() - began,
                unexplained=None if number else _residual(page, parts[0]),
            )
        )
    return results


def _stacks(picture: files.Picture, options: Options) -> list[stacks.Stack]:
    """The channels, once all that was given is seen to suit them."""
    pages = picture.pages
    for page in pages:
        check_pixels(page.pixels, most_channels=inf)
    found = stacks.of(picture, any(psf.ndim == 3 for psf in options.psfs))
    count = max(stack.channel for stack in found) + 1
    if len(options.psfs) not in (0, 1, count):
        raise InputError(
            f"there are {len(options.psfs)} PSFs for {count} channels; give one, or one for each"
        )
    if options.method == "richardson-lucy" and not (
        options.psfs or "blur" in (options.kinds or ())
    ):
        raise InputError(
            "the richardson-lucy method needs a PSF; give one, or state that there is blur"
        )
    for stack in found:
        shape = pages[stack.pages.flat[0]].pixels.shape[:2]
        inputs.check_mask(options.mask, shape)
        if (psf := _given_psf(stack, options)) is not None:
            inputs.check_psf(psf, shape)
            if psf.ndim > stack.pages.ndim + 1:
                raise InputError("a 3-D PSF needs a volume, and this image has no axis of depth")
    return found


def _given_psf(stack: stacks.Stack, options: Options) -> np.ndarray | None:
    return options.psfs[stack.channel % len(options.psfs)] if options.psfs else None


def _native(page: files.Picture) -> np.dtype:
    return np.dtype("u1") if page.pixels.dtype == bool else page.pixels.dtype.newbyteorder("=")


def _lost(page: files.Picture, options: Options) -> np.ndarray:
    """True for each value that was not recorded, as (height, width, channels)."""
    pixels, layout = np.atleast_3d(page.pixels), page.metadata.tiff
    lost, shown = ~np.isfinite(pixels), layout.mask_for(pixels.shape)
    if (gaps := gaps_of(pixels, layout.no_data)) is not None:
        lost |= gaps
    for marks in options.mask, None if shown is None else ~shown:
        lost |= False if marks is None else marks[..., None]
    return lost


def _channel(picture: files.Picture, stack: stacks.Stack, options: Options) -> counts.Channel:
    pages = (picture, *picture.rest)
    first, variances = pages[stack.pages.flat[0]], None
    values = stack.gathered(
        [page.pixels for page in pages], np.result_type(_native(first), np.float32)
    )
    for index, number in np.ndenumerate(stack.pages):
        values[index][_lost(pages[number], options)[..., stack.sample]] = np.nan
    if np.isnan(values).all():
        if len(stack.pages.flat) == len(pages) and first.channels == 1:
            raise InputError("every pixel holds NaN, an infinite value or no data")
        values[:] = 0  # One empty channel is no reason to refuse the others.
    if first.metadata.variance is not None:
        stated: list[Any] = [page.metadata.variance for page in pages]
        variances = stack.gathered(stated, np.dtype(float))
    detector = options.detector
    if options.noise is not None:
        unit = range_of(_native(first))[1]
        span = 1 if unit > 1 else float(np.nanmax(np.abs(values))) or 1
        inputs.noise(options.noise, span)
        detector = replace(detector, std=options.noise * unit)
    return counts.Channel.of(values, detector, variances)


def _restored(picture: files.Picture, stack: stacks.Stack, options: Options, prior: Prior) -> _Done:
    channel, psf = _channel(picture, stack, options), _given_psf(stack, options)
    is_estimated = psf is None and "blur" in (options.kinds or ())
    psf = _estimated_psf(channel, options.device) if is_estimated else psf
    estimate = counts.restore(
        channel,
        psf if psf is None or psf.ndim == stack.pages.ndim + 1 else psf[None],
        prior,
        options.device,
        plain=options.method == "richardson-lucy",
        boundary=options.boundary,
        uncertainty=options.uncertainty,
        seed=options.seed,
    )
    report = _report(channel, stack, psf, is_estimated)
    report = replace(
        report,
        settings=asdict(estimate.settings) if estimate.settings else {},
        interval=None if estimate.std is None else _Z95 * quantile(estimate.std, 0.5),
    )
    return _Done(stack, estimate, channel.outlier, report)


def _estimated_psf(channel: counts.Channel, device: torch.device) -> np.ndarray:
    """From point sources or, where there are none, from edges, as for a photograph."""
    frame = channel.counts((len(channel.values) // 2,), None, torch.device("cpu")).values
    if (psf := psf_from_points(frame.numpy())) is not None:
        return psf
    plane = max(frame.reshape(-1, *frame.shape[-2:]), key=lambda x: float(x.std()))
    low, high = (quantile(plane.numpy(), share) for share in (0.001, 0.999))
    image = (0.05 + 0.9 * (plane - low) / (high - low or 1)).clamp(0, 1)[None, None].to(device)
    psf = diagnose(image, KnownDamage(frozenset({"blur"}))).psf
    return np.ones((1, 1)) if psf is None else psf


def _report(
    channel: counts.Channel, stack: stacks.Stack, psf: np.ndarray | None, is_estimated: bool
) -> ChannelReport:
    noise = channel.noise
    # A slope that adds so little over the whole range cannot be told from none.
    is_poisson = (
        noise.slope > channel.model.slope / 2
        and noise.slope * np.ptp(channel.values) > 0.2 * noise.variance
    )
    return ChannelReport(
        series=stack.series,
        channel=stack.channel,
        level=noise.level,
        noise=noise.std,
        gain=1 / noise.slope if is_poisson else None,
        outliers=int(channel.outlier.sum()),
        psf=psf,
        psf_is_estimated=is_estimated,
    )


def _findings(
    page: files.Picture, reports: list[ChannelReport], options: Options
) -> dict[str, Any]:
    psf, lost = reports[0].psf, _lost(page, options).any(2)
    stages = in_order(
        Shrinking(options.scale) if options.scale > 1 else None,
        None
        if psf is None
        else Blur(psf.sum(tuple(range(psf.ndim - 2))), boundary=options.boundary),
        Missing(lost) if lost.any() else None,
    )
    odds = {kind: inf if kind in stages.kinds else -inf for kind in KINDS}
    stated = {"blur", "lowres", *["missing"] * (options.mask is not None)} & set(stages.kinds)
    noise = Noise(reports[0].noise / range_of(_native(page))[1])
    found = findings(Diagnosis(stages, noise, odds, frozenset(stated)), 1)
    return found | {"psf": psf, "content": "measurement", "channels": tuple(reports)}


def _assembled(
    page: files.Picture, parts: list[tuple[_Done, tuple[int, ...]]], dtype: np.dtype, scale: float
) -> tuple[np.ndarray, dict[str, Any]]:
    """A page's pixels, and any intervals in the units of noise levels."""
    given, layout = np.atleast_3d(page.pixels), page.metadata.tiff
    size = tuple(round(scale * n) for n in given.shape[:2])
    area = size[0] * size[1] / given[..., 0].size if page.metadata.is_flux else 1
    least, unit = range_of(_native(page))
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
            lower = np.maximum(centre - _Z95 * std, np.minimum(floor, centre))
            for name, values in ("lower", lower), ("upper", centre + _Z95 * std), ("std", std):
                maps.setdefault(name, []).append((values / unit).astype(np.float32))
    shape = *size, *page.pixels.shape[2:]
    return np.dstack(planes).reshape(shape), {
        k: np.dstack(v).reshape(shape) for k, v in maps.items()
    }


def _beside(mark: float, dtype: np.dtype) -> float:
    return mark + 1 if mark < np.iinfo(dtype).max else mark - 1


def _residual(page: files.Picture, parts: list[tuple[_Done, tuple[int, ...]]]) -> np.ndarray:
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
    lost = _lost(page, Options(torch.device("cpu")))
    return (np.where(lost, 0, np.dstack(planes)) / range_of(_native(page))[1]).astype(np.float32)
