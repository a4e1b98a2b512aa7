"""Pixels that were lost."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from unmar.damage.stage import Stage
from unmar.operators import Mask
from unmar.operators.base import Shape
from unmar.tiling import Window


@dataclass(frozen=True)
class Missing(Stage):
    """`mask` is true where pixels are lost. An `estimated` one was found in the pixels.

    With `dust`, they lie under dust, hairs or scratches, through which some of the picture shows.
    """

    mask: np.ndarray
    estimated: bool = False
    dust: bool = False
    kind = "missing"

    def operator(self, shape: Shape) -> Mask:
        return Mask(~self.mask)

    def known(self, like: Tensor) -> Tensor:
        """True where pixels were recorded, on the device of `like`."""
        return torch.from_numpy(~self.mask).to(like.device)

    def filled(self, image: Tensor) -> Tensor:
        return Mask(self.known(image)).guess(image)

    def cropped(self, window: Window) -> Self:
        return replace(self, mask=self.mask[window])

    def record(self) -> dict[str, Any]:
        return {"share": float(self.mask.mean())}

    def __str__(self) -> str:
        share = f"{100 * self.mask.mean():.2g}%"
        if self.dust:
            return f"dust and scratches on {share} of the picture"
        return f"{share} of pixels missing"
