"""What `identify` and `restore` were told, once it has been read and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from unmar.diagnosis import KnownDamage
from unmar.methods.counts import Detector


@dataclass(frozen=True)
class Options:
    """There is no PSF, one for all channels, or one for each. `mask` is white where missing.

    `noise` is on [0, 1] for integer images. `saved` is an operator, in place of kinds and PSFs.
    """

    device: torch.device
    kinds: frozenset[str] | None = None
    psfs: Sequence[np.ndarray] = ()
    mask: np.ndarray | None = None
    saved: KnownDamage | None = None
    noise: float | None = None
    detector: Detector = field(default_factory=Detector)
    scale: float = 1
    method: str = "fast"
    boundary: str = "unknown"
    uncertainty: bool = False
    draws: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
