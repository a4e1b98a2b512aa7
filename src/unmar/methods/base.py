"""What every method is given, and what it returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from unmar.blind import Diagnosis, Told
from unmar.priors import Prior

# Estimated noise below this is invisible, and is as likely to be grain or fine texture.
_VISIBLE_NOISE = 0.008


@dataclass(frozen=True)
class Job:
    """An image (1, channels, height, width) on [0, 1], its damage, and the user's choices."""

    image: Tensor
    diagnosis: Diagnosis
    told: Told
    prior: Prior
    boundary: str
    uncertainty: bool
    seed: int

    def is_noisy(self, noise: float) -> bool:
        return noise > (_VISIBLE_NOISE if self.told.noise is None else 0)

    @property
    def is_clean(self) -> bool:
        return not self.diagnosis.damage and not self.is_noisy(self.diagnosis.noise)


@dataclass(frozen=True)
class Restored:
    """The image and the kernel used; on request "lower", "upper" and "std", shaped like the image;
    and JSON values that say how the method went."""

    image: Tensor
    psf: np.ndarray | None = None
    uncertainty: dict[str, Tensor] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
