"""What happened to an image: the evidence for each kind of damage, and its parameters."""

from dataclasses import dataclass
from itertools import product
from math import ceil, inf, prod
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional as F

from unmar.blind import blur
from unmar.blind.enlargement import Enlargement, find_enlargement
from unmar.blind.jpeg import Compression, find_compression
from unmar.blind.kernel import estimate_kernel
from unmar.blind.mask import find_missing
from unmar.blind.noise import coarse_noise, estimate_noise
from unmar.blind.regions import REGION, SMALLEST_SIDE, busiest, flat_share
from unmar.errors import InputError
from unmar.operators import Mask
from unmar.operators.psf import spread

KINDS = ("blur", "jpeg", "lowres", "missing")
# The tests' models are not exact, so evidence alone never gives odds beyond about 1000 to 1.
_SUREST = 7.0
# The classifier was trained on even odds. Most photographs are sharp, and a false alarm does harm.
_BLUR_PRIOR = -1.5
# How the kernel's gain in sparsity changes the classifier's log odds.
_MOST_SUPPORT = 2.5
_SUPPORT = [-0.3, -0.08, 0.05, 0.25], [-_MOST_SUPPORT, 0, 0, _MOST_SUPPORT]
# Drawings have hard-edged patches of one colour by design.
_DRAWING_DOUBT = 15
_LEAST_SPREAD = 0.8
# Softness that disappears when a photograph is shown this large is not damage.
_VIEWING_SIDE = 1600


@dataclass(frozen=True)
class Told:
    """What the user knows. `kinds`, if given, rules out the kinds that nothing here implies."""

    kinds: frozenset[str] | None = None
    psf: np.ndarray | None = None
    missing: np.ndarray | None = None
    noise: float | None = None
    scale: int = 1

    def weigh(self, kind: str, evidence: float = 0) -> float:
        """The log odds of a kind of damage: the evidence, unless the user has settled it."""
        implied = {
            "blur": self.psf is not None,
            "missing": self.missing is not None,
            "lowres": self.scale > 1,
        }
        if implied.get(kind) or kind in (self.kinds or ()):
            return inf
        return float(np.clip(evidence, -_SUREST, _SUREST)) if self.kinds is None else -inf


@dataclass(frozen=True)
class Candidate:
    damage: tuple[str, ...]
    probability: float


@dataclass(frozen=True)
class Diagnosis:
    """The damage found in an image, with its parameters.

    `psf` is in pixels of the image as recorded: the input's, or the smaller image's that it was
    enlarged from. `missing` is true where pixels are lost. `noise` is the white noise's sd.
    """

    log_odds: dict[str, float]
    noise: float
    psf: np.ndarray | None = None
    missing: np.ndarray | None = None
    compression: Compression | None = None
    enlargement: Enlargement | None = None
    scale: int = 1

    @property
    def damage(self) -> list[str]:
        """The likeliest combination of "blur", "jpeg", "lowres" and "missing"; empty if none."""
        return [kind for kind in KINDS if self.log_odds[kind] > 0]

    @property
    def probability(self) -> float:
        """How likely it is that `damage` is exactly right."""
        return self.candidates[0].probability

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
            widest, narrowest = spread(self.psf)
            found.setdefault("blur", {}).update(length=12**0.5 * widest, width=12**0.5 * narrowest)
        if "jpeg" in found and (jpeg := self.compression):
            found["jpeg"].update(
                quality=jpeg.quality, subsampling=jpeg.subsampling, offset=jpeg.offset
            )
        if self.enlargement:
            found["lowres"].update(factor=self.enlargement.factor, filter=self.enlargement.filter)
        if self.scale > 1:
            found["lowres"].update(scale=self.scale)
        if self.missing is not None:
            found["missing"].update(share=float(self.missing.mean()))
        return found


def diagnose(image: Tensor, told: Told, stored: Compression | None = None) -> Diagnosis:
    """Examine an image (1, channels, height, width), undoing the outermost damage first.

    `stored` is the compression of the file that it came from.
    """
    odds = {kind: told.weigh(kind) for kind in KINDS}
    missing = told.missing
    if missing is None and odds["missing"] > -inf:
        found, evidence = find_missing(image[0].cpu().numpy())
        odds["missing"] = told.weigh(
            "missing", evidence - _DRAWING_DOUBT * (flat_share(image) > 0.3)
        )
        if odds["missing"] > 0 and not found.any():
            raise InputError("found no missing pixels; mark them in a mask")
        missing = found if odds["missing"] > 0 else None
    known = None if missing is None else torch.from_numpy(~missing).to(image.device)
    image = image if known is None else Mask(known).guess(image)
    noise = estimate_noise(image, known) if told.noise is None else told.noise

    compression = stored
    if odds["jpeg"] > -inf:
        compression, evidence = find_compression(image, stored)
        odds["jpeg"] = told.weigh("jpeg", evidence)
        if odds["jpeg"] > 0 and compression is None:
            raise InputError(
                "found no JPEG block grid; if it was resized since, give a noise level instead"
            )

    enlargement = None
    if odds["lowres"] > -inf:
        enlargement, evidence = find_enlargement(image, noise, blocky=compression is not None)
        odds["lowres"] = told.weigh("lowres", evidence)
        enlargement = enlargement if evidence > 0 else None
        if odds["lowres"] > 0 and enlargement is None and told.scale == 1:
            raise InputError(
                "found no sign of an earlier enlargement; give a scale, or treat it as blur"
            )

    psf = told.psf
    if psf is None and odds["blur"] > -inf:
        recorded = image if enlargement is None else enlargement.source(image, known)
        share = 0.0 if missing is None else float(missing.mean())
        odds["blur"], psf = _find_blur(recorded, told, noise, compression, share)
    return Diagnosis(odds, noise, psf, missing, compression, enlargement, told.scale)


def deblurring_noise(image: Tensor, noise: float) -> float:
    """The noise level to deblur with, given the white noise's."""
    return max(noise, coarse_noise(image), 0.002)


def _find_blur(
    image: Tensor, told: Told, noise: float, compression: Compression | None, missing_share: float
) -> tuple[float, np.ndarray | None]:
    if min(image.shape[-2:]) < SMALLEST_SIDE:
        if told.weigh("blur") == inf:
            raise InputError(f"a blur kernel cannot be estimated under {SMALLEST_SIDE} px a side")
        return -_SUREST, None
    reduction = min(
        ceil(max(image.shape[-2:]) / _VIEWING_SIDE), ceil(min(image.shape[-2:]) / REGION)
    )
    view = F.avg_pool2d(image, reduction)
    jpeg_error = compression.typical_error if compression and reduction == 1 else 0
    evidence = blur.blur_log_odds(
        view[(..., *busiest(view, REGION))], noise / reduction, jpeg_error, missing_share
    )
    evidence += _BLUR_PRIOR
    if told.weigh("blur", evidence + _MOST_SUPPORT) <= 0:
        return told.weigh("blur", evidence), None
    region = image[(..., *busiest(image, REGION))]
    level = noise if told.noise is not None else deblurring_noise(region, noise)
    found = estimate_kernel(region, level)
    # A texture that runs one way has the spectrum of shake, so only sharper edges count in favour.
    evidence += float(np.interp(found.sparsity_gain, *_SUPPORT))
    if spread(found.psf)[0] < _LEAST_SPREAD or found.advantage < -0.02:
        # The classifier saw softness, but no kernel explains it.
        evidence = min(evidence, -1.0)
    log_odds = told.weigh("blur", evidence)
    return log_odds, found.psf if log_odds > 0 else None
