"""`identify` and `restore` for photographs, page by page."""

import time
from dataclasses import replace
from importlib import import_module
from math import ceil, prod
from typing import Any

import numpy as np
import torch

from unmar import content, files, inputs
from unmar.damage import Missing
from unmar.diagnosis import Diagnosis, KnownDamage, diagnose
from unmar.errors import InputError
from unmar.files.encoding import Encoding, encode
from unmar.files.picture import stretched
from unmar.methods.base import Job, Restored
from unmar.options import Options
from unmar.priors import Prior
from unmar.progress import track
from unmar.result import Identification, Result, Snapshot, findings


def identify(picture: files.Picture, options: Options) -> list[Identification]:
    """The findings for each page."""
    found = (_examined(page, _tamed(page.pixels)[0], options) for page in picture.pages)
    return [
        Identification(**findings(diagnosis, encoding.unit)) for _, encoding, _, diagnosis in found
    ]


def restore(picture: files.Picture, options: Options, prior: Prior) -> list[Result]:
    """The result for each page."""
    began, method, draws = time.perf_counter(), options.method, options.draws
    module = import_module(f"unmar.methods.{method}")
    sizes = [ceil(options.scale) ** 2 * prod(page.pixels.shape[:2]) for page in picture.pages]
    if max(sizes) > (most := getattr(module, "MOST_PIXELS", files.MOST_PIXELS)):
        raise InputError(f"the {method} method takes {most / 1e6:g} megapixels at most; crop it")
    if draws * sum(sizes) > 4 * files.MOST_PIXELS:
        raise InputError(f"{draws} draws of so large an image would not fit in memory")
    if options.scale > 1 and picture.metadata.is_flux:
        raise InputError("a FITS image keeps its flux at another scale only as a measurement")
    pages = track(picture.pages, "pages") if picture.rest else [picture]
    return [_restored(page, options, prior, began) for page in pages]


def _examined(
    page: files.Picture, pixels: np.ndarray, options: Options
) -> tuple[torch.Tensor, Encoding, KnownDamage, Diagnosis]:
    tensor, encoding = encode(pixels, page.metadata)
    known = inputs.known_damage(tensor, encoding, options)
    tensor = _visible(tensor.to(options.device), encoding)
    return (
        tensor,
        encoding,
        known,
        diagnose(tensor, known, page.metadata.compression, encoding.hidden),
    )


def _restored(page: files.Picture, options: Options, prior: Prior, began: float) -> Result:
    (tamed, extreme), method, scale = _tamed(page.pixels), options.method, options.scale
    tensor, encoding, known, diagnosis = _examined(page, tamed, options)
    job = Job(
        tensor,
        diagnosis,
        known,
        prior,
        options.uncertainty,
        options.seed,
        options.draws,
        options.settings,
    )
    restored = import_module(f"unmar.methods.{method}").restore(job)
    if restored.stages is not None:
        diagnosis = replace(diagnosis, stages=restored.stages)
    if scale != ceil(scale):
        restored = restored.resized([round(scale * n) for n in tensor.shape[-2:]])
    untouched = restored.image is tensor and page.pixels.dtype == encoding.dtype
    pixels = page.pixels.copy() if untouched else encoding.pixels(restored.image)
    if encoding.hidden is not None and pixels.shape == page.pixels.shape:
        kept = encoding.hidden if encoding.invalid is None else encoding.hidden & ~encoding.invalid
        pixels[kept] = page.pixels[kept]
    if extreme is not None:
        extreme = stretched(extreme, pixels.shape)
        pixels[extreme] = stretched(page.pixels, pixels.shape)[extreme]
    return Result(
        **findings(diagnosis, encoding.unit),
        **_extras(restored, encoding),
        image=pixels,
        picture=files.Picture(pixels, page.metadata.restored(scale)),
        source=page,
        method=method,
        prior={"bayes": "lmrf", "tikhonov": "none"}.get(method, prior.name),
        details=restored.details,
        seed=options.seed,
        seconds=time.perf_counter() - began,
    )


def _tamed(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """A photograph with its extreme values replaced from their neighbours, and where they are."""
    if (extreme := content.extremes(pixels)) is None:
        return pixels, None
    planes = np.moveaxis(np.atleast_3d(np.where(extreme | ~np.isfinite(pixels), 0, pixels)), 2, 0)
    filled = Missing(np.asarray(np.atleast_3d(extreme).any(2))).filled(
        torch.from_numpy(planes.astype(float))
    )
    filled = filled.movedim(0, 2).reshape(pixels.shape)
    return np.where(extreme, filled.numpy(), pixels).astype(pixels.dtype), extreme


def _visible(image: torch.Tensor, encoding: Encoding) -> torch.Tensor:
    """The colour under transparent pixels is arbitrary, so it is replaced from their neighbours."""
    hidden = encoding.hidden
    return Missing(hidden).filled(image) if hidden is not None and 0 < hidden.mean() < 1 else image


def _extras(restored: Restored, encoding: Encoding) -> dict[str, Any]:
    """What a method gave besides the image, in the user's units."""
    maps = {n: encoding.measure(x, n != "std") for n, x in restored.uncertainty.items()}
    return {
        **maps,
        "draws": [encoding.pixels(draw) for draw in restored.draws],
        "history": [
            Snapshot(step, sigma, encoding.pixels(noisy), encoding.pixels(clean), psf)
            for step, sigma, noisy, clean, psf in restored.history
        ],
    }
