"""What every method is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from unmar.damage import Blur, Damage, Enlargement
from unmar.damage.noise import VISIBLE_NOISE
from unmar.diagnosis import Diagnosis, KnownDamage
from unmar.operators import Resize
from unmar.priors import Prior
from unmar.tiling import Window


@dataclass(frozen=True)
class Job:
    """An image (1, channels, height, width) on [0, 1], its damage, and the user's choices."""

    image: Tensor
    diagnosis: Diagnosis
    known: KnownDamage
    prior: Prior
    uncertainty: bool = False
    seed: int = 0
    draws: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)

    def is_noisy(self, noise: float) -> bool:
        return noise > (VISIBLE_NOISE if self.known.noise is None else 0)

    @property
    def is_clean(self) -> bool:
        return not self.diagnosis.stages.effective and not self.is_noisy(self.diagnosis.noise.std)

    @property
    def is_enlarged(self) -> bool:
        return self.diagnosis.stages.find(Enlargement) is not None

    @property
    def refits_blur(self) -> bool:
        """Whether a kernel was estimated here, on the output's own pixels, and can be improved."""
        blur = self.diagnosis.stages.effective.find(Blur)
        is_resized = "lowres" in self.diagnosis.stages.kinds
        return bool(
            blur and blur.can_be_refitted and not (is_resized or self.known.stages.find(Blur))
        )

    def with_stages(self, stages: Damage) -> Job:
        return replace(self, diagnosis=replace(self.diagnosis, stages=stages))

    def cropped(self, window: Window) -> Job:
        """The same job for a part of the image, beyond which the scene goes on."""
        image, diagnosis = self.image[(..., *window)], self.diagnosis.cropped(window)
        known = replace(self.known, boundary="unknown")
        return replace(self, image=image, diagnosis=diagnosis, known=known)

    @property
    def differences_boundary(self) -> str:
        """How a smoothness prior treats the frame, so that one basis suits it and the blur."""
        return "periodic" if self.known.boundary == "periodic" else "reflexive"


class Snapshot(NamedTuple):
    step: int
    sigma: float
    noisy: Tensor
    clean: Tensor
    psf: np.ndarray | None


@dataclass(frozen=True)
class Restored:
    """The image; the stages, if the method chose or refitted them; on request "lower", "upper" and
    "std", shaped like the image; and JSON values that say how the method went."""

    image: Tensor
    stages: Damage | None = None
    uncertainty: dict[str, Tensor] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    draws: list[Tensor] = field(default_factory=list)
    history: list[Snapshot] = field(default_factory=list)

    def resized(self, shape: Sequence[int]) -> Restored:
        """A scale that is not whole is reached by shrinking the result of the next one above."""
        sharp, smooth = (Resize(self.image.shape[-2:], shape, f) for f in ("lanczos", "bilinear"))
        image, draws = sharp(self.image), list(map(sharp, self.draws))
        # A filter without negative weights keeps the bounds on their sides of the image.
        maps = {
            name: smooth(x) if name == "std" else image + smooth(x - self.image)
            for name, x in self.uncertainty.items()
        }
        return replace(self, image=image, uncertainty=maps, draws=draws)

    def changed(self, change: Callable[[Tensor], Tensor]) -> Restored:
        """With the image and the draws changed to taste.

        The truth is where it was, so the intervals stay, and only widen to hold the new image.
        """
        image, maps = change(self.image), self.uncertainty
        if maps:
            maps = {
                "lower": maps["lower"].minimum(image),
                "upper": maps["upper"].maximum(image),
                "std": maps["std"].hypot(image - self.image),
            }
        return replace(self, image=image, uncertainty=maps, draws=list(map(change, self.draws)))

    def copied(self) -> Restored:
        """With tensors that it shares with nothing, so that it can be pasted into."""
        maps = {name: x.clone() for name, x in self.uncertainty.items()}
        draws = [draw.clone() for draw in self.draws]
        return replace(self, image=self.image.clone(), uncertainty=maps, draws=draws)

    def paste(self, part: Restored, window: Window, weight: np.ndarray, scale: int) -> None:
        """Blend a part's result in. Its window and weights are in the input's pixels."""
        rows, columns, share = self._place(window, weight, scale)
        pairs = [(x, part.uncertainty[name]) for name, x in self.uncertainty.items()]
        pairs += zip([self.image, *self.draws], [part.image, *part.draws], strict=True)
        for whole, piece in pairs:
            whole[..., rows, columns].lerp_(piece, share)

    def widen(self, part: Restored, window: Window, where: np.ndarray, scale: int) -> None:
        """Let the intervals hold those of a part's result too, in some pixels of its window."""
        rows, columns, share = self._place(window, where, scale)
        for name, piece in part.uncertainty.items():
            own = self.uncertainty[name][..., rows, columns]
            own.lerp_(own.minimum(piece) if name == "lower" else own.maximum(piece), share)

    def _place(self, window: Window, weight: np.ndarray, scale: int) -> tuple[slice, slice, Tensor]:
        rows, columns = (slice(scale * cut.start, scale * cut.stop) for cut in window)
        return rows, columns, self.image.new_tensor(weight.repeat(scale, 0).repeat(scale, 1))
