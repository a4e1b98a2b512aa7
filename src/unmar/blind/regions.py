"""Choosing the part of a large image that says most about its damage."""

import torch
from torch import Tensor
from torch.nn import functional as F

# The side of the window on which blur is judged and its kernel estimated.
REGION = 512
# In anything smaller, such as an icon, blur and enlargement cannot be told from design.
SMALLEST_SIDE = 48
_CELL = 16


def busiest(image: Tensor, size: int) -> tuple[slice, slice]:
    """The rows and columns of the window, at most `size` a side, with the strongest edges.

    It starts on a multiple of 16, so a JPEG grid keeps its phase.
    """
    height, width = image.shape[-2:]
    if max(height, width) <= size or min(height, width) < 2 * _CELL:
        return slice(0, size), slice(0, size)
    step = _stride(image)
    grey = F.avg_pool2d(image[..., ::step, ::step].float(), 2).mean(1, keepdim=True)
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
