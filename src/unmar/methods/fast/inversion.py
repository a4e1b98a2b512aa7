"""Undoing the linear stages: the loop, and apart from it the schedule that it follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import hypot

import torch
from torch import Tensor
from torch.nn import functional as F

from unmar.methods.fast.camera import InLight
from unmar.methods.fast.observations import Linear
from unmar.methods.fast.steps import Stepper
from unmar.methods.measurement import Measurement
from unmar.progress import track

# An estimated kernel is wrong by about this much in the data, until the residual says how much.
_USUAL_MISFIT, _MISFITS = 0.006, (0.003, 0.012)
_REFIT_BEFORE, _MEASURE_BEFORE = (1, 2, 3), (3, 4, 5)
# A kernel whose log error ratio is forecast below this does without the first refit, unless
# the forecast was made on a picture with holes.
_SETTLED = 0.36
# With such a kernel, the steps before the last few take the light network. That would mislead the
# refits of a doubtful one, and cannot clear up the ringing with which blur of light starts.
_FINE_STEPS = 4
# As in ADMM, a data step starts beyond the prior's estimate, by this share of what that removed.
OVERSHOOT = 0.25


@dataclass(frozen=True)
class Step:
    sigma: float
    refit: bool = False
    measure_misfit: bool = False
    is_rough: bool = False


@dataclass(frozen=True)
class Model:
    """A measurement, and the sd of its own error in the data, which counts as more noise."""

    seen: Measurement
    misfit: float = 0.0
    is_quick: bool = False

    @classmethod
    def of(cls, seen: Measurement, is_processed: bool) -> Model:
        """After a camera has sharpened and compressed a picture, not even the true kernel fits."""
        return cls(
            seen, _USUAL_MISFIT if seen.blur and (seen.blur.estimated or is_processed) else 0
        )

    @cached_property
    def observation(self) -> Linear:
        seen, blur = self.seen, self.seen.blur
        kinds = frozenset(seen.stages.kinds + ["lowres"] * seen.is_resized)
        fields = seen.operator, seen.data, hypot(seen.noise, self.misfit), kinds
        if blur and blur.gamma != 1 and not seen.is_resized:
            return InLight(*fields, blur.estimated, self.is_quick, blur.gamma)
        return Linear(*fields, bool(blur and blur.estimated), self.is_quick)

    def schedule(self, refit: bool, is_tile: bool) -> list[Step]:
        """A tile takes the kernel and the misfit as it is given them."""
        blur = self.seen.blur if self.observation.kinds == {"blur"} else None
        is_settled = blur is not None and blur.log_error_ratio < _SETTLED
        refits = _REFIT_BEFORE[is_settled:] if refit and not is_tile else ()
        measures = _MEASURE_BEFORE if self.misfit and not is_tile else ()
        sigmas = self.observation.sigmas()
        is_plain = is_settled and not isinstance(self.observation, InLight)
        rough = len(sigmas) - _FINE_STEPS if is_plain else 0
        return [Step(s, n in refits, n in measures, n < rough) for n, s in enumerate(sigmas)]

    def refitted(self, x: Tensor) -> Model:
        return replace(self, seen=self.seen.refitted(*self.observation.for_refitting(x)))

    def unexplained(self, residual: Tensor) -> float:
        """A wrong kernel leaves a smooth residual, so it is what a small mean does not cancel."""
        power = 9 * F.avg_pool2d(residual.mean(1), 3, ceil_mode=True).square().mean()
        return float((power - self.seen.noise**2 / residual.shape[1]).relu().sqrt())

    def with_measured_misfit(self, x: Tensor) -> Model:
        excess = self.unexplained(self.observation.residual(x))
        # The residual also holds texture that the prior removed, so it is believed only halfway.
        misfit = (excess * _USUAL_MISFIT) ** 0.5
        return replace(self, misfit=min(max(misfit, _MISFITS[0]), _MISFITS[1]))


def plug_and_play(
    model: Model, stepper: Stepper, schedule: Sequence[Step]
) -> tuple[Model, Tensor, Tensor, Tensor]:
    """Half-quadratic splitting, as in DPIR (Zhang et al., 2021). Images are on [0, 1].

    Returns the last model, the last two estimates, and what the last data step changed.
    """
    x = ahead = model.observation.start()
    for step in track(schedule, "restoring"):
        if step.refit:
            model = model.refitted(x)
        if step.measure_misfit:
            model = model.with_measured_misfit(x)
        earlier, (x, change) = x, stepper.step(model.observation, ahead, step.sigma, step.is_rough)
        ahead = torch.lerp(x, ahead + change, -OVERSHOOT)
    return model, x, earlier, change
