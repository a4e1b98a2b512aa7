"""Noise, which every image has, and so is not a stage."""

from dataclasses import dataclass
from math import hypot

# Estimated noise below this is invisible, and is as likely to be film grain or fine texture.
VISIBLE_NOISE = 0.008
_FINEST_GRAIN = 0.35
# Measured on simulated files of quality 50 to 95. Strong noise tips no more than every rounding.
_FLICKER = 35


@dataclass(frozen=True)
class Noise:
    """`std` is that of the noise. It is like white noise under a Gaussian of `grain` px.

    `later` is the sd of the part that was added after a JPEG compression.
    """

    std: float
    grain: float = 0.0
    later: float = 0.0

    @property
    def is_white(self) -> bool:
        return self.grain < _FINEST_GRAIN

    @property
    def is_from_camera(self) -> bool:
        """Whether it is grainy, and strong enough for that to be sure."""
        return not self.is_white and self.std > 0.75 * VISIBLE_NOISE

    def total(self, jpeg_error: float) -> float:
        """Compression keeps little of the noise, but that tips its roundings, which adds more."""
        flicker = jpeg_error * min(_FLICKER * self.earlier, 0.25)
        return hypot(self.earlier + flicker, self.later)

    @property
    def earlier(self) -> float:
        return max(self.std**2 - self.later**2, 0) ** 0.5

    @property
    def as_white(self) -> float:
        """The white noise that is as strong at the middle frequencies, which deblurring lifts."""
        return self.std if self.is_white else self.std * min(1 + 2 * self.grain, 2.7)

    @property
    def remnant(self) -> float:
        """What `as_white` becomes once the noise has been removed as well as it can be."""
        return 0.5 * self.as_white
