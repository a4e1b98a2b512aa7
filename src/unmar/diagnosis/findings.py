"""What is known about an image's damage: what the user said, and what was found."""

from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from math import ceil, inf, prod

import numpy as np
from scipy.special import expit
from torch import Tensor

from unmar.damage import KINDS, Blur, Compression, Damage, Missing, Noise, Shrinking, in_order
from unmar.diagnosis.boxes import Box
from unmar.tiling import Window


@dataclass(frozen=True)
class KnownDamage:
    """What the user knows. `kinds`, if given, rules out the kinds that no stage here implies
    and that are not left `open`. A blur that is a `bare_kernel` says nothing of its gamma."""

    kinds: frozenset[str] | None = None
    stages: Damage = field(default_factory=Damage)
    noise: float | None = None
    boundary: str = "unknown"
    open: frozenset[str] = frozenset()
    bare_kernel: bool = False

    def log_odds(self, kind: str, evidence: float = 0) -> float:
        """The log odds of a kind of damage: the evidence, unless the user has settled it."""
        if kind in self.stages.kinds or kind in (self.kinds or ()):
            return inf
        return evidence if self.kinds is None or kind in self.open else -inf

    def adding(self, kinds: frozenset[str]) -> KnownDamage:
        """With these kinds stated too. Whatever was to be sought still is."""
        if self.kinds is None and kinds:
            return replace(self, kinds=kinds, open=frozenset(KINDS) - kinds)
        return replace(self, kinds=self.kinds | kinds) if self.kinds is not None else self

    def without(self, kind: str) -> KnownDamage:
        """With that kind ruled out, unless a stage implies it, and the others as they were."""
        others = frozenset(KINDS) - {kind}
        sought = others if self.kinds is None else self.open & others
        kinds = others & (self.kinds or frozenset())
        return replace(self, kinds=kinds, open=sought)

    def only(self, kind: str) -> KnownDamage:
        """With that kind as it was, and the others ruled out."""
        return reduce(KnownDamage.without, set(KINDS) - {kind}, self)

    def leaving_open(self, kind: str) -> KnownDamage:
        """If the kind was stated, it is now only sought, and need not be found."""
        if self.kinds is None or kind not in self.kinds:
            return self
        return replace(self, kinds=self.kinds - {kind}, open=self.open | {kind})


@dataclass(frozen=True)
class Candidate:
    damage: tuple[str, ...]
    probability: float


@dataclass(frozen=True)
class Diagnosis:
    """The stages of an image's damage, its noise, and the log odds of each kind of damage.

    The `stated` kinds are the user's word, not findings. `compression` is the image's JPEG
    compression, even if that is too light to be a stage. `painted` is the part of the missing
    pixels that the user marked, and `soft_part` is where a picture with no blur looks blurred.
    """

    stages: Damage
    noise: Noise
    log_odds: dict[str, float]
    stated: frozenset[str] = frozenset()
    compression: Compression | None = None
    painted: np.ndarray | None = None
    soft_part: Box | None = None
    # The probabilities of the operators that a method tried, by name. They replace the log odds.
    weighed: dict[str, float] = field(default_factory=dict)

    @property
    def scale(self) -> int:
        """How many times larger than the image its restoration is, before any last shrinking."""
        return ceil(shrinking.scale) if (shrinking := self.stages.find(Shrinking)) else 1

    @property
    def psf(self) -> np.ndarray | None:
        return blur.psf if (blur := self.stages.find(Blur)) else None

    @property
    def noise_level(self) -> float:
        """The sd of all the noise in the image. A level that the user stated is taken as that."""
        jpeg = None if "noise" in self.stated else self.stages.find(Compression)
        return self.noise.total(jpeg.typical_error) if jpeg else self.noise.std

    @property
    def probability(self) -> float:
        """How likely it is that the kinds of the stages are exactly right."""
        if self.weighed:
            return max(self.weighed.values())
        return sum(c.probability for c in self.candidates if list(c.damage) == self.stages.kinds)

    @property
    def candidates(self) -> list[Candidate]:
        """The combinations that are possible, likeliest first. Their probabilities sum to 1."""
        found = [
            Candidate(tuple(sorted(set(name.split("+")) - {"none"})), chance)
            for name, chance in self.weighed.items()
        ]
        for signs in () if found else product((-1, 1), repeat=len(KINDS)):
            pairs = list(zip(KINDS, signs, strict=True))
            chance = prod(float(expit(sign * self.log_odds[kind])) for kind, sign in pairs)
            found.append(Candidate(tuple(kind for kind, sign in pairs if sign > 0), chance))
        return sorted((c for c in found if c.probability), key=lambda c: -c.probability)

    def known(self, like: Tensor) -> Tensor | None:
        """True where pixels were recorded, on the device of `like`; None if all were."""
        return missing.known(like) if (missing := self.stages.find(Missing)) else None

    def cropped(self, window: Window) -> Diagnosis:
        return replace(self, stages=self.stages.cropped(window))


def with_missing(stages: Damage, mask: np.ndarray) -> Damage:
    """The stages, with these pixels known to be missing as well."""
    if lost := stages.find(Missing):
        return stages.updated(replace(lost, mask=lost.mask | mask, estimated=False))
    return in_order(*stages, Missing(mask))
