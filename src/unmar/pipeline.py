"""`identify` and `restore`: read, diagnose, solve, and return a result."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib import import_module
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unmar import __version__, files, inputs, measuring, photographs, stacks
from unmar import content as contents
from unmar.diagnosis import KnownDamage
from unmar.errors import InputError
from unmar.files import fits
from unmar.files.encoding import range_of
from unmar.identification import Identification, channels_of
from unmar.inputs import Source
from unmar.operators import BOUNDARIES
from unmar.options import Amounts, Options
from unmar.priors import Prior, load_prior
from unmar.result import Result, joined

# Each method, and which of `restore`'s requests it can meet.
METHODS = {
    "fast": ("uncertainty", "draws", "region"),
    "richardson-lucy": ("uncertainty",),
    "ufodm": ("settings",),
    "bayes": ("uncertainty", "region"),
    "tikhonov": ("region",),
}
MOST_DRAWS = 100
_PATHS = {"photo": photographs, "measurement": measuring}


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
            torch.autocast("mps", enabled=False),
        ):
            yield
    finally:
        torch.set_default_dtype(default)


@_own_torch_settings()
def identify(
    image: Source,
    *,
    content: str = "auto",
    region: Source | Sequence[int] | None = None,
    device: str = "auto",
) -> Identification:
    """Say what happened to an image, or to a region of it. The arguments are as in `restore`."""
    picture = inputs.picture(image)
    options = Options(inputs.device(device), region=inputs.region(region))
    chosen, options = _path(picture, content, options)
    found: list[Identification] = _PATHS[chosen].identify(picture, options)
    if len(found) == 1:
        return found[0]
    return replace(found[0], pages=tuple(found), channels=channels_of(found))


@_own_torch_settings()
def restore(
    image: Source,
    *,
    content: str = "auto",
    axes: str | None = None,
    damage: str | Iterable[str] | None = None,
    add: str | Iterable[str] | None = None,
    psf: Source | Sequence[Source] | None = None,
    mask: Source | None = None,
    region: Source | Sequence[int] | None = None,
    operator: Identification | KnownDamage | str | Path | None = None,
    noise: float | None = None,
    gain: float | None = None,
    read_noise: float | None = None,
    offset: float | None = None,
    scale: float = 1,
    strength: float = 1,
    denoise_brightness: float = 1,
    denoise_colour: float = 1,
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
            ([channels, ]height, width). A stack of photographs is restored page by page.
        content: "photo", "measurement" for linear data whose values must stay true, or "auto".
        axes: Names the axes of a measurement's array, such as "ZYX" or "TCZYX".
        damage: The kinds of damage, such as "blur+jpeg" or "none", in place of identifying them.
        add: Kinds of damage to undo as well as those that are identified.
        psf: The blur kernel, in the input's pixels, with its centre at size // 2, or a shape such
            as "disc:4" or "line:12,30". For a measurement it may have three axes, or be a list
            with one for each channel.
        mask: True or white where pixels are missing, besides any that are found.
        region: Examine and restore only here: (x, y, width, height), or true or white in an image.
        operator: An earlier result or a saved operator, in place of damage and psf.
        noise: The noise's standard deviation: on [0, 1] for integer images, else in their units.
        gain: A measurement's electrons per unit.
        read_noise: A measurement's read noise, in electrons.
        offset: The value of no light, which is 0 by default. It goes with `read_noise`.
        scale: How many times larger the output is. Its sides are rounded.
        strength: From 0, which gives the input, to 1, which gives the whole restoration.
        denoise_brightness: How much of the noise in brightness to remove, from 0 to 1.
        denoise_colour: How much of the noise in colour to remove, from 0 to 1.
        method: "fast", "richardson-lucy", "ufodm", "bayes" or "tikhonov".
        prior: A `Prior`, or a name or path that `unmar.priors.load_prior` takes.
        boundary: What the blur saw beyond the frame; see `unmar.operators.Convolution`.
        uncertainty: Also give a 95% interval and a standard deviation.
        draws: Also give this many sharp, different restorations.
        settings: For "ufodm": the fields of `unmar.methods.ufodm.Settings`.
        seed: The same seed gives the same result.
        device: "auto", "cpu", "cuda" or "mps".

    Raises:
        InputError: Something given cannot be used; the message says why.
    """
    began = time.perf_counter()
    requests = {"uncertainty": uncertainty, "draws": draws, "settings": settings}
    check_choices(method, boundary, **requests, region=region is not None)
    seed = inputs.whole_number(seed, "seed", 0)
    picture = inputs.picture(image) if axes is None else stacks.from_axes(inputs.array(image), axes)
    saved = operator.operator if isinstance(operator, Identification) else operator
    options = Options(
        device=inputs.device(device),
        saved=inputs.saved_operator(saved, damage, psf),
        kinds=inputs.kinds(damage),
        added=inputs.kinds(add) or frozenset(),
        psfs=inputs.psfs(psf, seed),
        region=inputs.region(region),
        amounts=inputs.amounts(strength, denoise_brightness, denoise_colour),
        mask=None if mask is None else inputs.plane(mask, "mask"),
        noise=noise,
        detector=inputs.detector(gain, read_noise, offset, noise),
        scale=inputs.scale(scale),
        method=method,
        boundary=boundary,
        uncertainty=uncertainty,
        draws=draws,
        settings=settings or {},
        seed=seed,
    )
    files.check_size(ceil(scale) ** 2 * sum(prod(page.pixels.shape[:2]) for page in picture.pages))
    if scale > 1 and picture.metadata.fits is not None:
        fits.check_scalable(picture.metadata.fits)
    chosen, options = _path(picture, content, options, has_axes=axes is not None)
    pages = _PATHS[chosen].restore(picture, options, load_prior(prior))
    shapes = filter(inputs.is_shape, psf if isinstance(psf, list | tuple) else [psf])
    controls = {**asdict(options.amounts), "add": sorted(options.added), "psf": list(shapes)}
    result = joined([_recorded(replace(page, controls=controls)) for page in pages])
    return replace(_like(image, axes, result), seconds=time.perf_counter() - began)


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
            general = (name for name in METHODS if name != "richardson-lucy")  # It needs a PSF.
            able = " or ".join(name for name in general if request in METHODS[name])
            raise InputError(f"the {method} method has no {request}; use the {able} method")
    if requests["settings"]:
        import_module("unmar.methods.ufodm").Settings.of(requests["settings"])


def _path(
    picture: files.Picture, content: str, options: Options, has_axes: bool = False
) -> tuple[str, Options]:
    """A control of taste never turns a measurement into a photograph: it is refused."""
    chosen, options = contents.choose(picture, content, options, has_axes)
    if chosen == "photo":
        return chosen, options
    requests = {
        "a region": options.region is not None,
        "a strength or an amount of noise": options.amounts != Amounts(),
        "adding a kind other than blur": bool(options.added - {"blur"}),
    }
    for request in filter(requests.get, requests):
        raise InputError(
            f"{request} is only for photographs, and this image is treated as a measurement, "
            "whose values must stay true; if it is a picture to look at, set the content to photo"
        )
    return chosen, replace(options, kinds=options.added.union(options.kinds or ()))


def _recorded(page: Result) -> Result:
    """With its settings and its uncertainty, for a FITS file to hold."""
    lines = [f"version={__version__} content={page.content} method={page.method} seed={page.seed}"]
    lines += [
        f"damage: {page.verdict}",
        f"prior={Path(page.prior).name} scale={page.picture.metadata.scale}",
    ]
    lines += [" ".join(page.limits)]
    for channel in page.channels:
        lines += [str(channel), " ".join(f"{k}={v}" for k, v in channel.settings.items())]
    lines += [] if page.channels else [f"noise={page.noise:.3g}"]
    std = None
    if isinstance(page.std, np.ndarray):
        dtype = page.source.pixels.dtype
        std = page.std if dtype.kind in "fb" else page.std * np.float32(range_of(dtype)[1])
    metadata = replace(page.picture.metadata, std=std, history=tuple(filter(None, lines)))
    return replace(page, picture=replace(page.picture, metadata=metadata))


def _like(source: Source, axes: str | None, result: Result) -> Result:
    """The result, with its arrays in the form of the source."""

    def shaped(values: Any) -> Any:
        if axes is None:
            return inputs.like(source, values)
        values = stacks.to_axes(values, axes, inputs.array(source).shape)
        return (
            torch.from_numpy(values).to(source.device)
            if isinstance(source, torch.Tensor)
            else values
        )

    arrays = {name: getattr(result, name) for name in ("image", "lower", "upper", "std")}
    changed = {name: shaped(x) for name, x in arrays.items() if x is not None}
    return replace(result, **changed, draws=[shaped(draw) for draw in result.draws])
