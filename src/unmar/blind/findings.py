"""What is known about an image's damage: what the user said, and what was found."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import product
from math import inf, prod
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from unmar.blind.camera_noise import CameraNoise
from unmar.blind.enlargement import Enlargement
from unmar.blind.jpeg import Compression
from unmar.operators.psf import spread
from unmar.tiling import Window

KINDS = ("blur", "jpeg", "lowres", "missing")
# The tests' models are not exact. These are the log odds against and for each kind at which
# their firmest verdicts proved right, on simulated damage.
_SUREST = {"blur": (-5, 3), "jpeg": (-4, 6), "lowres": (-4, 4), "missing": (-4.5, 4)}


@dataclass(frozen=True)
class Told:
    """What the user knows. `kinds`, if given, rules out the kinds that nothing here implies.

    `estimated` says that all this was found in another image, so the kernel may be a little wrong.
    """

    kinds: frozenset[str] | None = None
    psf: np.ndarray | None = None
    missing: np.ndarray | None = None
    noise: float | None = None
    scale: int = 1
    compression: Compression | None = None
    enlargement: Enlargement | None = None
    estimated: bool = False
    gamma: float = 1.0

    def weigh(self, kind: str, evidence: float = 0) -> float:
        """The log odds of a kind of damage: the evidence, unless the user has settled it."""
        implied = {
            "blur": self.psf is not None,
            "missing": self.missing is not None,
            "lowres": self.scale > 1,
        }
        if implied.get(kind) or kind in (self.kinds or ()):
            return inf
        return float(np.clip(evidence, *_SUREST[kind])) if self.kinds is None else -inf


@dataclass(frozen=True)
class Candidate:
    damage: tuple[str, ...]
    probability: float


@dataclass(frozen=True)
class Diagnosis:
    """The damage found in an image, with its parameters.

    `psf` is in pixels of the image as recorded: the input's, or the smaller image's that it was
    enlarged from. `missing` is true where pixels are lost. `noise` is the noise's sd, and
    `camera` says how it differs from white noise. `gamma` and `doubt` are the kernel
    `Estimate`'s. `chosen` is the damage that a method picked by a rule of its own.
    """

    log_odds: dict[str, float]
    noise: float
    psf: np.ndarray | None = None
    missing: np.ndarray | None = None
    compression: Compression | None = None
    enlargement: Enlargement | None = None
    scale: int = 1
    camera: CameraNoise = field(default_factory=lambda: CameraNoise(0))
    gamma: float = 1.0
    doubt: float = 0.0
    chosen: Collection[str] | None = None

    @property
    def damage(self) -> list[str]:
        """The likeliest combination of "blur", "jpeg", "lowres" and "missing"; empty if none."""
        if self.chosen is not None:
            return [kind for kind in KINDS if kind in self.chosen]
        return [kind for kind in KINDS if self.log_odds[kind] > 0]

    @property
    def probability(self) -> float:
        """How likely it is that `damage` is exactly right."""
        return sum(c.probability for c in self.candidates if list(c.damage) == self.damage)

    @property
    def candidates(self) -> list[Candidate]:
        """The combinations that are possible, likeliest first. Their probabilities sum to 1."""
        found = []
        for signs in product((-1, 1), repeat=len(KINDS)):
            pairs = list(zip(KINDS, signs, strict=True))
            chance = prod(float(expit(sign * self.log_odds[kind])) for kind, sign in pairs)
            found.append(Candidate(tuple(kind for kind, sign in pairs if sign > 0), chance))
        return sorted((c for c in found if c.probability), key=lambda c: -c.probability)

    @property
    def parameters(self) -> dict[str, dict[str, Any]]:
        """The parameters of each kind of damage, as plain numbers and strings."""
        found: dict[str, dict[str, Any]] = {kind: {} for kind in self.damage}
        if self.psf is not None:
            length, width = (round(12**0.5 * std, 3) for std in spread(self.psf))
            found.setdefault("blur", {}).update(length=length, width=width, gamma=self.gamma)
        if "jpeg" in found and (jpeg := self.compression):
            found["jpeg"].update(
                quality=jpeg.quality, subsampling=jpeg.subsampling, offset=jpeg.offset
            )
        if self.enlargement:
            found["lowres"].update(factor=self.enlargement.factor, filter=self.enlargement.filter)
        if self.scale > 1:
            found.setdefault("lowres", {}).update(scale=self.scale)
        if self.missing is not None:
            found["missing"].update(share=float(self.missing.mean()))
        return found

    def known(self, like: Tensor) -> Tensor | None:
        """True where pixels were recorded, on the device of `like`; None if all were."""
        return None if self.missing is None else torch.from_numpy(~self.missing).to(like.device)

    def given(self, kinds: Collection[str]) -> "Diagnosis":
        """With these kinds chosen, and without the parameters of the others."""
        return replace(
            self,
            chosen=kinds,
            gamma=1.0,
            psf=self.psf if "blur" in kinds else None,
            missing=self.missing if "missing" in kinds else None,
            enlargement=self.enlargement if "lowres" in kinds else None,
        )

    def cropped(self, window: Window) -> "Diagnosis":
        corner = window[0].start, window[1].start
        return replace(
            self,
            missing=None if self.missing is None else self.missing[window],
            compression=self.compression and self.compression.cropped(corner),
            enlargement=self.enlargement and self.enlargement.cropped(corner),
        )
