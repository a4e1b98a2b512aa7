"""Diagnosing one part of an image. What is found is given in the whole image's coordinates."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

import numpy as np
from torch import Tensor

from unmar.blind.kernel import largest_radius, likeliest
from unmar.blind.noise import LEAST_NOISE
from unmar.blind.regions import REGION, busiest
from unmar.damage import Blur, Compression, Missing, Noise, Shrinking, Stage, in_order
from unmar.diagnosis.boxes import Box
from unmar.diagnosis.examination import diagnose
from unmar.diagnosis.findings import Diagnosis, KnownDamage
from unmar.diagnosis.judge import judge
from unmar.diagnosis.softness import largest_window, without_sharp_surroundings
from unmar.operators.psf import disc, spread
from unmar.tiling import Window

# The log odds of blur that a user adds by pointing at a region.
_POINTED = 2.0
# A kernel whose forecast log error ratio is below this needs no rival.
_GOOD_ENOUGH = 0.1


def diagnose_region(
    image: Tensor,
    known: KnownDamage,
    stored: Compression | None,
    hidden: np.ndarray | None,
    inside: np.ndarray,
) -> Diagnosis:
    """Sharp surroundings would hide blur, so that is judged on a window of soft pixels alone."""

    def examined(window: Window, known: KnownDamage) -> Diagnosis:
        found = diagnose(
            image[(..., *window)],
            replace(known, stages=known.stages.cropped(window)),
            stored and stored.cropped(window),
            None if hidden is None else hidden[window],
            _decide,
        )
        given = [stage for stage in known.stages if not isinstance(stage, Shrinking)]
        new = (stage for stage in found.stages if type(stage) not in map(type, given))
        stages = in_order(*given, *(_placed(stage, window, inside) for stage in new))
        gone = set(found.stages.kinds) - set(stages.kinds)
        return replace(
            found,
            stages=stages,
            log_odds=found.log_odds | dict.fromkeys(gone, -inf),
            stated=found.stated - gone,
            compression=stages.find(Compression) or stored,
        )

    box = Box.of(inside).window
    if known.stages.find(Blur) or known.log_odds("blur") == -inf:
        return examined(box, known)
    rest = examined(box, known.without("blur"))
    filled = lost.filled(image) if (lost := rest.stages.find(Missing)) else image
    core = largest_window(without_sharp_surroundings(filled[(..., *box)], inside[box]))
    rows, columns = (
        slice(outer.start + cut.start, outer.start + cut.stop)
        for outer, cut in zip(box, core, strict=True)
    )
    soft = examined((rows, columns), replace(known.only("blur"), stages=rest.stages))
    if (blur := soft.stages.find(Blur)) and "lowres" not in rest.stages.kinds:
        blur = _or_defocus(blur, filled[..., rows, columns], soft.noise)
    return replace(
        rest,
        stages=in_order(*rest.stages, blur),
        noise=soft.noise if blur else rest.noise,
        log_odds=rest.log_odds | {"blur": soft.log_odds["blur"]},
        stated=rest.stated | (soft.stated & {"blur"}),
    )


def _decide(question: str, features: Sequence[float], proposal: Stage | None) -> float:
    return judge(question, features) + _POINTED * (question == "blur")


def _placed(stage: Stage, window: Window, inside: np.ndarray) -> Stage | None:
    """A stage that was found in a window, as the whole image shows it."""
    if isinstance(stage, Missing):
        mask = np.zeros_like(inside)
        mask[window] = stage.mask & inside[window]
        return replace(stage, mask=mask) if mask.any() else None
    if isinstance(stage, Blur):
        return stage.central()
    rows, columns = (slice(-cut.start, None) for cut in window)
    return stage.cropped((rows, columns))


def _or_defocus(blur: Blur, image: Tensor, noise: Noise) -> Blur:
    """The blur or, if it is forecast to restore better, a kernel refined from a disc.

    A small window has few edges, and the search may take their shape for a trail of shake.
    """
    if blur.gamma != 1 or blur.log_error_ratio < _GOOD_ENOUGH:
        return blur
    image = image[(..., *busiest(image, REGION))]
    radii = np.geomspace(1, min(2.5 * spread(blur.psf)[0], largest_radius(image)), 16)
    rival = likeliest(list(map(disc, radii)), image, max(noise.as_white, 1.5 * LEAST_NOISE))
    if rival.log_error_ratio >= blur.log_error_ratio:
        return blur
    return replace(blur, psf=rival.psf, log_error_ratio=rival.log_error_ratio)
