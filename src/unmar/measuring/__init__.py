"""`identify` and `restore` for measurements: one diagnosis for each channel of a whole stack."""

import time
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from unmar import files, inputs, stacks
from unmar.damage import KINDS, Blur, Damage, Missing, Noise, Shrinking, in_order
from unmar.diagnosis import Diagnosis
from unmar.errors import InputError
from unmar.files.encoding import check_pixels, range_of
from unmar.identification import ChannelReport, Identification, findings
from unmar.measuring.channels import channel_of, given_psf, report_on, restore_channel
from unmar.measuring.pages import RestoredChannel, assembled, native_type, residual, unrecorded
from unmar.methods.counts import storage
from unmar.operators.psf import normalised
from unmar.options import Options
from unmar.priors import Prior
from unmar.progress import track
from unmar.result import Result


def identify(picture: files.Picture, options: Options) -> list[Identification]:
    """The findings for each page."""
    reports: dict[int, list[ChannelReport]] = {}
    for stack in _stacks(picture, options):
        report = report_on(channel_of(picture, stack, options), stack, None, False)
        for number in stack.pages.flat:
            reports.setdefault(number, []).append(report)
    pages = enumerate(picture.pages)
    return [Identification(**_findings(page, reports[n], options)) for n, page in pages]


def restore(picture: files.Picture, options: Options, prior: Prior) -> list[Result]:
    """The result for each page."""
    began, options = time.perf_counter(), _resolved(options)
    found = _stacks(picture, options)
    channels = track(found, "channels") if len(found) > 1 else found
    done = [restore_channel(picture, stack, options, prior) for stack in channels]
    pages, parts = picture.pages, dict[int, list[tuple[RestoredChannel, tuple[int, ...]]]]()
    keeps_type: dict[int, bool] = {}
    for one in done:
        page, series = pages[one.stack.pages.flat[0]], one.stack.series
        noise = one.report.noise * (one.estimate.settings is not None)
        # Only deconvolution lifts values past the brightest that was recorded.
        sharpened = None if one.report.psf is None else one.estimate.values
        fits = storage.fits_type(native_type(page), noise, sharpened)
        is_divided = page.metadata.is_flux and options.scale > 1 and native_type(page).kind != "f"
        keeps_type[series] = keeps_type.get(series, True) and fits and not is_divided
        for index, number in np.ndenumerate(one.stack.pages):
            parts.setdefault(int(number), []).append((one, index))
    results = []
    for number, page in enumerate(pages):
        dtype = native_type(page)
        if not keeps_type[parts[number][0][0].stack.series]:
            dtype = np.result_type(dtype, np.float32)
        reports = [one.report for one, _ in parts[number]]
        pixels, maps = assembled(page, parts[number], dtype, options.scale)
        metadata = page.metadata.restored(options.scale)
        if dtype != native_type(page):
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
                unexplained=None if number else residual(page, parts[0]),
            )
        )
    return results


def _resolved(options: Options) -> Options:
    """With PSFs that sum to one and a mask that is true where missing, from any saved operator."""
    stages = options.saved.stages if options.saved else Damage()
    blur, lost, mask = stages.find(Blur), stages.find(Missing), options.mask
    mask = lost.mask if lost and not lost.estimated and mask is None else inputs.mask(mask)
    psfs = [normalised(psf) for psf in ([blur.psf] if blur else options.psfs)]
    return replace(options, psfs=psfs, mask=mask)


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
        if (psf := given_psf(stack, options)) is not None:
            inputs.check_psf(psf, shape)
            if psf.ndim > stack.pages.ndim + 1:
                raise InputError("a 3-D PSF needs a volume, and this image has no axis of depth")
    return found


def _findings(
    page: files.Picture, reports: list[ChannelReport], options: Options
) -> dict[str, Any]:
    psf, lost = reports[0].psf, np.asarray(unrecorded(page, options.mask).any(2))
    stages = in_order(
        Shrinking(options.scale) if options.scale > 1 else None,
        None
        if psf is None
        else Blur(psf.sum(tuple(range(psf.ndim - 2))), boundary=options.boundary),
        Missing(lost) if lost.any() else None,
    )
    odds = {kind: inf if kind in stages.kinds else -inf for kind in KINDS}
    stated = {"blur", "lowres", *["missing"] * (options.mask is not None)} & set(stages.kinds)
    noise = Noise(reports[0].noise / range_of(native_type(page))[1])
    found = findings(Diagnosis(stages, noise, odds, frozenset(stated)), 1)
    return found | {"psf": psf, "content": "measurement", "channels": tuple(reports)}
