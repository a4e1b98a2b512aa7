"""A candidate operator during a run: its guidance, and how its parameters are fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.kernel_fit import centroid, resampled
from unmar.damage import Damage
from unmar.errors import InputError
from unmar.methods.measurement import Measurement
from unmar.methods.ufodm import kernel as updates
from unmar.methods.ufodm.settings import Settings
from unmar.operators import Chain, Convolution, Operator, psf
from unmar.solvers import proximal


@dataclass(frozen=True)
class Family:
    """A candidate of the user's: `build(*parameters)` gives its operator.

    Each parameter has (lowest, first guess, highest), and is fitted without gradients.
    """

    name: str
    build: Callable[..., Operator]
    parameters: Sequence[tuple[float, float, float]] = ()


class Hypothesis(ABC):
    """One operator H, with its current parameters and the measurement y."""

    name: str
    psf: np.ndarray | None = None

    @property
    @abstractmethod
    def has_unknowns(self) -> bool: ...

    @property
    def fitted_numbers(self) -> list[float]:
        return []

    @abstractmethod
    def start(self) -> Tensor:
        """y, enlarged or filled."""

    @abstractmethod
    def correction(self, x: Tensor, weight: float) -> Tensor:
        """H' (H H' + weight)^-1 (y - H x)."""

    @abstractmethod
    def render(self, x: Tensor) -> Tensor:
        """H x, in the input's pixels."""

    @abstractmethod
    def refitted(
        self, x: Tensor, noise: float, settings: Settings, rng: np.random.Generator
    ) -> "Hypothesis": ...

    @abstractmethod
    def conclusion(self, x: Tensor) -> tuple[Tensor, Damage]:
        """The image to return, and the damage, if this hypothesis wins."""


@dataclass(frozen=True)
class Searched(Hypothesis):
    """A family whose few parameters are found by zeroth-order search."""

    name: str
    family: Family
    values: tuple[float, ...]
    y: Tensor
    describe: Callable[..., Damage]

    @cached_property
    def operator(self) -> Operator:
        return self.family.build(*self.values)

    @property
    def has_unknowns(self) -> bool:
        return bool(self.values)

    @property
    def fitted_numbers(self) -> list[float]:
        return list(self.values)

    def start(self) -> Tensor:
        return self.operator.guess(self.y)

    def correction(self, x: Tensor, weight: float) -> Tensor:
        if self.operator.linear:
            return proximal(self.operator, self.y, x, weight) - x
        return self.start() - self.operator.guess(self.operator(x))

    def render(self, x: Tensor) -> Tensor:
        return self.operator(x)

    def refitted(
        self, x: Tensor, noise: float, settings: Settings, rng: np.random.Generator
    ) -> Hypothesis:
        """Try steps of widely varied length along each parameter, and keep what fits better."""

        def misfit(hypothesis: Searched) -> float:
            return float((hypothesis.render(x) - self.y).square().sum())

        best, least = self, misfit(self)
        for index, (lowest, _, highest) in [*enumerate(self.family.parameters)] * settings.probes:
            values = list(best.values)
            step = rng.choice([-1, 1]) * (highest - lowest) * 10 ** rng.uniform(-2.3, -0.2)
            values[index] = float(np.clip(values[index] + step, lowest, highest))
            trial = replace(self, values=tuple(values))
            if (found := misfit(trial)) < least:
                best, least = trial, found
        return best

    def conclusion(self, x: Tensor) -> tuple[Tensor, Damage]:
        return x, self.describe(*self.values)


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

    def start(self) -> Tensor:
        return self.measurement.frame(self.measurement.operator.guess(self.measurement.y))

    def correction(self, x: Tensor, weight: float) -> Tensor:
        seen = self.measurement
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
        blur = replace(seen.blur, psf=kernel[0, 0].double().cpu().numpy())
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
