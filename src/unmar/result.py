"""What `identify` and `restore` return."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from unmar import files
from unmar.blind import Candidate

RECORD_FORMAT = 1


@dataclass(frozen=True)
class Identification:
    """What happened to an image.

    `damage` lists "blur", "jpeg", "lowres" and "missing" as found, and `probability` is the chance
    that this list is exactly right. `noise` is on [0, 1] for integer images and in the data's units
    for floats. `psf` is the blur kernel and `mask` is true where pixels are missing, or None.
    """

    damage: list[str]
    probability: float
    noise: float
    parameters: dict[str, dict[str, Any]]
    candidates: list[Candidate] = field(repr=False)
    psf: np.ndarray | None = field(repr=False)
    mask: np.ndarray | None = field(repr=False)

    def record(self) -> dict[str, Any]:
        """The findings as JSON values, without the arrays."""
        return {
            "format": RECORD_FORMAT,
            "damage": self.damage,
            "probability": self.probability,
            "noise": self.noise,
            "parameters": self.parameters,
            "candidates": [asdict(candidate) for candidate in self.candidates],
        }

    def __str__(self) -> str:
        found = [_in_words(kind, self.parameters[kind]) for kind in self.damage] or ["no damage"]
        return (
            f"{'; '.join(found)} ({min(self.probability, 0.99):.0%} sure). Noise {self.noise:.2g}."
        )


@dataclass(frozen=True)
class Result(Identification):
    """A restored image, with the type, range and channels of the input, and what was undone.

    `details` says how the method went. On request, `lower` and `upper` bound the 95% interval
    and `std` is the standard deviation: float32, shaped like the image, in the units of `noise`.
    """

    image: np.ndarray | Tensor = field(repr=False)
    method: str
    prior: str
    seed: int
    seconds: float
    details: dict[str, Any]
    picture: files.Picture = field(repr=False)
    lower: np.ndarray | Tensor | None = field(default=None, repr=False)
    upper: np.ndarray | Tensor | None = field(default=None, repr=False)
    std: np.ndarray | Tensor | None = field(default=None, repr=False)

    def save(self, path: Path | str) -> None:
        """Write the image, with the input's metadata, as PNG, TIFF, JPEG or NPY by the suffix."""
        files.write(path, self.picture)

    def record(self) -> dict[str, Any]:
        settings = {"method": self.method, "prior": self.prior, "seed": self.seed}
        return {
            **super().record(),
            **settings,
            "details": self.details,
            "seconds": round(self.seconds, 3),
        }


def _in_words(kind: str, found: dict[str, Any]) -> str:
    if kind == "blur" and found["width"] > 0.8 * found["length"]:
        return f"blur about {found['length']:.0f} px across"
    if kind == "blur":
        return f"camera shake about {found['length']:.0f} px long"
    if kind == "jpeg":
        return f"JPEG near quality {found['quality']}"
    if kind == "missing":
        return f"{100 * found['share']:.2g}% of pixels missing"
    return f"enlarged {found['factor']:.2g} times" if "factor" in found else "low resolution"
