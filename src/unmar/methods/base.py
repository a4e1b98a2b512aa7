"""What every method is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from unmar.blind import Diagnosis, Told
from unmar.priors import Prior
from unmar.tiling import Window

# Estimated noise below this is invisible, and is as likely to be grain or fine texture.
VISIBLE_NOISE = 0.008


@dataclass(frozen=True)
class Job:
    """An image (1, channels, height, width) on [0, 1], its damage, and the user's choices."""

    image: Tensor
    diagnosis: Diagnosis
    told: Told
    prior: Prior
    boundary: str = "unknown"
    uncertainty: bool = False
    seed: int = 0
    draws: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)

    def is_noisy(self, noise: float) -> bool:
        return noise > (VISIBLE_NOISE if self.told.noise is None else 0)

    @property
    def is_clean(self) -> bool:
        return not self.diagnosis.damage and not self.is_noisy(self.diagnosis.noise)

    def cropped(self, window: Window) -> "Job":
        """The same job for a part of the image, beyond which the scene goes on."""
        image, diagnosis = self.image[(..., *window)], self.diagnosis.cropped(window)
        return replace(self, image=image, diagnosis=diagnosis, boundary="unknown")


class Snapshot(NamedTuple):
    step: int
    sigma: float
    noisy: Tensor
    clean: Tensor
    psf: np.ndarray | None


@dataclass(frozen=True)
class Restored:
    """The image and the kernel used; on request "lower", "upper" and "std", shaped like the image;
    JSON values that say how the method went; and its own diagnosis, if it made one."""

    image: Tensor
    psf: np.ndarray | None = None
    uncertainty: dict[str, Tensor] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    draws: list[Tensor] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    history: list[Snapshot] = field(default_factory=list)
