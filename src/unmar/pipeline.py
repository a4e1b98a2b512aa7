"""`identify` and `restore`: read, diagnose, solve, and return a result."""

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from unmar import files, inputs
from unmar.blind import Diagnosis, Told, diagnose
from unmar.errors import InputError
from unmar.files.encoding import Encoding, encode
from unmar.files.reading import check_size
from unmar.inputs import Source
from unmar.methods.base import Job
from unmar.operators import BOUNDARIES
from unmar.priors import BuiltinPrior, Prior
from unmar.result import Identification, Result

METHODS = "fast", "bayes", "tikhonov"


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
    boundary: str = "unknown",
    uncertainty: bool = False,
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
        method: "fast", "bayes" or "tikhonov".
        prior: "builtin", the path of weights made by `training/`, or a `Prior`.
        boundary: What the blur saw beyond the frame; see `unmar.operators.Convolution`.
        uncertainty: Also give a 95% interval and a standard deviation. It needs "bayes".
        seed: The same seed gives the same result.
        device: "auto", "cpu" or "cuda".

    Raises:
        InputError: Something given cannot be used; the message says why.
    """
    began = time.perf_counter()
    if method not in METHODS:
        raise InputError(f"unknown method {method!r}; use {', '.join(METHODS)}")
    if boundary not in BOUNDARIES:
        raise InputError(f"unknown boundary {boundary!r}; use {', '.join(BOUNDARIES)}")
    if uncertainty and method != "bayes":
        raise InputError(f"the {method} method gives no uncertainty; use the bayes method")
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
    seed, prior = inputs.whole_number(seed, "seed", 0), load_prior(prior)
    with torch.no_grad():
        diagnosis = diagnose(tensor, told, picture.metadata.compression)
        job = Job(tensor, diagnosis, told, prior, boundary, uncertainty, seed)
        restored = import_module(f"unmar.methods.{method}").restore(job)
    untouched = restored.image is tensor and picture.pixels.dtype == encoding.dtype
    pixels = picture.pixels.copy() if untouched else encoding.pixels(restored.image)
    maps: dict[str, Any] = {
        name: inputs.like(image, encoding.measure(x, name != "std"))
        for name, x in restored.uncertainty.items()
    }
    dpi = picture.metadata.dpi and (
        scale * picture.metadata.dpi[0],
        scale * picture.metadata.dpi[1],
    )
    return Result(
        **_findings(replace(diagnosis, psf=restored.psf), encoding),
        image=inputs.like(image, pixels),
        picture=files.Picture(pixels, replace(picture.metadata, compression=None, dpi=dpi)),
        method=method,
        prior={"bayes": "lmrf", "tikhonov": "none"}.get(method, prior.name),
        details=restored.details,
        **maps,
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
