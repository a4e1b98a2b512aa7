"""Blur that differs over the image, as when the camera rolled."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from unmar.blind.pyramid import magnified
from unmar.damage.blur import Blur
from unmar.errors import InputError
from unmar.operators import KernelField
from unmar.operators.base import Shape
from unmar.operators.field import kernels_at
from unmar.operators.psf import spread
from unmar.tiling import Window


@dataclass(frozen=True, kw_only=True)
class VaryingBlur(Blur):
    """`field` is (rows, columns, size, size): kernels at equal steps from corner to corner of an
    image of shape `frame`. Between them the blur is bilinear. `psf` is the one in the middle."""

    field: np.ndarray
    frame: Shape

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.field.shape[2:] != self.psf.shape or len(self.frame) != 2 or min(self.frame) < 1:
            raise InputError("a field needs the shape of an image, and kernels like its PSF")

    @classmethod
    def of(cls, field: Tensor, frame: Shape, like: Blur) -> Self:
        """With the other parameters of a blur."""
        used = field.sum((0, 1)).nonzero() - field.shape[-1] // 2
        cut = field.shape[-1] // 2 - int(used.abs().max())
        field = field[..., cut : -cut or None, cut : -cut or None].double()
        middle = kernels_at(field, *[torch.tensor([0.5])] * 2)[0, 0]
        central = replace(like.central(), psf=middle.numpy())
        return cls(**vars(central), field=field.numpy(), frame=tuple(frame))

    @property
    def kernels(self) -> np.ndarray:
        return self.field

    def operator(self, shape: Shape) -> KernelField:
        seen = [n - lost for n, lost in zip(shape, self.margin, strict=True)]
        return KernelField(self.field, seen, self.boundary)

    def cropped(self, window: Window) -> Self:
        lattice, frame = [], []
        for cut, length, count in zip(window, self.frame, self.field.shape, strict=False):
            start, stop, _ = cut.indices(length)
            cells = ceil((count - 1) * (stop - start) / length)
            lattice.append(torch.linspace(start, stop, cells + 1) / length)
            frame.append(stop - start)
        field = kernels_at(torch.from_numpy(self.field), *lattice)
        return self.of(field, tuple(frame), self.central().cropped(window))

    def magnified(self, zoom: float) -> Self:
        """The `frame` stays as it is."""
        if zoom == 1:
            return self
        field = magnified(torch.from_numpy(self.field).flatten(0, 1)[:, None], zoom)[:, 0]
        return self.of(
            field.unflatten(0, self.field.shape[:2]), self.frame, replace(self, reduction=1)
        )

    @property
    def can_be_refitted(self) -> bool:
        """A field was fitted to the whole picture, and a refit would see only one region."""
        return False

    def record(self) -> dict[str, Any]:
        lengths = [12**0.5 * spread(k)[0] for row in self.field for k in row]
        ends = {"shortest": round(min(lengths), 3), "longest": round(max(lengths), 3)}
        return super().record() | ends

    def __str__(self) -> str:
        record = self.record()
        if record["longest"] - record["shortest"] < max(2, 0.2 * record["length"]):
            return f"{super().__str__()}, changing over the frame"
        return f"blur that varies from {record['shortest']:.0f} to {record['longest']:.0f} px long"
