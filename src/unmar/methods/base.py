"""What every method is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from unmar.damage import Damage
from unmar.diagnosis import Diagnosis, KnownDamage
from unmar.priors import Prior
from unmar.tiling import Window

# Estimated noise below this is invisible, and is as likely to be grain or fine texture.
VISIBLE_NOISE = 0.008


@dataclass(frozen=True)
class Job:
    """An image (1, channels, height, width) on [0, 1], its damage, and the user's choices."""

    image: Tensor
    diagnosis: Diagnosis
    known: KnownDamage
    prior: Prior
    uncertainty: bool = False
    seed: int = 0
    draws: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)

    def is_noisy(self, noise: float) -> bool:
        return noise > (VISIBLE_NOISE if self.known.noise is None else 0)

    @property
    def is_clean(self) -> bool:
        return not self.diagnosis.stages and not self.is_noisy(self.diagnosis.noise.std)

    def cropped(self, window: Window) -> "Job":
        """The same job for a part of the image, beyond which the scene goes on."""
        image, diagnosis = self.image[(..., *window)], self.diagnosis.cropped(window)
        known = replace(self.known, boundary="unknown")
        return replace(self, image=image, diagnosis=diagnosis, known=known)

    @property
    def differences_boundary(self) -> str:
        """How a smoothness prior treats the frame, so that one basis suits it and the blur."""
        return "periodic" if self.known.boundary == "periodic" else "reflexive"


class Snapshot(NamedTuple):
    step: int
    sigma: float
    noisy: Tensor
    clean: Tensor
    psf: np.ndarray | None


@dataclass(frozen=True)
class Restored:
    """The image; the stages, if the method chose or refitted them; on request "lower", "upper" and
    "std", shaped like the image; and JSON values that say how the method went."""

    image: Tensor
    stages: Damage | None = None
    uncertainty: dict[str, Tensor] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    draws: list[Tensor] = field(default_factory=list)
    history: list[Snapshot] = field(default_factory=list)
