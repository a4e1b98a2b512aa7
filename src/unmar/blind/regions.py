"""Choosing the part of a large image that says most about its damage."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

# The side of the window on which blur is judged and its kernel estimated.
REGION = 512
# In anything smaller, such as an icon, blur and enlargement cannot be told from design.
SMALLEST_SIDE = 48
_CELL = 16


def flat_share(image: Tensor) -> float:
    """The share of 4 x 4 blocks that are exactly one colour, as in drawings and screenshots."""
    if min(image.shape[-2:]) < 4:
        return 0.0
    if (step := _stride(image)) > 1:
        image = image.unfold(2, 4, 4 * step).unfold(3, 4, 4 * step).transpose(3, 4)
        image = image.flatten(4).flatten(2, 3)
    return float((F.max_pool2d(image, 4) == -F.max_pool2d(-image, 4)).all(1).float().mean())


def is_drawn(image: Tensor) -> bool:
    """Whether it has a small palette, or is nearly all ink and paper, however grainy they are."""
    pixels = image[0].flatten(1).T
    pixels = pixels[np.random.default_rng(0).integers(len(pixels), size=1000)].cpu()
    alike = torch.cdist(pixels, pixels) < 0.05 * image.shape[1] ** 0.5
    paper = alike[alike.sum(1).argmax()]
    ink = alike[(alike & ~paper).sum(1).argmax()]
    return bool((paper | ink).float().mean() > 0.8) or len(pixels.unique(dim=0)) <= 32


def has_outlines(image: Tensor) -> bool:
    """Whether, at an eighth of its size, the image has any more detail than a smooth glow."""
    small = F.avg_pool2d(image.mean(1, keepdim=True), min(8, min(image.shape[-2:]) // 6))
    detail = small[..., 1:-1, 1:-1] - F.avg_pool2d(small, 3, 1)
    return bool(detail.abs().max() > 0.07 * small.std())


def may_be_print(image: Tensor) -> bool:
    """Mostly bright, and of one hue."""
    sample = image[..., :: 2 * _stride(image), :: 2 * _stride(image)]
    tint = sample - sample.mean(1, keepdim=True)
    return bool(sample.quantile(0.3) > 0.4 and tint.std((2, 3), correction=0).max() < 0.03)


def busiest(image: Tensor, size: int) -> tuple[slice, slice]:
    """The rows and columns of the window, at most `size` a side, with the strongest edges.

    It starts on a multiple of 16, so a JPEG grid keeps its phase.
    """
    height, width = image.shape[-2:]
    if max(height, width) <= size or min(height, width) < 2 * _CELL:
        return slice(0, size), slice(0, size)
    step = _stride(image)
    grey = F.avg_pool2d(image[..., ::step, ::step], 2).mean(1, keepdim=True)
    slopes = torch.hypot(grey.diff(dim=2)[..., :-1], grey.diff(dim=3)[..., :-1, :])
    cells = F.avg_pool2d(slopes.square(), _CELL // (2 * step), ceil_mode=True).sqrt()
    window = [min(size // _CELL, n) for n in cells.shape[-2:]]
    scores = F.avg_pool2d(cells, window, stride=1)[0, 0]
    top, left = (_CELL * n for n in divmod(int(scores.argmax()), scores.shape[1]))
    return slice(top, top + size), slice(left, left + size)


def _stride(image: Tensor) -> int:
    """Large images are looked at through a sample of their pixels."""
    height, width = image.shape[-2:]
    steps = [
        s for s in (2, 4, 8) if height * width > 500_000 * s**2 and min(height, width) > 32 * s
    ]
    return max(steps, default=1)
