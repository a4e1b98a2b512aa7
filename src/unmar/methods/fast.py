"""The default method: a few steps of reverse diffusion, each after an exact data step."""

from math import ceil

import numpy as np
import torch
from torch import Tensor

from unmar.blind import Diagnosis, Told
from unmar.blind.diagnosis import deblurring_noise
from unmar.blind.noise import estimate_noise
from unmar.methods.observations import Linear, Observation, Quantised
from unmar.operators import Chain, Convolution, Mask, Operator, Resize
from unmar.operators.extension import Extension
from unmar.priors import Hint, Prior
from unmar.progress import track

# Estimated noise below this is invisible, and is as likely to be grain or fine texture.
_VISIBLE_NOISE = 0.008
_LEAST_NOISE = 0.002
# How much of a JPEG's typical error is left in a smooth image once its blocks are removed.
_JPEG_REMNANT = 0.3


def restore(
    image: Tensor, diagnosis: Diagnosis, told: Told, prior: Prior, rng: np.random.Generator
) -> tuple[Tensor, np.ndarray | None]:
    """Restore an image (1, channels, height, width). Returns it with the blur kernel used."""
    known = (
        None if diagnosis.missing is None else torch.from_numpy(~diagnosis.missing).to(image.device)
    )
    y, noise = image if known is None else Mask(known).guess(image), diagnosis.noise
    kinds, least_noise = frozenset(diagnosis.damage) - {"jpeg"}, _LEAST_NOISE
    if "jpeg" in diagnosis.damage and diagnosis.compression:
        blocks = Quantised(diagnosis.compression.operator(y.shape[-2:]), y)
        y = blocks.data_step(_descend(blocks, prior, rng), 0)
        # Noise added after the compression went when the coefficients were rounded again.
        noise, least_noise = min(noise, estimate_noise(y, known)), _JPEG_REMNANT * blocks.noise
    if not kinds:
        visible = noise > (_VISIBLE_NOISE if told.noise is None else 0)
        return prior.denoise(y, noise) if visible else y, None

    shape = tuple(diagnosis.scale * n for n in y.shape[-2:])
    grid = [(0.0, 1.0)] * 2
    if diagnosis.enlargement:
        y, known, grid = (
            diagnosis.enlargement.source(y, known),
            None,
            list(diagnosis.enlargement.grid),
        )
    grid = [(diagnosis.scale * start, diagnosis.scale * step) for start, step in grid]
    if diagnosis.psf is not None and told.noise is None:
        noise = deblurring_noise(y, noise)
    operator, frame = _operator(y.shape[-2:], shape, grid, diagnosis.psf, known)
    estimated = diagnosis.psf is not None and told.psf is None
    observation = Linear(operator, y, max(noise, least_noise), kinds)
    x = _descend(observation, prior, rng, estimated)[(..., *frame)]
    if kinds == {"missing"} and known is not None and noise <= _VISIBLE_NOISE:
        x = torch.where(known, y, x)
    return x, diagnosis.psf


def _descend(
    observation: Observation, prior: Prior, rng: np.random.Generator, estimated: bool = False
) -> Tensor:
    x = observation.start()
    for sigma in track(observation.sigmas(), "restoring"):
        z = observation.data_step(x, sigma)
        view = _View(z, observation.origin, rng)
        hint = Hint(view(z - x), observation.kinds, observation.noise, estimated)
        x = view.undo(prior.refine(view(z), sigma, hint))
    return x


class _View:
    """An image padded to whole JPEG blocks and randomly flipped.

    The network's errors depend on orientation, so varying it between steps averages them out.
    """

    def __init__(self, image: Tensor, origin: tuple[int, ...], rng: np.random.Generator) -> None:
        shape = image.shape[-2:]
        margins = [(before, -(before + n) % 16) for before, n in zip(origin, shape, strict=True)]
        self._extension = Extension(shape, margins, "nearest")
        self._axes = [axis for axis in (-2, -1) if rng.random() < 0.5]

    def __call__(self, image: Tensor) -> Tensor:
        return self._extension(image).flip(self._axes)

    def undo(self, image: Tensor) -> Tensor:
        return self._extension.crop(image.flip(self._axes))


def _operator(
    seen: tuple[int, ...],
    shape: tuple[int, ...],
    grid: list[tuple[float, float]],
    psf: np.ndarray | None,
    known: Tensor | None,
) -> tuple[Operator, list[slice]]:
    """Sample, blur, then mask; and where the output lies on the canvas that this acts on.

    Blur brings in light from beyond the frame, so the canvas is larger than the output.
    """
    parts: list[Operator] = [] if known is None else [Mask(known)]
    beyond = [0, 0]
    if psf is not None:
        parts.insert(0, Convolution(psf, seen, boundary="unknown"))
        beyond = [n - 1 - n // 2 for n in psf.shape]
    margins = [ceil(n * step) for n, (_, step) in zip(beyond, grid, strict=True)]
    if shape != tuple(seen):
        canvas = [n + 2 * margin for n, margin in zip(shape, margins, strict=True)]
        moved = [
            (start + margin - n * step, step)
            for (start, step), margin, n in zip(grid, margins, beyond, strict=True)
        ]
        parts.insert(0, Resize(canvas, parts[0].input_shape if parts else seen, grid=moved))
    return Chain(*parts), [slice(m, m + n) for m, n in zip(margins, shape, strict=True)]
