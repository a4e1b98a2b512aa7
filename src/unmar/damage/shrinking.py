"""Too few pixels: the image is smaller than the one that is wanted."""

from dataclasses import dataclass
from typing import Any

from unmar.damage.stage import Stage
from unmar.operators import Downsample
from unmar.operators.base import Shape


@dataclass(frozen=True)
class Shrinking(Stage):
    """`aliased` is the log odds that pixels were picked out, with no filter before."""

    scale: float
    aliased: float = -8.0
    kind = "lowres"

    def operator(self, shape: Shape) -> Downsample:
        return Downsample(self.scale, shape)

    def record(self) -> dict[str, Any]:
        return {"scale": self.scale}

    def __str__(self) -> str:
        return "low resolution"
