"""One step of the method, with the image turned differently each time.

The network's errors depend on orientation, so varying it between steps averages them out.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice

from torch import Tensor

from unmar.methods.fast.observations import Observation
from unmar.operators.extension import Extension
from unmar.priors import Hint, Prior

# Bits for flipping rows, flipping columns and transposing. Neighbours differ as much as can be.
_ORIENTATIONS = 0, 7, 1, 6, 2, 5, 3, 4


def for_prior(observation: Observation, x: Tensor, z: Tensor) -> tuple[Tensor, Hint]:
    """What the prior is shown of a data step from x to z."""
    x, z = x.clamp_max(observation.white), z.clamp_max(observation.white)
    hint = Hint(z - x, observation.kinds, observation.noise, observation.estimated)
    return z, replace(hint, is_quick=observation.is_quick)


class Stepper:
    def __init__(self, prior: Prior, seed: int) -> None:
        self._prior, self.turns = prior, prior.turns_freely
        self._orientations: Iterator[int] = islice(cycle(_ORIENTATIONS), seed % 8, None)

    def step(
        self, observation: Observation, x: Tensor, sigma: float, is_rough: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The next estimate, and what the data step changed on the way to it."""
        z = observation.data_step(x, sigma)
        shown, hint = for_prior(observation, x, z)
        hint = replace(hint, is_quick=True) if is_rough else hint
        return self.refine(shown, sigma, hint, observation.origin) + (z - shown), z - x

    def refine(
        self, x: Tensor, sigma: float, hint: Hint, origin: tuple[int, ...] = (0, 0)
    ) -> Tensor:
        """The prior on a copy that is padded to whole JPEG blocks, and turned."""
        if not self.turns:
            return self._prior.refine(x, sigma, hint)
        margins = [
            (first, -(first + n) % 16) for first, n in zip(origin, x.shape[-2:], strict=True)
        ]
        # An encoder repeats the last pixel, but that would draw noise out into streaks.
        boundary = "nearest" if hint.kinds else "mirror"
        padding, code = Extension(x.shape[-2:], margins, boundary), next(self._orientations)
        axes = [axis for axis, bit in ((-2, 1), (-1, 2)) if code & bit]

        def turned(image: Tensor) -> Tensor:
            image = padding(image).flip(axes)
            return image.mT.contiguous() if code & 4 else image

        clean = self._prior.refine(
            turned(x), sigma, replace(hint, correction=turned(hint.correction))
        )
        return padding.crop((clean.mT if code & 4 else clean).flip(axes))
