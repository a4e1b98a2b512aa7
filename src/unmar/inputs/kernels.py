"""Blur kernels, as files, arrays or the names of shapes."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np
from torch import Tensor

from unmar import files
from unmar.errors import InputError
from unmar.inputs.images import Source, naming, picture, plane, size
from unmar.operators.psf import disc, gaussian, line, moffat, normalised, shake, trimmed


def is_shape(source: object) -> bool:
    """Whether it is text like disc:4. A file with such a name is written ./disc:4."""
    return isinstance(source, str) and bool(re.fullmatch(r"shake|[a-z]{2,}:[-+\w.,]*", source))


def shaped_psf(spec: str, rng: np.random.Generator) -> np.ndarray:
    """The kernel that text like disc:4 or line:12,30 describes."""
    makers: dict[str, Callable[..., np.ndarray]] = {
        "shake": lambda size=64, intensity=0.5: shake(int(size), intensity, rng),
        "line": lambda length, angle=0: line(length, angle),
        "disc": lambda radius: disc(radius),
        "gaussian": lambda std: gaussian(std),
        "moffat": lambda width, beta=2.5: moffat(width, beta),
    }
    name, _, numbers = spec.partition(":")
    try:
        return trimmed(makers[name](*map(float, numbers.split(",") if numbers else ())))
    except InputError:
        raise
    except KeyError, TypeError, ValueError, OverflowError:
        raise InputError(
            f"cannot read the shape {spec}; use disc:RADIUS, line:LENGTH[,ANGLE], gaussian:STD, "
            "moffat:WIDTH[,BETA] or shake[:SIZE[,INTENSITY]]"
        ) from None


def psf(source: Source | None, shape: tuple[int, ...] | None = None) -> np.ndarray | None:
    """A 2-D kernel that sums to one and, given an image's shape, is no larger."""
    if source is None:
        return None
    kernel = normalised(plane(source, "PSF"))
    if shape:
        check_psf(kernel, shape)
    return kernel


def psfs(sources: Source | Sequence[Source] | None, seed: int = 0) -> list[np.ndarray]:
    """Kernels of two or three dimensions: none, one, or one for each of a list's items.

    They are not yet divided by their sums.
    """
    if sources is None:
        return []
    if not isinstance(sources, list | tuple) or any(
        np.ndim(x) < 2 and not isinstance(x, str | Path) for x in sources
    ):
        return [_kernel(cast(Source, sources), seed)]
    return [_kernel(source, seed) for source in sources]


def _kernel(source: Source, seed: int) -> np.ndarray:
    """A last axis of up to 4 is colour, unless the planes are square."""
    if is_shape(source):
        return shaped_psf(str(source), np.random.default_rng(seed))
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".npy":
        with naming(source, "PSF"):
            files.check_regular(Path(source))
        with suppress(OSError, ValueError, EOFError):  # `plane` says what is wrong.
            source = np.load(source, mmap_mode="r", allow_pickle=False)
    if isinstance(source, Tensor) and source.ndim == 3 and len(source) > 4:
        source = source.detach().cpu().double().numpy()
    if isinstance(source, np.ndarray):
        is_volume = source.ndim == 3 and (source.shape[2] > 4 or source.shape[1] == source.shape[2])
        files.check_size(*source.shape)
        planes = list(source) if is_volume and source.size else [source]
    else:
        with naming(source, "PSF"):
            planes = [page.pixels for page in picture(source).pages]
    if len({part.shape for part in planes}) > 1:
        raise InputError("the pages of the PSF differ in size")
    kernel = np.stack([plane(files.Picture(part), "PSF") for part in planes])
    return kernel[0] if len(kernel) == 1 else kernel


def check_psf(kernel: np.ndarray, shape: tuple[int, ...]) -> None:
    if any(k > n for k, n in zip(kernel.shape[-2:], shape, strict=True)):
        raise InputError(
            f"the PSF ({size(kernel.shape[-2:])}) is larger than the image ({size(shape)})"
        )
