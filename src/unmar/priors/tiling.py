"""Applying a local function to a large image in bounded memory."""

from collections.abc import Callable
from itertools import product

from torch import Tensor


def tiled(function: Callable[[Tensor], Tensor], image: Tensor, size: int, margin: int) -> Tensor:
    """function(image), from tiles of at most `size` that each see `margin` more pixels around.

    The function keeps the last two axes. Tiles start at multiples of `margin`, so a network
    whose stride divides the margin sees the same phase in every tile.
    """
    result = None
    for (rows, inner_rows), (columns, inner_columns) in product(
        *(_spans(side, size, margin) for side in image.shape[-2:])
    ):
        tile = function(image[..., rows, columns])
        if result is None:
            result = tile.new_empty(*tile.shape[:-2], *image.shape[-2:])
        result[..., rows, columns][..., inner_rows, inner_columns] = tile[
            ..., inner_rows, inner_columns
        ]
    assert result is not None
    return result


def _spans(length: int, size: int, margin: int) -> list[tuple[slice, slice]]:
    """For each tile: the pixels it reads, and which of those it keeps."""
    count = max(-(-(length - 2 * margin) // size), 1)
    step = -(-length // (count * margin)) * margin
    spans = []
    for start in range(0, length, step):
        first = max(start - margin, 0)
        spans.append(
            (slice(first, start + step + margin), slice(start - first, start - first + step))
        )
    return spans
