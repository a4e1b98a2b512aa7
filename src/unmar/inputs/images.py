"""Images, as paths, arrays, Pillow images or tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unmar import files
from unmar.errors import InputError

Source = str | Path | np.ndarray | Image.Image | Tensor | files.Picture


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


def plane(source: Source, name: str) -> np.ndarray:
    """One grey plane. Where there is alpha, it is what shows against black."""
    with naming(source, name):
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
def naming(source: Source, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(
            f"the {name} {source if isinstance(source, str | Path) else 'array'}: {error}"
        ) from None


def size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]} x {shape[0]} px"
