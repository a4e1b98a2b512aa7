"""The linear stages of a diagnosis, as data, an operator and a noise level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

from torch import Tensor

from unmar.blind.noise import LEAST_NOISE
from unmar.blind.regions import busiest
from unmar.damage import Blur, Compression, Damage, Enlargement, Missing
from unmar.diagnosis import Diagnosis
from unmar.methods.base import Job
from unmar.operators import Chain, Identity, Operator, Resize
from unmar.operators.base import last_axes
from unmar.operators.extension import Extension


@dataclass(frozen=True)
class Measurement:
    """y = stages(sample(x)) + noise, for an output of `shape`.

    `grid` has (start, step) for each axis: sample i lies at output pixel start + (i + 0.5) step.
    With an unknown boundary, blur brings in light from beyond the frame, so x is a larger canvas.
    """

    y: Tensor
    noise: float
    shape: tuple[int, ...]
    grid: tuple[tuple[float, float], ...]
    stages: Damage
    enlargement: Enlargement | None

    @classmethod
    def of(cls, diagnosis: Diagnosis, y: Tensor, noise: float) -> Measurement:
        """An enlarged image is replaced by the samples that it was made from."""
        scale, stages = diagnosis.scale, diagnosis.stages.effective.only({"blur", "missing"})
        y = missing.filled(y) if (missing := stages.find(Missing)) else y
        shape = tuple(scale * n for n in y.shape[-2:])
        grid: tuple[tuple[float, float], ...] = ((0.0, 1.0),) * 2
        if enlargement := diagnosis.stages.find(Enlargement):
            y, grid = enlargement.source(y, diagnosis.known(y)), enlargement.grid
            stages = stages.only({"blur"})
        grid = tuple((scale * start, scale * step) for start, step in grid)
        return cls(y, max(noise, LEAST_NOISE), shape, grid, stages, enlargement)

    @cached_property
    def operator(self) -> Operator:
        seen, parts = tuple(self.y.shape[-2:]), list[Operator]()
        shape = tuple(n + lost for n, lost in zip(seen, self._lost, strict=True))
        if self.is_resized:
            canvas = [n + 2 * margin for n, margin in zip(self.shape, self._margins, strict=True)]
            sides = zip(self.grid, self._margins, self._lost, strict=True)
            grid = [(at + margin - lost // 2 * step, step) for (at, step), margin, lost in sides]
            parts.append(Resize(canvas, shape, grid=grid))
        parts += self.stages.operators(shape)
        return Chain(*parts) if len(parts) > 1 else parts[0] if parts else Identity(seen)

    @cached_property
    def data(self) -> Tensor:
        """y as the operator gives it: zero where pixels are missing."""
        return self.stages.only({"missing"})(self.y)

    @property
    def blur(self) -> Blur | None:
        return self.stages.find(Blur)

    @property
    def is_resized(self) -> bool:
        return self.shape != tuple(self.y.shape[-2:])

    def refitted(self, data: Tensor, x: Tensor) -> Measurement:
        """With each stage's parameters estimated again from the canvas x."""
        stages = (stage.refitted(data, self.frame(x), self.noise) for stage in self.stages)
        return replace(self, stages=Damage(stages))

    def canvas(self, image: Tensor) -> Tensor:
        """An image of the output's shape, mirrored into the canvas."""
        sides = zip(self._margins, self.operator.input_shape, self.shape, strict=True)
        margins = [(before, whole - n - before) for before, whole, n in sides]
        return Extension(self.shape, margins, "reflexive")(image)

    def damaged(self, image: Tensor, shape: Sequence[int]) -> Tensor:
        """How an input of `shape` would have recorded an image of the output's shape."""
        y = self.operator(self.canvas(image))
        return self.enlargement.interpolation(shape)(y) if self.enlargement else y

    def frame(self, x: Tensor) -> Tensor:
        """The output's part of the canvas."""
        return x[last_axes(slice(m, m + n) for m, n in zip(self._margins, self.shape, strict=True))]

    def sample(self, size: int) -> Measurement:
        """The same kind of measurement on the busiest window of y, for choosing parameters."""
        size = max(size, 2 * ceil(self.stages.reach))
        if max(self.y.shape[-2:]) <= size:
            return self
        window = busiest(self.y, size)
        y = self.y[(..., *window)]
        shape = tuple(round(n * step) for n, (_, step) in zip(y.shape[-2:], self.grid, strict=True))
        return replace(self, y=y, shape=shape, stages=self.stages.cropped(window))

    @property
    def _lost(self) -> list[int]:
        return [sum(stage.margin[axis] for stage in self.stages) for axis in (0, 1)]

    @property
    def _margins(self) -> list[int]:
        return [ceil(n // 2 * step) for n, (_, step) in zip(self._lost, self.grid, strict=True)]


def measure(job: Job) -> Measurement:
    """For methods that model only white noise, and count grain and JPEG's error as more of it."""
    diagnosis = job.diagnosis
    noise = diagnosis.noise.std if diagnosis.psf is None else diagnosis.noise.as_white
    if job.known.noise is None and (jpeg := diagnosis.stages.find(Compression)):
        noise = max(noise, jpeg.typical_error)
    return Measurement.of(diagnosis, job.image, noise)
