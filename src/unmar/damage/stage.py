"""What every stage of damage can do, and a list of them."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, Self

from torch import Tensor

from unmar.operators import Operator
from unmar.operators.base import Shape
from unmar.tiling import Window

KINDS = ("blur", "jpeg", "lowres", "missing")


class Stage(ABC):
    """One thing that happened to an image. Each is a frozen dataclass of its parameters."""

    kind: ClassVar[str]

    @abstractmethod
    def operator(self, shape: Shape) -> Operator:
        """The stage, for images of that shape."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """Its parameters for people, as JSON values."""

    @abstractmethod
    def __str__(self) -> str:
        """What happened, in plain words."""

    def __call__(self, image: Tensor) -> Tensor:
        return self.operator(tuple(image.shape[-2:]))(image)

    def cropped(self, window: Window) -> Self:
        """The same damage, as a part of the image shows it."""
        return self

    def refitted(self, data: Tensor, scene: Tensor, noise: float) -> Self:
        """With its parameters estimated again, now that there is an estimate of the scene."""
        return self

    @property
    def margin(self) -> tuple[int, ...]:
        """How many more rows and columns its input has than its output."""
        return 0, 0

    @property
    def is_effective(self) -> bool:
        """Whether it changes an image at all."""
        return True

    def reach(self, before: float) -> float:
        """How many pixels one point is spread over, if it was spread over `before` already."""
        return before


class Damage(tuple[Stage, ...]):
    """Stages in the order in which they happened. Calling it damages an image."""

    def __call__(self, image: Tensor) -> Tensor:
        for stage in self:
            image = stage(image)
        return image

    def operators(self, shape: Shape) -> list[Operator]:
        """One for each stage, from a scene of that shape."""
        parts: list[Operator] = []
        for stage in self:
            parts.append(stage.operator(parts[-1].output_shape if parts else shape))
        return parts

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in KINDS if any(stage.kind == kind for stage in self)]

    @property
    def parameters(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {kind: {} for kind in self.kinds}
        for stage in self:
            found[stage.kind] |= stage.record()
        return found

    @property
    def reach(self) -> float:
        reach = 0.0
        for stage in self:
            reach = stage.reach(reach)
        return reach

    @property
    def effective(self) -> Damage:
        return Damage(stage for stage in self if stage.is_effective)

    def find[S: Stage](self, stage_type: type[S]) -> S | None:
        return next((stage for stage in self if isinstance(stage, stage_type)), None)

    def only(self, kinds: Collection[str]) -> Damage:
        return Damage(stage for stage in self if stage.kind in kinds)

    def without(self, kind: str) -> Damage:
        return Damage(stage for stage in self if stage.kind != kind)

    def updated(self, *stages: Stage) -> Damage:
        """With each of these in place of the stage of its type."""
        new = {type(stage): stage for stage in stages}
        return Damage(new.get(type(stage), stage) for stage in self)

    def cropped(self, window: Window) -> Damage:
        return Damage(stage.cropped(window) for stage in self)
