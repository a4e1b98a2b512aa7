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

from unmar import __version__, files, inputs, measuring, stacks
from unmar import content as contents
from unmar.damage import Blur, Missing
from unmar.diagnosis import KnownDamage, diagnose
from unmar.errors import InputError
from unmar.files import fits
from unmar.files.encoding import Encoding, encode, range_of
from unmar.files.picture import stretched
from unmar.inputs import Source
from unmar.methods.base import Job, Restored
from unmar.operators import BOUNDARIES
from unmar.operators.psf import normalised
from unmar.priors import Prior, load_prior
from unmar.progress import track
from unmar.result import Identification, Result, Snapshot, channels_of, findings, joined

# Each method, and which of `restore`'s requests it can meet.
METHODS = {
    "fast": ("uncertainty", "draws"),
    "richardson-lucy": ("uncertainty",),
    "ufodm": ("settings",),
    "bayes": ("uncertainty",),
    "tikhonov": (),
}
MEASURING_METHODS = "fast", "richardson-lucy"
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
def identify(image: Source, *, content: str = "auto", device: str = "auto") -> Identification:
    """Say what happened to an image: a path, NumPy array, Pillow image or tensor."""
    check_content(content)
    picture, place = inputs.picture(image), inputs.device(device)

    def identify_page(page: files.Picture) -> Identification:
        tensor, encoding = encode(_tamed(page.pixels)[0], page.metadata)
        known = inputs.known_damage(tensor, encoding, kinds)
        tensor = _visible(tensor.to(place), encoding)
        diagnosis = diagnose(tensor, known, page.metadata.compression, encoding.hidden)
        return Identification(**findings(diagnosis, encoding.unit))

    looks = contents.of(picture)
    if (looks if content == "auto" else content) == "measurement":
        found = measuring.identify(picture, measuring.Options(place))
    else:
        kinds = None if _may_guess(picture, looks, content) else "none"
        found = [identify_page(page) for page in picture.pages]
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
    psf: Source | Sequence[Source] | None = None,
    mask: Source | None = None,
    operator: Identification | KnownDamage | str | Path | None = None,
    noise: float | None = None,
    gain: float | None = None,
    read_noise: float | None = None,
    offset: float | None = None,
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
            ([channels, ]height, width). A stack of photographs is restored page by page.
        content: "photo", "measurement" for linear data whose values must stay true, or "auto".
        axes: Names the axes of a measurement's array, such as "ZYX" or "TCZYX".
        damage: The kinds of damage, such as "blur+jpeg" or "none", in place of identifying them.
        psf: The blur kernel, in the input's pixels, with its centre at size // 2. For a
            measurement it may have three axes, or be a list with one for each channel.
        mask: True or white where pixels are missing.
        operator: An earlier result or a saved operator, in place of damage and psf.
        noise: The noise's standard deviation: on [0, 1] for integer images, else in their units.
        gain: A measurement's electrons per unit.
        read_noise: A measurement's read noise, in electrons.
        offset: The value of no light, which is 0 by default. It goes with `read_noise`.
        scale: How many times larger the output is. Its sides are rounded.
        method: "fast", "richardson-lucy", "ufodm", "bayes" or "tikhonov".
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
    check_content(content)
    picture = inputs.picture(image) if axes is None else stacks.from_axes(inputs.array(image), axes)
    scale, seed = inputs.scale(scale), inputs.whole_number(seed, "seed", 0)
    sizes = [ceil(scale) ** 2 * prod(page.pixels.shape[:2]) for page in picture.pages]
    files.check_size(sum(sizes))
    kinds, psfs = inputs.kinds(damage), inputs.psfs(psf)
    detector = inputs.detector(gain, read_noise, offset, noise)
    saved = inputs.saved_operator(
        operator.operator if isinstance(operator, Identification) else operator, damage, psf
    )
    needs = {
        f"the {method} method": method == "richardson-lucy",
        "a gain or read noise": (gain, read_noise) != (None, None),
        "a 3-D PSF or several PSFs": len(psfs) > 1 or any(kernel.ndim == 3 for kernel in psfs),
        "naming the axes": axes is not None,
    }
    looks = contents.of(picture)
    chosen = _chosen(content, looks, needs, _needs_of_photographs(method, draws, kinds, saved))
    if scale > 1 and picture.metadata.fits is not None:
        fits.check_scalable(picture.metadata.fits)
    prior, place = load_prior(prior), inputs.device(device)
    if chosen == "measurement":
        blur, lost = (
            (saved.stages.find(Blur), saved.stages.find(Missing)) if saved else (None, None)
        )
        options = measuring.Options(
            device=place,
            kinds=kinds,
            psfs=[normalised(kernel) for kernel in ([blur.psf] if blur else psfs)],
            mask=lost.mask if lost and not lost.estimated and mask is None else inputs.mask(mask),
            noise=noise,
            detector=detector,
            scale=scale,
            method=method,
            boundary=boundary,
            uncertainty=uncertainty,
            seed=seed,
        )
        result = joined([_recorded(page) for page in measuring.restore(picture, options, prior)])
        return _like(image, axes, result)

    module = import_module(f"unmar.methods.{method}")
    if max(sizes) > (most := getattr(module, "MOST_PIXELS", files.MOST_PIXELS)):
        raise InputError(f"the {method} method takes {most / 1e6:g} megapixels at most; crop it")
    if draws * sum(sizes) > 4 * files.MOST_PIXELS:
        raise InputError(f"{draws} draws of so large an image would not fit in memory")
    if scale > 1 and picture.metadata.is_flux:
        raise InputError("a FITS image keeps its flux at another scale only as a measurement")
    if kinds is None and saved is None and not _may_guess(picture, looks, content):
        kinds = frozenset()

    def restore_page(page: files.Picture) -> Result:
        tamed, extreme = _tamed(page.pixels)
        tensor, encoding = encode(tamed, page.metadata)
        kernel = files.Picture(psfs[0]) if psfs else None
        known = inputs.known_damage(
            tensor, encoding, kinds, kernel, mask, saved, noise, scale, boundary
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
        if extreme is not None:
            extreme = stretched(extreme, pixels.shape)
            pixels[extreme] = stretched(page.pixels, pixels.shape)[extreme]
        return Result(
            **findings(diagnosis, encoding.unit),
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

    pages = track(picture.pages, "pages") if picture.rest else [picture]
    return joined([_recorded(restore_page(page)) for page in pages])


def check_content(content: str) -> None:
    if content not in contents.CONTENTS:
        raise InputError(f"unknown content {content!r}; use {', '.join(contents.CONTENTS)}")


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


def _needs_of_photographs(
    method: str, draws: int, kinds: frozenset[str] | None, saved: KnownDamage | None
) -> dict[str, bool]:
    """Each request that only the path for photographs can meet, and whether it was made."""
    blur = saved.stages.find(Blur) if saved else None
    stated = (saved.kinds if saved else kinds) or frozenset()
    return {
        f"the {method} method": method not in MEASURING_METHODS,
        "drawing restorations": draws > 0,
        "undoing JPEG or enlargement": bool(stated & {"jpeg", "lowres"}),
        "a blur with a gamma": bool(blur and blur.gamma != 1),
    }


def _chosen(
    content: str, looks: str, to_measure: dict[str, bool], of_photos: dict[str, bool]
) -> str:
    """The user's word, then what the other requests need, and then what the image looks like."""
    needs = {
        kind: next((request for request, is_made in requests.items() if is_made), None)
        for kind, requests in (("measurement", to_measure), ("photo", of_photos))
    }
    chosen = next((kind for kind in needs if needs[kind]), looks) if content == "auto" else content
    if request := needs["photo" if chosen == "measurement" else "measurement"]:
        kind = "photographs" if chosen == "measurement" else "measurements"
        why = f"the content is {chosen}" if content != "auto" else f"{needs[chosen]} is not"
        raise InputError(f"{request} is only for {kind}, and {why}")
    return chosen


def _may_guess(picture: files.Picture, looks: str, content: str) -> bool:
    """Whether to look for a photograph's damage, which the sparse data of instruments mimics."""
    return looks == "photo" or (content == "photo" and not contents.is_sparse(picture))


def _tamed(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """A photograph with its extreme values replaced from their neighbours, and where they are."""
    if (extreme := contents.extremes(pixels)) is None:
        return pixels, None
    planes = np.moveaxis(np.atleast_3d(np.where(extreme | ~np.isfinite(pixels), 0, pixels)), 2, 0)
    filled = Missing(np.atleast_3d(extreme).any(2)).filled(torch.from_numpy(planes.astype(float)))
    filled = filled.movedim(0, 2).reshape(pixels.shape)
    return np.where(extreme, filled.numpy(), pixels).astype(pixels.dtype), extreme


def _recorded(page: Result) -> Result:
    """With its settings and its uncertainty, for a FITS file to hold."""
    lines = [f"version={__version__} content={page.content} method={page.method} seed={page.seed}"]
    lines += [
        f"damage: {page.verdict}",
        f"prior={Path(page.prior).name} scale={page.picture.metadata.scale}",
    ]
    for channel in page.channels:
        lines += [str(channel), " ".join(f"{k}={v}" for k, v in channel.settings.items())]
    lines += [] if page.channels else [f"noise={page.noise:.3g}"]
    std = None
    if page.std is not None and not isinstance(page.std, torch.Tensor):
        dtype = page.source.pixels.dtype
        std = page.std if dtype.kind in "fb" else page.std * np.float32(range_of(dtype)[1])
    metadata = replace(page.picture.metadata, std=std, history=tuple(filter(None, lines)))
    return replace(page, picture=replace(page.picture, metadata=metadata))


def _like(source: Source, axes: str | None, result: Result) -> Result:
    """A measurement's result, with its arrays in the form of the source."""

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
    return replace(result, **{name: shaped(x) for name, x in arrays.items() if x is not None})


def _visible(image: torch.Tensor, encoding: Encoding) -> torch.Tensor:
    """The colour under transparent pixels is arbitrary, so it is replaced from their neighbours."""
    hidden = encoding.hidden
    return Missing(hidden).filled(image) if hidden is not None and 0 < hidden.mean() < 1 else image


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
