"""The linear part of a diagnosis, as data, an operator and a noise level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np
from torch import Tensor

from unmar.blind import Diagnosis
from unmar.blind.enlargement import Enlargement
from unmar.blind.noise import LEAST_NOISE, deblurring_noise, estimate_noise
from unmar.blind.regions import busiest
from unmar.methods.base import Job
from unmar.operators import Chain, Convolution, Identity, Mask, Operator, Resize
from unmar.operators.base import last_axes
from unmar.operators.extension import Extension

_BROAD_AREA = 700


@dataclass(frozen=True)
class Measurement:
    """y = mask(blur(sample(x))) + noise, for an output of `shape`.

    `grid` has (start, step) for each axis: sample i lies at output pixel start + (i + 0.5) step.
    With an unknown boundary, blur brings in light from beyond the frame, so x is a larger canvas.
    """

    y: Tensor
    noise: float
    shape: tuple[int, ...]
    grid: tuple[tuple[float, float], ...]
    psf: np.ndarray | None
    known: Tensor | None
    boundary: str
    enlargement: Enlargement | None

    @classmethod
    def of(cls, diagnosis: Diagnosis, y: Tensor, boundary: str) -> "Measurement":
        """An enlarged image is replaced by the samples that it was made from."""
        known, scale, enlargement = diagnosis.known(y), diagnosis.scale, diagnosis.enlargement
        y = y if known is None else Mask(known).guess(y)
        shape = tuple(scale * n for n in y.shape[-2:])
        grid: tuple[tuple[float, float], ...] = ((0.0, 1.0),) * 2
        if enlargement:
            y, known, grid = enlargement.source(y, known), None, enlargement.grid
        grid = tuple((scale * start, scale * step) for start, step in grid)
        return cls(y, diagnosis.noise, shape, grid, diagnosis.psf, known, boundary, enlargement)

    @cached_property
    def operator(self) -> Operator:
        seen, parts = tuple(self.y.shape[-2:]), list[Operator]()
        if self.psf is not None:
            parts.append(Convolution(self.psf, seen, self.boundary))
        if self.known is not None:
            parts.append(Mask(self.known))
        if self.shape != seen:
            canvas = [n + 2 * margin for n, margin in zip(self.shape, self._margins, strict=True)]
            grid = [
                (start + margin - beyond * step, step)
                for (start, step), margin, beyond in zip(
                    self.grid, self._margins, self._beyond, strict=True
                )
            ]
            parts.insert(0, Resize(canvas, parts[0].input_shape if parts else seen, grid=grid))
        return Chain(*parts) if len(parts) > 1 else parts[0] if parts else Identity(seen)

    @cached_property
    def data(self) -> Tensor:
        """y as the operator gives it: zero where pixels are missing."""
        return self.y if self.known is None else self.y * self.known

    @property
    def is_broad(self) -> bool:
        """Whether the kernel spreads light over hundreds of pixels, as heavy defocus does."""
        return self.psf is not None and bool(np.square(self.psf).sum() < 1 / _BROAD_AREA)

    @property
    def differences_boundary(self) -> str:
        """How a smoothness prior treats the frame, so that one basis suits it and the blur."""
        return "periodic" if self.boundary == "periodic" else "reflexive"

    def canvas(self, image: Tensor) -> Tensor:
        """An image of the output's shape, mirrored into the canvas."""
        sides = zip(self._margins, self.operator.input_shape, self.shape, strict=True)
        margins = [(before, whole - n - before) for before, whole, n in sides]
        return Extension(self.shape, margins, "reflexive")(image)

    def damaged(self, image: Tensor, shape: Sequence[int]) -> Tensor:
        """How an input of `shape` would have recorded an image of the output's shape."""
        y = self.operator(self.canvas(image))
        if self.enlargement is None:
            return y
        grid = [(-start / step, 1 / step) for start, step in self.enlargement.grid]
        return Resize(y.shape[-2:], shape, self.enlargement.filter, grid)(y)

    def frame(self, x: Tensor) -> Tensor:
        """The output's part of the canvas."""
        return x[last_axes(slice(m, m + n) for m, n in zip(self._margins, self.shape, strict=True))]

    def sample(self, size: int) -> "Measurement":
        """The same kind of measurement on the busiest window of y, for choosing parameters."""
        size = max(size, 0 if self.psf is None else 2 * max(self.psf.shape))
        if max(self.y.shape[-2:]) <= size:
            return self
        window = busiest(self.y, size)
        y, known = self.y[(..., *window)], None if self.known is None else self.known[window]
        shape = tuple(round(n * step) for n, (_, step) in zip(y.shape[-2:], self.grid, strict=True))
        return replace(self, y=y, shape=shape, known=known, boundary="unknown")

    @property
    def _beyond(self) -> list[int]:
        if self.psf is None or self.boundary != "unknown":
            return [0, 0]
        return [n - 1 - n // 2 for n in self.psf.shape]

    @property
    def _margins(self) -> list[int]:
        return [ceil(n * step) for n, (_, step) in zip(self._beyond, self.grid, strict=True)]


def measure(job: Job, y: Tensor, noise: float, jpeg_error: float) -> Measurement:
    """The job's damage other than JPEG, for data y with white noise and some error left by JPEG."""
    seen = Measurement.of(job.diagnosis, y, job.boundary)
    if job.told.noise is None and seen.enlargement:
        # Noise that was enlarged with the image is white again.
        noise = max(noise, estimate_noise(seen.y))
    if job.told.noise is None and seen.psf is not None:
        # Broad blur leaves no detail to pass for noise, and a camera's is alike in the channels.
        noise = deblurring_noise(seen.y, noise, seen.is_broad or job.diagnosis.gamma != 1)
    return replace(seen, noise=max(noise, jpeg_error, LEAST_NOISE))


def measure_plainly(job: Job) -> Measurement:
    """For methods that have no model of JPEG, and count its error as noise."""
    diagnosis = job.diagnosis
    compression = (
        diagnosis.compression if "jpeg" in diagnosis.damage and job.told.noise is None else None
    )
    return measure(job, job.image, diagnosis.noise, compression.typical_error if compression else 0)
