"""What `identify` and `restore` were told, once it has been read and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from unmar.diagnosis import KnownDamage
from unmar.diagnosis.boxes import Box
from unmar.methods.counts import Detector


@dataclass(frozen=True)
class Amounts:
    """How much of the whole restoration to apply, and how much of each kind of noise to remove."""

    strength: float = 1.0
    denoise_brightness: float = 1.0
    denoise_colour: float = 1.0


@dataclass(frozen=True)
class Options:
    """There is no PSF, one for all channels, or one for each. `mask` is white where missing.

    `noise` is on [0, 1] for integer images. `saved` is an operator, in place of kinds and PSFs.
    The `added` kinds are stated on top of those, or of what is found.
    """

    device: torch.device
    kinds: frozenset[str] | None = None
    added: frozenset[str] = frozenset()
    psfs: Sequence[np.ndarray] = ()
    mask: np.ndarray | None = None
    region: Box | np.ndarray | None = None
    amounts: Amounts = field(default_factory=Amounts)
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
