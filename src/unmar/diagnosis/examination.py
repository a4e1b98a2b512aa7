"""Estimators propose each kind of damage, the outermost first, and a trained judge decides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import asinh, ceil, inf, log

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.noise import estimate_noise
from unmar.blind.regions import REGION, SMALLEST_SIDE, busiest
from unmar.damage import (
    KINDS,
    Blur,
    Compression,
    Enlargement,
    Missing,
    Noise,
    Shrinking,
    Stage,
    in_order,
)
from unmar.diagnosis.blur import Subject, find_blur, is_visible, with_gamma
from unmar.diagnosis.enlargement import find_enlargement
from unmar.diagnosis.findings import Diagnosis, KnownDamage
from unmar.diagnosis.inspector import Impression, from_level, inspect, to_level
from unmar.diagnosis.jpeg import WORST_HARMLESS_QUALITY, find_compression
from unmar.diagnosis.judge import judge
from unmar.diagnosis.marks import LEAST_SIDE, Marks
from unmar.diagnosis.mask import (
    LEAST_VARIETY,
    SUREST_SCRATCH,
    find_fill,
    has_few_tones,
    missing_everywhere,
    straightness,
    variety,
)
from unmar.errors import InputError

# The answer to a question, given its features and the stage that an estimator proposed.
Decide = Callable[[str, Sequence[float], Stage | None], float]

# Softness that disappears when a photograph is shown this large is not damage.
_VIEWING_SIDE = 2048
# Very long blur shows best in a view of about this size.
_SMALLEST_VIEW = 300
# The log odds that a user's word adds, when asking whether a kernel is more than a dot.
_USERS_WORD = 4.0
# The most that the log odds of a damage can be, if it could not be measured.
_UNNAMED = -0.05
# When a greater share of the pixels is lost, too little is left to tell dust by.
_MOST_LOST = 0.1


def diagnose(
    image: Tensor,
    known: KnownDamage,
    stored: Compression | None = None,
    hidden: np.ndarray | None = None,
    decide: Decide = lambda question, features, proposal: judge(question, features),
) -> Diagnosis:
    """Examine an image (1, channels, height, width).

    `stored` is the compression of the file that it came from, and `hidden` is true where that
    is transparent.
    """
    examination = _Examination(image, known, decide)
    missing = known.stages.find(Missing) or examination.missing(hidden)
    # Dust was there before the file was saved, so filling it in would spoil the JPEG blocks.
    as_saved = examination
    if missing:
        examination = replace(examination, image=missing.filled(image), lost=missing)
    as_saved = as_saved if missing and missing.dust else examination
    compression = known.stages.find(Compression) or as_saved.compression(stored)
    enlargement = known.stages.find(Enlargement) or examination.enlargement(compression or stored)
    noise = examination.noise(compression)
    blur = known.stages.find(Blur) or examination.blur(noise, compression or stored, enlargement)
    if blur and known.bare_kernel and not (enlargement or known.stages.find(Shrinking)):
        blur = with_gamma(blur, Subject(examination.image, noise, compression or stored))
    if shrinking := known.stages.find(Shrinking):
        shrinking = replace(shrinking, aliased=examination.impression.aliased)
    stages = in_order(shrinking, blur, enlargement, compression, missing)
    odds = {kind: examination.odds.get(kind, known.log_odds(kind)) for kind in KINDS}
    stated = frozenset(kind for kind in KINDS if known.log_odds(kind) == inf)
    stated |= set() if known.noise is None else {"noise"}
    return Diagnosis(stages, noise, odds, stated, compression or stored)


@dataclass
class _Examination:
    image: Tensor
    known: KnownDamage
    decide: Decide
    lost: Missing | None = None
    odds: dict[str, float] = field(default_factory=dict)

    @cached_property
    def impression(self) -> Impression:
        return self._inspect(self.image)

    def missing(self, hidden: np.ndarray | None) -> Missing | None:
        if self.known.log_odds("missing") == -inf:
            return None
        found = self._of_one_colour(hidden)
        found = self._with_dust(found, hidden) or found
        if not found and self.known.log_odds("missing") == inf:
            raise InputError("found no missing pixels; mark them in a mask")
        return found

    def _with_dust(self, lost: Missing | None, hidden: np.ndarray | None) -> Missing | None:
        """Dust, hairs and cracks, together with what was lost outright. None if there are none."""
        if min(self.image.shape[-2:]) < LEAST_SIDE or (lost and lost.mask.mean() > _MOST_LOST):
            return None
        word = _USERS_WORD if self.known.log_odds("missing") == inf and not lost else 0
        marks = Marks(lost.filled(self.image) if lost else self.image, bool(word))
        if not word and has_few_tones(self.image[0].cpu().numpy()):
            return None
        mask = marks.mask if marks.log_odds + word > 0 else np.zeros((), bool)
        mask = mask if hidden is None else mask & ~hidden
        evidence = marks.log_odds if mask.any() else min(marks.log_odds, _UNNAMED)
        self.odds["missing"] = max(self.odds["missing"], evidence)
        if not mask.any():
            return None
        return Missing(mask | lost.mask if lost else mask, estimated=True, dust=True)

    def _of_one_colour(self, hidden: np.ndarray | None) -> Missing | None:
        pixels = self.image[0].cpu().numpy()
        mask, score, _ = fill = find_fill(pixels, hidden)
        found = Missing(mask, estimated=True) if mask.any() else None
        if found:
            window = busiest(torch.from_numpy(mask)[None, None], REGION)
            part, mask = self.image[(..., *window)], mask[window]
            seen = inspect(part).missing
            shape = [
                1,
                log(mask.mean() + 1e-4) / 3,
                straightness(mask),
                variety(part[0].cpu().numpy(), mask),
            ]
        else:
            seen, shape = self.impression.missing, [0] * 4
        is_telling = score > SUREST_SCRATCH or shape[-1] > LEAST_VARIETY
        features = [seen / 4, asinh(score) / 2, *shape]
        if not (self._holds("missing", features, found if is_telling else None) and found):
            return None
        return replace(found, mask=missing_everywhere(pixels, fill, hidden))

    def compression(self, stored: Compression | None) -> Compression | None:
        """The heaviest compression. The file's own is certain, but may hide an earlier one."""
        if self.known.log_odds("jpeg") == -inf:
            return None
        found, scores = find_compression(self.image, stored)
        if self._holds("jpeg", [self.impression.jpeg / 4, *scores], found) and found:
            return found
        is_stated = self.known.log_odds("jpeg") == inf
        if stored and (is_stated or stored.quality < WORST_HARMLESS_QUALITY):
            self.odds["jpeg"] = inf
            return stored
        if is_stated:
            raise InputError(
                "found no JPEG block grid; if it was resized since, give a noise level instead"
            )
        return None

    def enlargement(self, compression: Compression | None) -> Enlargement | None:
        if self.known.log_odds("lowres") == -inf:
            return None
        jpeg_error = compression.typical_error if compression else 0
        found, scores = find_enlargement(self.image, self.impression.noise + jpeg_error / 3)
        features = [self.impression.lowres / 4, *scores, to_level(self.impression.noise)]
        features.append(30 * jpeg_error)
        is_scaled = self.known.stages.find(Shrinking) is not None
        word = _USERS_WORD if self.known.log_odds("lowres") == inf and not is_scaled else 0
        evidence = self._evidence("lowres", features, found)
        self.odds["lowres"] = self.known.log_odds("lowres", evidence)
        # A user may ask for pixel art to be smoothed, which the judge would never do.
        if found and (evidence + word > 0 or (word and scores[0] > 1)):
            return found
        if word:
            raise InputError(
                "found no sign of an earlier enlargement; give a scale, or treat it as blur"
            )
        return None

    def noise(self, compression: Compression | None) -> Noise:
        if self.known.noise is not None:
            return Noise(self.known.noise, later=self._later(compression, self.known.noise))
        seen = self.impression
        white = estimate_noise(self.image, self.lost.known(self.image) if self.lost else None)
        levels = to_level(seen.noise), to_level(white)
        features = [*levels, 3 * min(abs(levels[0] - levels[1]), 1), 2 * seen.grain, seen.jpeg / 4]
        std = from_level(self.decide("noise", features, None))
        noise = Noise(std, seen.grain)
        return replace(noise, later=self._later(compression, std)) if noise.is_white else noise

    def blur(
        self, noise: Noise, compression: Compression | None, enlargement: Enlargement | None
    ) -> Blur | None:
        if (stated := self.known.log_odds("blur")) == -inf:
            return None
        image = self.image
        if enlargement:
            window = busiest(image, _VIEWING_SIDE)
            known = self.lost.known(image)[window] if self.lost else None
            image = enlargement.cropped(window).source(image[(..., *window)], known)
        if min(image.shape[-2:]) < SMALLEST_SIDE:
            if stated == inf:
                raise InputError(
                    f"a blur kernel cannot be estimated under {SMALLEST_SIDE} px a side"
                )
            self.odds["blur"] = -inf
            return None
        is_stated = stated == inf
        seen, times = self._seen_blur(image, max(image.shape) if is_stated else _VIEWING_SIDE)
        is_resized = bool(enlargement or self.known.stages.find(Shrinking))
        subject = Subject(image, noise, compression, bool(enlargement), is_resized)
        found, features = find_blur(subject, seen, times, is_stated)
        evidence = self._evidence("blur", features, found if is_visible(found) else None)
        self.odds["blur"] = self.known.log_odds("blur", evidence)
        if not found or (evidence <= 0 and not is_stated):
            return None
        found = replace(found, boundary=self.known.boundary, log_odds=evidence)
        if not is_stated:
            return found
        if not is_visible(found) or (evidence < -_USERS_WORD and not is_visible(found, 2)):
            return Blur.none()
        return replace(found, log_odds=evidence + _USERS_WORD)

    def _seen_blur(self, image: Tensor, viewing_side: int) -> tuple[float, int]:
        """The highest log odds of blur, and how many times smaller the view with those is.

        Short blur shows at the viewing size, and very long blur only in a smaller view.
        """
        shorter, longer = sorted(image.shape[-2:])
        near = min(ceil(longer / viewing_side), ceil(shorter / REGION))
        far = round(shorter / _SMALLEST_VIEW) if shorter > 2 * _SMALLEST_VIEW else 1
        views = {near, max(near, round(shorter / REGION)), max(near, far)}
        return max((self._blur_in_view(image, times), times) for times in views)

    def _blur_in_view(self, image: Tensor, times: int) -> float:
        if times == 1 and image is self.image:
            return self.impression.blur
        return self._inspect(F.avg_pool2d(image, times)).blur

    def _later(self, compression: Compression | None, std: float) -> float:
        """Compressing again in the same way takes off the noise that came afterwards."""
        if not compression or not std:
            return 0.0
        window = busiest(self.image, REGION)
        earlier = self._inspect(compression.cropped(window)(self.image[(..., *window)])).noise
        return max(std**2 - earlier**2, 0) ** 0.5

    def _inspect(self, image: Tensor) -> Impression:
        filled = float(self.lost.mask.mean()) if self.lost else 0
        return inspect(image[(..., *busiest(image, REGION))], filled)

    def _evidence(self, kind: str, features: Sequence[float], proposal: Stage | None) -> float:
        """Damage that no estimator could measure cannot be named, so stays below even odds."""
        evidence = self.decide(kind, features, proposal)
        return evidence if proposal else min(evidence, _UNNAMED)

    def _holds(self, kind: str, features: Sequence[float], proposal: Stage | None) -> bool:
        self.odds[kind] = self.known.log_odds(kind, self._evidence(kind, features, proposal))
        return self.odds[kind] > 0
