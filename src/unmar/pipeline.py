"""`identify` and `restore`: read, diagnose, solve, and return a result."""

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unmar import files, inputs
from unmar.blind import Diagnosis, Told, diagnose
from unmar.errors import InputError
from unmar.files.encoding import Encoding, encode
from unmar.files.reading import check_size
from unmar.inputs import Source
from unmar.methods import fast
from unmar.priors import BuiltinPrior, Prior
from unmar.result import Identification, Result

METHODS = {"fast": fast.restore}


def identify(image: Source, *, device: str = "auto") -> Identification:
    """Say what happened to an image: a path, NumPy array, Pillow image or tensor."""
    picture = inputs.picture(image)
    tensor, encoding = encode(picture.pixels)
    with torch.no_grad():
        diagnosis = diagnose(tensor.to(inputs.device(device)), Told(), picture.metadata.compression)
    return Identification(**_findings(diagnosis, encoding))


def restore(
    image: Source,
    *,
    damage: str | Iterable[str] | None = None,
    psf: Source | None = None,
    mask: Source | None = None,
    noise: float | None = None,
    scale: int = 1,
    method: str = "fast",
    prior: Prior | str | Path = "builtin",
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Identify the damage in an image and undo it. What is not given is estimated.

    Args:
        image: A path, a Pillow image, an array (height, width[, channels]) or a tensor
            ([channels, ]height, width).
        damage: The kinds of damage, such as "blur+jpeg" or "none", in place of identifying them.
        psf: The blur kernel, in the input's pixels, with its centre at size // 2.
        mask: True or white where pixels are missing.
        noise: The noise's standard deviation: on [0, 1] for integer images, else in their units.
        scale: How many times larger the output is.
        method: "fast".
        prior: "builtin", the path of weights made by `training/`, or a `Prior`.
        seed: The same seed gives the same result.
        device: "auto", "cpu" or "cuda".

    Raises:
        InputError: Something given cannot be used; the message says why.
    """
    began = time.perf_counter()
    if method not in METHODS:
        raise InputError(f"unknown method {method!r}; use {', '.join(METHODS)}")
    picture = inputs.picture(image)
    tensor, encoding = encode(picture.pixels)
    tensor, shape = tensor.to(inputs.device(device)), tuple(tensor.shape[-2:])
    told = Told(
        inputs.kinds(damage),
        inputs.psf(psf, shape),
        inputs.mask(mask, tensor),
        inputs.noise(noise, encoding.unit),
        inputs.whole_number(scale, "scale", 1),
    )
    check_size(*(told.scale * n for n in shape))
    rng = np.random.default_rng(inputs.whole_number(seed, "seed", 0))
    prior = load_prior(prior)
    with torch.no_grad():
        diagnosis = diagnose(tensor, told, picture.metadata.compression)
        restored, kernel = METHODS[method](tensor, diagnosis, told, prior, rng)
    untouched = restored is tensor and picture.pixels.dtype == encoding.dtype
    pixels = picture.pixels.copy() if untouched else encoding.pixels(restored)
    dpi = picture.metadata.dpi and (
        scale * picture.metadata.dpi[0],
        scale * picture.metadata.dpi[1],
    )
    return Result(
        **_findings(replace(diagnosis, psf=kernel), encoding),
        image=inputs.like(image, pixels),
        picture=files.Picture(pixels, replace(picture.metadata, compression=None, dpi=dpi)),
        method=method,
        prior=prior.name,
        seed=seed,
        seconds=time.perf_counter() - began,
    )


def load_prior(prior: Prior | str | Path) -> Prior:
    if isinstance(prior, Prior):
        return prior
    return _builtin_prior() if prior == "builtin" else BuiltinPrior(prior)


_builtin_prior = cache(BuiltinPrior)


def _findings(diagnosis: Diagnosis, encoding: Encoding) -> dict[str, Any]:
    return {
        "damage": diagnosis.damage,
        "probability": diagnosis.probability,
        "noise": diagnosis.noise * encoding.unit,
        "parameters": diagnosis.parameters,
        "candidates": diagnosis.candidates,
        "psf": diagnosis.psf,
        "mask": diagnosis.missing,
    }
