"""Checking what the user passes to `restore` and `identify`, before any work is done."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import cast

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

from unmar import files
from unmar.damage import KINDS, Blur, Missing, Shrinking, in_order
from unmar.diagnosis import KnownDamage
from unmar.errors import InputError
from unmar.files.encoding import Encoding
from unmar.files.operator import load_operator
from unmar.methods.counts import Detector
from unmar.operators.psf import normalised
from unmar.options import Options

Source = str | Path | np.ndarray | Image.Image | Tensor | files.Picture
_MOST_NOISE, _LARGEST_SCALE = 10, 32


def picture(source: Source) -> files.Picture:
    """A tensor is (height, width), (channels, height, width) or a batch of one of those."""
    if isinstance(source, files.Picture):
        return source
    if isinstance(source, str | Path):
        return files.read(source)
    if isinstance(source, Image.Image):
        return files.from_pillow(source)
    if not isinstance(source, Tensor):
        return files.from_array(np.asarray(source))
    tensor = source.detach().cpu()
    tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    tensor = tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor
    if tensor.ndim != 2 and (tensor.ndim != 3 or len(tensor) > 4):
        raise InputError(f"expected a tensor (1 to 4, height, width), got {tuple(source.shape)}")
    return files.Picture((tensor.movedim(0, -1) if tensor.ndim == 3 else tensor).numpy())


def array(source: Source) -> np.ndarray:
    if isinstance(source, Tensor):
        return (source.float() if source.dtype == torch.bfloat16 else source).detach().cpu().numpy()
    if not isinstance(source, np.ndarray):
        raise InputError("axes can be named only for an array or a tensor; a file has its own")
    return source


def like(source: Source, pixels: np.ndarray) -> np.ndarray | Tensor:
    """Undo `picture` for a tensor. Anything else stays a NumPy array."""
    if not isinstance(source, Tensor):
        return pixels
    tensor = torch.from_numpy(pixels).to(source.device)
    tensor = tensor.to(source.dtype) if source.is_floating_point() else tensor
    return (
        tensor
        if source.ndim == 2
        else tensor.movedim(-1, 0)[(None,) * (source.ndim - 3)].contiguous()
    )


def known_damage(image: Tensor, encoding: Encoding, options: Options) -> KnownDamage:
    """Everything that is known about one photograph. Its NaN pixels count as marked missing."""
    known, marks = options.saved or KnownDamage(options.kinds), options.mask
    saved, lost = known.stages.find(Blur), known.stages.find(Missing)
    kernel = saved.psf if saved else next(iter(options.psfs), None)
    taps, boundary = psf(kernel, tuple(image.shape[-2:])), options.boundary
    if lost and lost.estimated and known.kinds:
        # One scan's scratches are not another's, so they are sought again unless they are here too.
        known = replace(known, kinds=known.kinds - {"missing"}, open=frozenset({"missing"}))
        lost = lost if _has_marks(image, lost.mask) else None
    missing = mask(lost.mask if lost and marks is None else marks, image)
    is_given = marks is not None or bool(lost and not lost.estimated)
    if encoding.invalid is not None:
        missing = encoding.invalid if missing is None else missing | encoding.invalid
    stages = in_order(
        *known.stages.only({"jpeg", "lowres"}),
        None if taps is None else replace(saved or Blur(taps), psf=taps, boundary=boundary),
        None if missing is None else Missing(missing, estimated=not is_given),
        Shrinking(options.scale) if options.scale > 1 else None,
    )
    return replace(
        known, stages=stages, noise=noise(options.noise, encoding.unit), boundary=boundary
    )


def saved_operator(
    operator: KnownDamage | str | Path | None, *others: object
) -> KnownDamage | None:
    """`others` are the damage and the kernel, which must not be given with it."""
    if operator is not None and any(other is not None for other in others):
        raise InputError("a saved operator holds the damage and the kernel; do not give them too")
    return load_operator(Path(operator)) if isinstance(operator, str | Path) else operator


def kinds(damage: str | Iterable[str] | None) -> frozenset[str] | None:
    if damage is None:
        return None
    names = damage.lower().split("+") if isinstance(damage, str) else list(damage)
    if names == ["none"]:
        return frozenset()
    for name in names:
        if name not in KINDS:
            raise InputError(
                f"unknown damage {name!r}; use none, or {', '.join(KINDS)} joined by +"
            )
    return frozenset(names)


def psf(source: Source | None, shape: tuple[int, ...] | None = None) -> np.ndarray | None:
    """A 2-D kernel that sums to one and, given an image's shape, is no larger."""
    if source is None:
        return None
    kernel = normalised(plane(source, "PSF"))
    if shape:
        check_psf(kernel, shape)
    return kernel


def psfs(sources: Source | Sequence[Source] | None) -> list[np.ndarray]:
    """Kernels of two or three dimensions: none, one, or one for each of a list's items.

    They are not yet divided by their sums.
    """
    if sources is None:
        return []
    if not isinstance(sources, list | tuple) or any(
        np.ndim(x) < 2 and not isinstance(x, str | Path) for x in sources
    ):
        return [_kernel(cast(Source, sources))]
    return [_kernel(source) for source in sources]


def _kernel(source: Source) -> np.ndarray:
    """A last axis of up to 4 is colour, unless the planes are square."""
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".npy":
        with _naming(source, "PSF"):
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
        with _naming(source, "PSF"):
            planes = [page.pixels for page in picture(source).pages]
    if len({part.shape for part in planes}) > 1:
        raise InputError("the pages of the PSF differ in size")
    kernel = np.stack([plane(files.Picture(part), "PSF") for part in planes])
    return kernel[0] if len(kernel) == 1 else kernel


def check_psf(kernel: np.ndarray, shape: tuple[int, ...]) -> None:
    if any(k > n for k, n in zip(kernel.shape[-2:], shape, strict=True)):
        raise InputError(
            f"the PSF ({_size(kernel.shape[-2:])}) is larger than the image ({_size(shape)})"
        )


def mask(source: Source | None, image: Tensor | None = None) -> np.ndarray | None:
    """True where pixels are missing, which the mask marks in white. None if it marks nothing."""
    if source is None:
        return None
    values = plane(source, "mask")
    if not np.isfinite(values).all():
        raise InputError("the mask holds NaN or infinite values")
    missing = values > values.max() / 2
    if missing.all():
        raise InputError("the mask marks every pixel as missing")
    if image is not None:
        check_mask(missing, tuple(image.shape[-2:]))
    return missing if missing.any() else None


def check_mask(missing: np.ndarray | None, shape: tuple[int, ...]) -> None:
    if missing is not None and missing.shape != shape:
        raise InputError(f"the mask is {_size(missing.shape)} but the image is {_size(shape)}")


def detector(
    gain: float | None, read_noise: float | None, offset: float | None, level: float | None
) -> Detector:
    if gain is not None and not 0 < gain < inf:
        raise InputError(f"the gain must be more than zero, not {gain}")
    if read_noise is not None and not 0 <= read_noise < inf:
        raise InputError(f"the read noise must be zero or more, not {read_noise}")
    if offset is not None and (read_noise is None or not abs(offset) < inf):
        raise InputError("the offset must be finite, and needs the read noise too")
    if level is not None and (gain, read_noise) != (None, None):
        raise InputError("give the noise level, or the gain and read noise, but not both")
    return Detector(None, gain, read_noise, offset or 0.0)


def noise(level: float | None, unit: float = 1) -> float | None:
    if level is not None and not 0 <= level < inf:
        raise InputError(f"the noise level must be zero or more, not {level}")
    if level is not None and level > _MOST_NOISE * unit:
        raise InputError(f"the noise level {level:g} is far more than the image's range, {unit:g}")
    return None if level is None else float(level) / unit


def scale(factor: float) -> float:
    if not 1 <= factor <= _LARGEST_SCALE:
        raise InputError(f"the scale must be from 1 to the limit of {_LARGEST_SCALE}, not {factor}")
    return int(factor) if factor == int(factor) else float(factor)


def whole_number(value: int, name: str, least: int) -> int:
    if not (value >= least and float(value).is_integer()):
        raise InputError(f"the {name} must be a whole number of at least {least}, not {value}")
    return int(value)


def device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"unknown device {name!r}; use auto, cpu or cuda")
    present = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not present:
        raise InputError("no CUDA device is available")
    return torch.device("cuda" if present else "cpu")


def plane(source: Source, name: str) -> np.ndarray:
    """One grey plane. Where there is alpha, it is what shows against black."""
    with _naming(source, name):
        pixels, *others = (page.pixels for page in picture(source).pages)
        if others:
            raise InputError("it must be one 2-D image, not a stack")
    if (
        pixels.ndim not in (2, 3)
        or pixels.shape[2:] > (4,)
        or not pixels.size
        or pixels.dtype.kind not in "buif"
    ):
        raise InputError(
            f"the {name} must be a 2-D array of numbers, not {pixels.dtype} {pixels.shape}"
        )
    if pixels.ndim == 2:
        return pixels
    values = pixels.astype(np.float64)
    channels = values.shape[2]
    return values.mean(2) if channels % 2 else values[..., :-1].mean(2) * values[..., -1]


@contextmanager
def _naming(source: Source, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(
            f"the {name} {source if isinstance(source, str | Path) else 'array'}: {error}"
        ) from None


def _has_marks(image: Tensor, marked: np.ndarray) -> bool:
    """Whether the marked pixels are of one colour, which their neighbours are not."""
    if marked.shape != image.shape[-2:]:
        return False
    pixels, rim = image[0].cpu().numpy(), ndimage.binary_dilation(marked) & ~marked
    fill = np.median(pixels[:, marked], 1, keepdims=True)
    inside, around = (np.abs(pixels[:, part] - fill).mean() for part in (marked, rim))
    return bool(inside < 0.25 * around)


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]} x {shape[0]} px"
