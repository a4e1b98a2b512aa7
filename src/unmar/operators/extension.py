"""Continuing a signal beyond its ends, and folding the continuation back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar.operators.base import Operator, last_axes

PAD_MODES: dict[str, Any] = {
    "zero": "constant",
    "periodic": "wrap",
    "reflexive": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
}


class Extension(Operator):
    """numpy.pad over the last axes, by (before, after) samples each, for a boundary of PAD_MODES.

    The adjoint adds each border sample back to the sample it was copied from.
    """

    def __init__(
        self, shape: Sequence[int], margins: Sequence[tuple[int, int]], boundary: str
    ) -> None:
        super().__init__(shape, [n + sum(m) for n, m in zip(shape, margins, strict=True)])
        self._inside = last_axes(slice(m[0], m[0] + n) for n, m in zip(shape, margins, strict=True))
        self._borders: list[tuple[int, int, Tensor, int | None]] = []
        if boundary == "zero":
            return
        for axis, (size, (before, after)) in enumerate(zip(shape, margins, strict=True)):
            sources = before + np.pad(np.arange(size), (before, after), PAD_MODES[boundary])
            for start, length in (0, before), (before + size, after):
                if length:
                    strip = torch.from_numpy(sources[start : start + length])
                    mirrored = bool((strip.diff() == -1).all())
                    self._borders.append(
                        (axis - len(shape), start, strip, int(strip[-1]) if mirrored else None)
                    )

    def _forward(self, x: Tensor) -> Tensor:
        shape = (*x.shape[: -len(self.input_shape)], *self.output_shape)
        canvas = x.new_empty(shape) if self._borders else x.new_zeros(shape)
        canvas[self._inside] = x
        for axis, start, sources, mirrored_from in self._borders:
            length = sources.numel()
            if mirrored_from is None:
                strip = canvas.index_select(axis, sources.to(x.device))
            else:
                # A flip is several times quicker than gathering the same samples.
                strip = canvas.narrow(axis, mirrored_from, length).flip(axis)
            canvas.narrow(axis, start, length).copy_(strip)
        return canvas

    def _adjoint(self, y: Tensor) -> Tensor:
        return self.folded(y.clone())

    def folded(self, canvas: Tensor) -> Tensor:
        """The adjoint, as a view of `canvas`, which is overwritten."""
        for axis, start, sources, mirrored_from in reversed(self._borders):
            strip = canvas.narrow(axis, start, sources.numel())
            if mirrored_from is None:
                canvas.index_add_(axis, sources.to(canvas.device), strip.clone())
            else:
                canvas.narrow(axis, mirrored_from, sources.numel()).add_(strip.flip(axis))
        return canvas[self._inside]

    def crop(self, y: Tensor) -> Tensor:
        """The samples that are not border."""
        return y[self._inside]
