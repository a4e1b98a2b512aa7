"""Diagnosing and restoring one channel of a stack."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from unmar import files, inputs, stacks
from unmar.diagnosis import KnownDamage, diagnose
from unmar.errors import InputError
from unmar.files.encoding import range_of
from unmar.identification import ChannelReport
from unmar.measuring.pages import Z95, RestoredChannel, native_type, unrecorded
from unmar.methods import counts
from unmar.methods.counts.noise import quantile
from unmar.methods.counts.stars import psf_from_points
from unmar.options import Options
from unmar.priors import Prior


def given_psf(stack: stacks.Stack, options: Options) -> np.ndarray | None:
    return options.psfs[stack.channel % len(options.psfs)] if options.psfs else None


def channel_of(picture: files.Picture, stack: stacks.Stack, options: Options) -> counts.Channel:
    pages = (picture, *picture.rest)
    first, variances = pages[stack.pages.flat[0]], None
    values = stack.gathered(
        [page.pixels for page in pages], np.result_type(native_type(first), np.float32)
    )
    for index, number in np.ndenumerate(stack.pages):
        values[index][unrecorded(pages[number], options.mask)[..., stack.sample]] = np.nan
    if np.isnan(values).all():
        if len(stack.pages.flat) == len(pages) and first.channels == 1:
            raise InputError("every pixel holds NaN, an infinite value or no data")
        values[:] = 0  # One empty channel is no reason to refuse the others.
    if first.metadata.variance is not None:
        stated: list[Any] = [page.metadata.variance for page in pages]
        variances = stack.gathered(stated, np.dtype(float))
    detector = options.detector
    if options.noise is not None:
        unit = range_of(native_type(first))[1]
        span = 1 if unit > 1 else float(np.nanmax(np.abs(values))) or 1
        inputs.noise(options.noise, span)
        detector = replace(detector, std=options.noise * unit)
    return counts.Channel.of(values, detector, variances)


def restore_channel(
    picture: files.Picture, stack: stacks.Stack, options: Options, prior: Prior
) -> RestoredChannel:
    channel, psf = channel_of(picture, stack, options), given_psf(stack, options)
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
    report = report_on(channel, stack, psf, is_estimated)
    report = replace(
        report,
        settings=asdict(estimate.settings) if estimate.settings else {},
        interval=None if estimate.std is None else Z95 * quantile(estimate.std, 0.5),
    )
    return RestoredChannel(stack, estimate, channel.outlier, report)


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


def report_on(
    channel: counts.Channel, stack: stacks.Stack, psf: np.ndarray | None, is_estimated: bool
) -> ChannelReport:
    noise = channel.noise
    return ChannelReport(
        series=stack.series,
        channel=stack.channel,
        level=noise.level,
        noise=noise.std,
        gain=channel.gain,
        outliers=int(channel.outlier.sum()),
        psf=psf,
        psf_is_estimated=is_estimated,
    )
