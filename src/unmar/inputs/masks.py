"""Parts of an image: the pixels that are missing, and the region to work in."""

import re
from collections.abc import Sequence
from typing import cast

import numpy as np
from torch import Tensor

from unmar.diagnosis.boxes import Box
from unmar.errors import InputError
from unmar.inputs.images import Source, plane, size


def mask(source: Source | None, image: Tensor | None = None) -> np.ndarray | None:
    """True where pixels are missing, which the mask marks in white. None if it marks nothing."""
    if source is None:
        return None
    missing = _white(source, "mask")
    if missing.all():
        raise InputError("the mask marks every pixel as missing")
    if image is not None:
        check_mask(missing, tuple(image.shape[-2:]))
    return missing if missing.any() else None


def check_mask(marked: np.ndarray | None, shape: tuple[int, ...], name: str = "mask") -> None:
    if marked is not None and marked.shape != shape:
        raise InputError(f"the {name} is {size(marked.shape)} but the image is {size(shape)}")


def is_box(source: object) -> bool:
    """Whether it is numbers, or text like 10,20,64,64. A file with such a name starts with ./"""
    if isinstance(source, str):
        return "," in source and bool(re.fullmatch(r"[-+\d., ]+", source))
    return isinstance(source, list | tuple | np.ndarray) and all(np.ndim(n) == 0 for n in source)


def region(source: Source | Sequence[int] | None) -> Box | np.ndarray | None:
    """A box, or an array that is true in the region."""
    if source is None:
        return None
    if is_box(source):
        return _box(source.split(",") if isinstance(source, str) else cast(Sequence[int], source))
    if not (inside := _white(cast(Source, source), "region")).any():
        raise InputError("the region is empty; mark it in white")
    return inside


def inside(region: Box | np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray | None:
    """True in the region, for an image of that shape. A box may reach beyond the image."""
    if not isinstance(region, Box):
        check_mask(region, shape, "region")
        return region
    marked = np.zeros(shape, bool)
    marked[region.window] = True
    if not marked.any():
        raise InputError(f"the region {region} lies outside the image, which is {size(shape)}")
    return marked


def _box(numbers: Sequence[int | str]) -> Box:
    try:
        x, y, width, height = values = [float(number) for number in numbers]
        if all(value.is_integer() for value in values) and min(x, y, width - 1, height - 1) >= 0:
            return Box(*map(int, values))
    except TypeError, ValueError:
        pass
    raise InputError(
        f"cannot read the region {','.join(map(str, numbers))}; give X,Y,W,H in whole pixels "
        "from the top left corner, with W and H at least 1"
    )


def _white(source: Source, name: str) -> np.ndarray:
    values = plane(source, name)
    if not np.isfinite(values).all():
        raise InputError(f"the {name} holds NaN or infinite values")
    return values > values.max() / 2
