"""Damage as a list of stages, in the order in which they happened, and a model of the noise."""

from unmar.damage.blur import Blur
from unmar.damage.compression import Compression
from unmar.damage.enlargement import Enlargement
from unmar.damage.missing import Missing
from unmar.damage.noise import Noise
from unmar.damage.shrinking import Shrinking
from unmar.damage.stage import KINDS, Damage, Stage
from unmar.damage.varying_blur import VaryingBlur

# In the order in which a diagnosis takes them to have happened.
STAGES: tuple[type[Stage], ...] = (
    Shrinking,
    Blur,
    VaryingBlur,
    Enlargement,
    Compression,
    Missing,
)


def in_order(*stages: Stage | None) -> Damage:
    """The stages that are not None, in the order of `STAGES`."""
    return Damage(sorted(filter(None, stages), key=lambda stage: STAGES.index(type(stage))))


__all__ = [
    "KINDS",
    "STAGES",
    "Blur",
    "Compression",
    "Damage",
    "Enlargement",
    "Missing",
    "Noise",
    "Shrinking",
    "Stage",
    "VaryingBlur",
    "in_order",
]
