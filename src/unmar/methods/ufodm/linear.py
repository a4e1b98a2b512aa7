"""The linear candidates: blur, shrinking, a mask, and their combinations."""

from dataclasses import dataclass, replace
from math import hypot, sqrt

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.kernel import refine_kernel
from unmar.blind.kernel_fit import centroid, resampled
from unmar.damage import Damage
from unmar.errors import InputError
from unmar.methods.measurement import Measurement
from unmar.methods.ufodm import kernel as updates
from unmar.methods.ufodm.hypothesis import Hypothesis
from unmar.methods.ufodm.settings import Settings
from unmar.operators import Chain, Convolution, psf
from unmar.operators.base import last_axes
from unmar.solvers import proximal

# A fitted kernel is wrong by about this much in the data, which counts as more noise.
_KERNEL_MISFIT = 0.006
# Interpolation damps the finest detail, so undoing it lifts the noise's variance by this factor.
_INTERPOLATION_LOSS = 1.7


@dataclass(frozen=True)
class Linear(Hypothesis):
    """Any of shrinking, blur and a mask. The scene is mirrored beyond an unknown boundary."""

    name: str
    measurement: Measurement
    stages: Damage
    scale: int
    blind: bool

    @property
    def psf(self) -> np.ndarray | None:  # type: ignore[override]
        return blur.psf if (blur := self.measurement.blur) else None

    @property
    def has_unknowns(self) -> bool:
        return self.blind

    def data_noise(self, y: Tensor, noise: float) -> float:
        """Noise that came after an enlargement is mostly averaged out of the old samples."""
        if enlargement := self.measurement.enlargement:
            share = enlargement.factor**-2
            later = float(self._between_samples(y).square().mean()) / max(1 - share, 0.1)
            noise = sqrt(noise**2 - min(later, noise**2) * max(1 - _INTERPOLATION_LOSS * share, 0))
        return hypot(noise, _KERNEL_MISFIT * self.blind)

    def residuals(self, y: Tensor, x: Tensor) -> list[tuple[Tensor, float]]:
        whole = self._where_known(y - self.render(x))
        if not (enlargement := self.measurement.enlargement):
            return [(whole, 1.0)]
        between, share = self._between_samples(y), enlargement.factor**-2
        return [(whole - between, share), (between, 1 - share)]

    def _between_samples(self, y: Tensor) -> Tensor:
        """The part of y that no enlargement from the old grid could have made."""
        seen = self.measurement
        assert seen.enlargement
        return self._where_known(y - seen.enlargement.interpolation(y.shape[-2:])(seen.y))

    def _where_known(self, values: Tensor) -> Tensor:
        return self.stages.only({"missing"})(values)

    def start(self) -> Tensor:
        return self.measurement.frame(self.measurement.operator.guess(self.measurement.y))

    def correction(self, x: Tensor, variance: float, noise: float) -> Tensor:
        seen, weight = self.measurement, noise**2 / variance
        return seen.frame(proximal(seen.operator, seen.data, seen.canvas(x), weight)) - x

    def render(self, x: Tensor) -> Tensor:
        return self.measurement.damaged(x, [n // self.scale for n in x.shape[-2:]])

    def refitted(
        self, x: Tensor, noise: float, settings: Settings, rng: np.random.Generator
    ) -> Hypothesis:
        seen, scene = self.measurement, self.measurement.canvas(x)
        assert seen.blur
        misfit = seen.data - seen.operator(scene)
        first = seen.operator.parts[0] if isinstance(seen.operator, Chain) else seen.operator
        scene = scene if isinstance(first, Convolution) else first(scene)
        if settings.update == "learned":
            sides = zip(seen.blur.margin, misfit.shape[-2:], strict=True)
            inside = scene[last_axes(slice(lost // 2, lost // 2 + n) for lost, n in sides)]
            blurred = seen.blur.operator(scene.shape[-2:])(scene) + misfit
            return self._with_kernel(refine_kernel(blurred, inside, seen.blur.psf, noise))
        misfit = F.pad(misfit, [(scene.shape[-1] - misfit.shape[-1]) // 2] * 4)
        # The paper's weights are for images on [-1, 1].
        kernel = x.new_tensor(seen.blur.psf)[None, None]
        gradient = updates.misfit_gradient(kernel, 2 * scene - 1, 2 * misfit, 2 * noise)
        if settings.update == "map":
            kernel = updates.most_probable(kernel, gradient, settings)
        else:
            kernel = updates.langevin(kernel, gradient, settings, rng)
        if not kernel.isfinite().all():
            raise InputError("the kernel diverged; use a smaller step or a larger noise level")
        return self._with_kernel(kernel[0, 0].double().cpu().numpy())

    def _with_kernel(self, kernel: np.ndarray) -> Linear:
        seen = self.measurement
        assert seen.blur
        blur = replace(seen.blur, psf=kernel)
        return replace(self, measurement=replace(seen, stages=seen.stages.updated(blur)))

    def conclusion(self, x: Tensor) -> tuple[Tensor, Damage]:
        """A fitted kernel drifts and takes the image with it, so both are moved back."""
        if not (self.blind and (blur := self.measurement.blur)):
            return x, self.stages
        kernel = x.new_tensor(blur.psf)[None, None]
        offset, steps = centroid(kernel), [step for _, step in self.measurement.grid]
        x = resampled(x, x.shape[-2:], 1, -offset * x.new_tensor(steps), "reflection")
        kernel = resampled(kernel, kernel.shape[-2:], 1, offset, "zeros")
        return x, self.stages.updated(replace(blur, psf=psf.normalised(kernel[0, 0].cpu().numpy())))
