"""`identify` and `restore`: read, diagnose, solve, and return a result."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unmar import files, inputs
from unmar.damage import Missing
from unmar.diagnosis import Diagnosis, KnownDamage, diagnose
from unmar.errors import InputError
from unmar.files.encoding import Encoding, encode
from unmar.files.operator import reusable
from unmar.inputs import Source
from unmar.methods.base import Job, Restored
from unmar.operators import BOUNDARIES
from unmar.priors import Prior, load_prior
from unmar.progress import track
from unmar.result import Identification, Result, Snapshot

# Each method, and which of `restore`'s requests it can meet.
METHODS = {
    "fast": ("uncertainty", "draws"),
    "ufodm": ("settings",),
    "bayes": ("uncertainty",),
    "tikhonov": (),
}
MOST_DRAWS = 100


@contextmanager
def _own_torch_settings() -> Iterator[None]:
    """No gradients and single precision, whatever the caller has set for work of their own."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with (
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield
    finally:
        torch.set_default_dtype(default)


@_own_torch_settings()
def identify(image: Source, *, device: str = "auto") -> Identification:
    """Say what happened to an image: a path, NumPy array, Pillow image or tensor."""
    found = []
    for page in inputs.picture(image).pages:
        tensor, encoding = encode(page.pixels, page.metadata)
        known = inputs.known_damage(tensor, encoding)
        tensor = _visible(tensor.to(inputs.device(device)), encoding)
        diagnosis = diagnose(tensor, known, page.metadata.compression, encoding.hidden)
        found.append(Identification(**_findings(diagnosis, encoding)))
    return replace(found[0], pages=tuple(found)) if len(found) > 1 else found[0]


@_own_torch_settings()
def restore(
    image: Source,
    *,
    damage: str | Iterable[str] | None = None,
    psf: Source | None = None,
    mask: Source | None = None,
    operator: Identification | KnownDamage | str | Path | None = None,
    noise: float | None = None,
    scale: float = 1,
    method: str = "fast",
    prior: Prior | str | Path = "builtin",
    boundary: str = "unknown",
    uncertainty: bool = False,
    draws: int = 0,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Identify the damage in an image and undo it. What is not given is estimated.

    Args:
        image: A path, a Pillow image, an array (height, width[, channels]) or a tensor
            ([channels, ]height, width). A stack is restored page by page.
        damage: The kinds of damage, such as "blur+jpeg" or "none", in place of identifying them.
        psf: The blur kernel, in the input's pixels, with its centre at size // 2.
        mask: True or white where pixels are missing.
        operator: An earlier result or a saved operator, in place of damage and psf.
        noise: The noise's standard deviation: on [0, 1] for integer images, else in their units.
        scale: How many times larger the output is. Its sides are rounded.
        method: "fast", "ufodm", "bayes" or "tikhonov".
        prior: A `Prior`, or a name or path that `unmar.priors.load_prior` takes.
        boundary: What the blur saw beyond the frame; see `unmar.operators.Convolution`.
        uncertainty: Also give a 95% interval and a standard deviation.
        draws: Also give this many sharp, different restorations.
        settings: For "ufodm": the fields of `unmar.methods.ufodm.Settings`.
        seed: The same seed gives the same result.
        device: "auto", "cpu" or "cuda".

    Raises:
        InputError: Something given cannot be used; the message says why.
    """
    began = time.perf_counter()
    check_choices(method, boundary, uncertainty=uncertainty, draws=draws, settings=settings)
    module, picture = import_module(f"unmar.methods.{method}"), inputs.picture(image)
    scale, seed = inputs.scale(scale), inputs.whole_number(seed, "seed", 0)
    sizes = [ceil(scale) ** 2 * prod(page.pixels.shape[:2]) for page in picture.pages]
    files.check_size(sum(sizes))
    if max(sizes) > (most := getattr(module, "MOST_PIXELS", files.MOST_PIXELS)):
        raise InputError(f"the {method} method takes {most / 1e6:g} megapixels at most; crop it")
    if draws * sum(sizes) > 4 * files.MOST_PIXELS:
        raise InputError(f"{draws} draws of so large an image would not fit in memory")
    saved = (
        reusable(operator.diagnosis.stages) if isinstance(operator, Identification) else operator
    )
    prior, place = load_prior(prior), inputs.device(device)

    def restore_page(page: files.Picture) -> Result:
        tensor, encoding = encode(page.pixels, page.metadata)
        known = inputs.known_damage(
            tensor, encoding, damage, psf, mask, saved, noise, scale, boundary
        )
        tensor = _visible(tensor.to(place), encoding)
        diagnosis = diagnose(tensor, known, page.metadata.compression, encoding.hidden)
        job = Job(tensor, diagnosis, known, prior, uncertainty, seed, draws, settings or {})
        restored = module.restore(job)
        if restored.stages is not None:
            diagnosis = replace(diagnosis, stages=restored.stages)
        if scale != ceil(scale):
            restored = restored.resized([round(scale * n) for n in tensor.shape[-2:]])
        untouched = restored.image is tensor and page.pixels.dtype == encoding.dtype
        pixels = page.pixels.copy() if untouched else encoding.pixels(restored.image)
        if encoding.hidden is not None and pixels.shape == page.pixels.shape:
            kept = (
                encoding.hidden if encoding.invalid is None else encoding.hidden & ~encoding.invalid
            )
            pixels[kept] = page.pixels[kept]
        return Result(
            **_findings(diagnosis, encoding),
            **_extras(restored, encoding, image),
            image=inputs.like(image, pixels),
            picture=files.Picture(pixels, page.metadata.restored(scale)),
            source=page,
            method=method,
            prior={"bayes": "lmrf", "tikhonov": "none"}.get(method, prior.name),
            details=restored.details,
            seed=seed,
            seconds=time.perf_counter() - began,
        )

    if not picture.rest:
        return restore_page(picture)
    return _joined([restore_page(page) for page in track(picture.pages, "pages")])


def check_choices(method: str, boundary: str, **requests: Any) -> None:
    """Refuse, before any work, a method that is unknown or cannot do what is asked."""
    if method not in METHODS:
        raise InputError(f"unknown method {method!r}; use {', '.join(METHODS)}")
    if boundary not in BOUNDARIES:
        raise InputError(f"unknown boundary {boundary!r}; use {', '.join(BOUNDARIES)}")
    if inputs.whole_number(requests["draws"], "number of draws", 0) > MOST_DRAWS:
        raise InputError(f"at most {MOST_DRAWS} draws can be made")
    for request, value in requests.items():
        if value and request not in METHODS[method]:
            able = " or ".join(name for name, meets in METHODS.items() if request in meets)
            raise InputError(f"the {method} method has no {request}; use the {able} method")
    if requests["settings"]:
        import_module("unmar.methods.ufodm").Settings.of(requests["settings"])


def _visible(image: torch.Tensor, encoding: Encoding) -> torch.Tensor:
    """The colour under transparent pixels is arbitrary, so it is replaced from their neighbours."""
    hidden = encoding.hidden
    return Missing(hidden).filled(image) if hidden is not None and 0 < hidden.mean() < 1 else image


def _findings(diagnosis: Diagnosis, encoding: Encoding) -> dict[str, Any]:
    return {
        "damage": diagnosis.stages.kinds,
        "probability": diagnosis.probability,
        "noise": diagnosis.noise.std * encoding.unit,
        "parameters": diagnosis.stages.parameters,
        "candidates": diagnosis.candidates,
        "psf": diagnosis.psf,
        "mask": missing.mask if (missing := diagnosis.stages.find(Missing)) else None,
        "diagnosis": diagnosis,
    }


def _extras(restored: Restored, encoding: Encoding, source: Source) -> dict[str, Any]:
    """What a method gave besides the image, in the user's units."""
    maps = {n: encoding.measure(x, n != "std") for n, x in restored.uncertainty.items()}
    return {
        **{name: inputs.like(source, values) for name, values in maps.items()},
        "draws": [inputs.like(source, encoding.pixels(draw)) for draw in restored.draws],
        "history": [
            Snapshot(step, sigma, encoding.pixels(noisy), encoding.pixels(clean), psf)
            for step, sigma, noisy, clean, psf in restored.history
        ],
    }


def _joined(pages: list[Result]) -> Result:
    def joined(arrays: Sequence[Any]) -> Any:
        if arrays[0] is None:
            return None
        return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else list(arrays)

    names = "image", "lower", "upper", "std"
    return replace(
        pages[0],
        **{name: joined([getattr(page, name) for page in pages]) for name in names},
        draws=[joined(draws) for draws in zip(*(page.draws for page in pages), strict=True)],
        picture=files.stacked([page.picture for page in pages]),
        pages=tuple(pages),
        seconds=pages[-1].seconds,
    )
