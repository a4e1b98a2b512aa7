"""Working on a large image in overlapping tiles, which fade into each other without a seam."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, product

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Tiling:
    """Tiles of at most `size` px a side that share `overlap` px or more with their neighbours.

    They start at multiples of `stride`, so a network sees the same phase in each. They are all of
    one size: the smallest that will do or, if `full`, `size` itself.
    """

    size: int
    overlap: int
    stride: int = 16
    full: bool = False

    def windows(self, shape: Sequence[int]) -> list[Window]:
        return list(product(self._spans(shape[0]), self._spans(shape[1])))

    def blend(self, pieces: Iterable[Tensor], shape: Sequence[int], scale: int = 1) -> Tensor:
        """Join one piece for each of `windows(shape)`. Pieces may be `scale` times larger."""
        whole = None
        fades = product(*(self._fades(length, scale) for length in shape))
        for piece, ((rows, down), (columns, across)) in zip(pieces, fades, strict=True):
            if whole is None:
                whole = piece.new_zeros(*piece.shape[:-2], *(scale * n for n in shape))
            whole[..., rows, columns] += piece * (down[:, None] * across).to(piece)
        assert whole is not None
        return whole

    def apply(
        self, function: Callable[[Tensor], Tensor], image: Tensor, at_once: int = 1
    ) -> Tensor:
        """function(image) for (batch, channels, height, width), `at_once` tiles to a call.

        For gradients each call is repeated rather than remembered, so memory stays bounded.
        """
        windows = self.windows(image.shape[-2:])
        if len(windows) == 1:
            return function(image)
        repeat = torch.is_grad_enabled() and image.requires_grad and len(windows) > at_once

        def pieces() -> Iterable[Tensor]:
            for first in range(0, len(windows), at_once):
                tiles = [image[(..., *window)] for window in windows[first : first + at_once]]
                for group in _of_one_shape(tiles):
                    stack = torch.cat(group)
                    done = checkpoint(function, stack, use_reentrant=False) if repeat else None
                    yield from (function(stack) if done is None else done).split(len(image))

        return self.blend(pieces(), image.shape[-2:])

    def _spans(self, length: int) -> list[slice]:
        cells, size, overlap = (-(-n // self.stride) for n in (length, self.size, self.overlap))
        if cells <= size:
            return [slice(0, length)]
        count = -(-(cells - overlap) // (size - overlap))
        size = size if self.full else -(-(cells - overlap) // count) + overlap
        starts = [index * (cells - size) // (count - 1) for index in range(count)]
        return [slice(self.stride * s, min(self.stride * (s + size), length)) for s in starts]

    def _fades(self, length: int, scale: int) -> list[tuple[slice, Tensor]]:
        """Weights that sum to 1. An overlap's outer quarter lacks context, and is ignored."""
        spans = [slice(scale * span.start, scale * span.stop) for span in self._spans(length)]
        total, weights = torch.zeros(scale * length), []
        for span in spans:
            depth = (torch.arange(span.stop - span.start) + 0.5) / (scale * self.overlap)
            rise = (2 * depth - 0.5).clamp(0, 1)
            inner = span.start > 0, span.stop < len(total)
            weights.append(rise ** inner[0] * rise.flip(0) ** inner[1])
            total[span] += weights[-1]
        return [(span, weight / total[span]) for span, weight in zip(spans, weights, strict=True)]


def _of_one_shape(tiles: list[Tensor]) -> Iterable[list[Tensor]]:
    return (list(group) for _, group in groupby(tiles, lambda tile: tile.shape))
