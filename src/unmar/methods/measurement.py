"""The linear part of a diagnosis, as data, an operator and a noise level."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np
import torch
from torch import Tensor

from unmar.blind.diagnosis import deblurring_noise
from unmar.blind.regions import busiest
from unmar.methods.base import Job
from unmar.operators import Chain, Convolution, Identity, Mask, Operator, Resize
from unmar.operators.base import last_axes

_LEAST_NOISE = 0.002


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


def known_pixels(job: Job) -> Tensor | None:
    missing = job.diagnosis.missing
    return None if missing is None else torch.from_numpy(~missing).to(job.image.device)


def measure(job: Job, y: Tensor, noise: float, jpeg_error: float) -> Measurement:
    """The job's damage other than JPEG, for data y with white noise and some error left by JPEG."""
    diagnosis, known = job.diagnosis, known_pixels(job)
    y = y if known is None else Mask(known).guess(y)
    shape = tuple(diagnosis.scale * n for n in y.shape[-2:])
    grid: tuple[tuple[float, float], ...] = ((0.0, 1.0),) * 2
    if diagnosis.enlargement:
        y, known, grid = diagnosis.enlargement.source(y, known), None, diagnosis.enlargement.grid
    grid = tuple((diagnosis.scale * start, diagnosis.scale * step) for start, step in grid)
    if diagnosis.psf is not None and job.told.noise is None:
        noise = deblurring_noise(y, noise)
    return Measurement(
        y, max(noise, jpeg_error, _LEAST_NOISE), shape, grid, diagnosis.psf, known, job.boundary
    )


def measure_plainly(job: Job) -> Measurement:
    """For methods that have no model of JPEG, and count its error as noise."""
    diagnosis = job.diagnosis
    compression = (
        diagnosis.compression if "jpeg" in diagnosis.damage and job.told.noise is None else None
    )
    return measure(job, job.image, diagnosis.noise, compression.typical_error if compression else 0)
