"""Finishing the fill of dust and scratches, with what shows through them and with grain."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.damage import Missing
from unmar.diagnosis.marks import Marks
from unmar.diagnosis.spotter import tone_of
from unmar.methods.base import Job, Restored
from unmar.networks.unet import high_pass

# The network's estimate and the fill count alike at this error. It is well above the fill's own,
# because the two err in the same places, and the fill also smears texture that shows through.
_FILL_ERROR = 0.25
# Where the network's error is this large, the mark has hidden half of the grain.
_OPAQUE = 0.06
# Where the network gives a mark lower log odds than this, it knows nothing of why pixels were lost.
_UNSEEN = -4
# Grain is borrowed from the first of these steps that leads out of the marks.
_STEPS = (7, 5), (-5, 7), (-7, -5), (5, -7), (23, 17), (-17, 23), (-23, -17), (17, -23)


def retouched(job: Job, restored: Restored) -> Restored:
    """A restoration in which marks were filled as holes, made to use what is left under them."""
    missing = job.diagnosis.stages.find(Missing)
    # Nothing of what the user painted over may show through.
    if not (missing and missing.dust and missing.estimated) or job.diagnosis.scale > 1:
        return restored
    y, fill, known = job.image, restored.image, missing.known(job.image)
    log_odds, veil, error = Marks(y).maps(tone_of((y - fill) * ~known))
    # What shows through is as noisy or blurred as the input, which the fill's surroundings reveal.
    spoilt = missing.filled((y - fill).square().mean(1, keepdim=True))
    variance = error.square() + 4 * F.avg_pool2d(spoilt, 5, 1, 2)
    is_seen, chance = ~known & (log_odds > _UNSEEN), log_odds.sigmoid()
    trust = _FILL_ERROR**2 / (_FILL_ERROR**2 + variance) * is_seen
    shown = trust * _OPAQUE**2 / (_OPAQUE**2 + variance)
    grain = _grain(fill, known, job.diagnosis.noise.std) * (1 - shown.square()).sqrt()
    # Where there may be no mark, the input stays, but for what the restoration changed around it.
    unmarked = torch.where(is_seen, y + missing.filled(fill - y), fill)
    image = unmarked.lerp(fill.lerp(y - veil, trust) + grain, chance.where(is_seen, 1))
    maps = restored.uncertainty
    if maps:
        # A mark may be there or not, and what it added is uncertain too.
        std = (chance * error.square() + chance * (1 - chance) * veil.square()).sqrt()
        maps = _widened(maps, image, std.where(~known | (chance > 0.05), 0))
    draws = [draw + (image - fill) for draw in restored.draws]
    return replace(restored, image=image, uncertainty=maps, draws=draws)


def _widened(maps: dict[str, Tensor], image: Tensor, std: Tensor) -> dict[str, Tensor]:
    return {
        "lower": maps["lower"].minimum(image - 1.96 * std),
        "upper": maps["upper"].maximum(image + 1.96 * std),
        "std": maps["std"].maximum(std),
    }


def _grain(image: Tensor, known: Tensor, std: float) -> Tensor:
    """For each lost pixel, the fine detail of a known one nearby. Edges are left out."""
    detail = high_pass(image)
    detail = detail * (detail.abs().amax(1, keepdim=True) < 3 * std)
    grain, wanted = torch.zeros_like(image), ~known
    for step in _STEPS:
        found = wanted & known.roll(step, (0, 1))
        grain, wanted = detail.roll(step, (2, 3)).where(found, grain), wanted & ~found
    return grain
