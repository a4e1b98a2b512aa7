"""The damage that each protocol does, and what the methods are told about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import ndimage
from torch import Tensor

from unmar.damage import Blur, Compression, Missing, Shrinking
from unmar.operators import Resize, noise, psf
from unmar.operators.jpeg import quality_tables

Rng = np.random.Generator
NOISE = 0.02
# The paper's generator centres a path on the mean of its corners. Along each axis, that leaves the
# centroid off by this standard deviation, in pixels of a 256 px image.
_OFF_CENTRE = 1.2


@dataclass(frozen=True)
class Task:
    """`kinds` is the right answer, joined by +. Damage that `moves` the image is also scored
    after alignment."""

    name: str
    kinds: str
    damage: Callable[[Tensor, Rng], Tensor]
    moves: bool = False


@dataclass(frozen=True)
class Protocol:
    """Each image gets every task."""

    tasks: list[Task]
    told: Mapping[str, Any] = field(default_factory=dict)
    candidates: tuple[str, ...] = ()


def enlarged(y: Tensor, like: Tensor) -> Tensor:
    return Resize(y.shape[-2:], like.shape[-2:])(y)


def _noisy(x: Tensor, rng: Rng, std: float = NOISE) -> Tensor:
    return noise.gaussian(x, std, rng)


def _shaken(x: Tensor, rng: Rng, share: float = 1 / 4) -> Tensor:
    """The kernel is 64 px for the paper's 256 px, and in proportion for other sizes."""
    return Blur(psf.shake(round(share * x.shape[-1]), 0.5, rng), boundary="reflexive")(x)


def _shaken_off_centre(x: Tensor, rng: Rng) -> Tensor:
    """Circular, and with a kernel whose centroid is as far from its centre as the paper's are."""
    kernel = np.pad(psf.shake(x.shape[-1] // 4, 0.5, rng), x.shape[-1] // 32)
    offset = rng.normal(0, _OFF_CENTRE * x.shape[-1] / 256, 2)
    return Blur(psf.normalised(ndimage.shift(kernel, offset, order=1)), boundary="periodic")(x)


def _shrunk(x: Tensor, factor: float = 4) -> Tensor:
    return Shrinking(factor)(x)


def _compressed(x: Tensor, quality: int = 10) -> Tensor:
    return Compression(quality_tables(quality))(x)


def _dropped(x: Tensor, rng: Rng, share: float) -> Tensor:
    return Missing(rng.random(x.shape[-2:]) <= share)(x)


def _defocused(x: Tensor, rng: Rng) -> Tensor:
    return Blur(psf.disc(rng.uniform(2, 6)), boundary="reflexive")(x)


_BLUR = Task("blur", "blur", lambda x, r: _noisy(_shaken_off_centre(x, r), r), moves=True)
_JPEG = Task("jpeg", "jpeg", lambda x, r: _noisy(_compressed(x), r))
_PAPER = {"noise": NOISE, "boundary": "periodic"}

PROTOCOLS = {
    "table1": Protocol([_BLUR], {**_PAPER, "damage": "blur"}),
    # The small image is enlarged again, or its size would give the answer away.
    "table2": Protocol(
        [_BLUR, _JPEG, Task("lowres", "lowres", lambda x, r: enlarged(_noisy(_shrunk(x), r), x))],
        _PAPER,
        ("blur", "jpeg", "lowres"),
    ),
    "six": Protocol(
        [
            Task("blur", "blur", lambda x, r: _noisy(_shaken(x, r), r)),
            _JPEG,
            Task("lowres", "lowres", lambda x, r: _noisy(_shrunk(x), r)),
            Task("missing", "missing", lambda x, r: _noisy(_dropped(x, r, 0.5), r)),
            Task(
                "missing+lowres",
                "lowres+missing",
                lambda x, r: _noisy(_dropped(_shrunk(x), r, 0.3), r),
            ),
            Task(
                "blur+lowres",
                "blur+lowres",
                lambda x, r: _noisy(_shrunk(_shaken(x, r)), r),
            ),
        ]
    ),
    "everyday": Protocol(
        [
            Task("shake", "blur", lambda x, r: _noisy(_shaken(x, r, 0.1), r, 0.01)),
            Task("defocus", "blur", lambda x, r: _noisy(_defocused(x, r), r, 0.005)),
            Task("jpeg 10", "jpeg", lambda x, r: _compressed(x)),
            Task("jpeg 30", "jpeg", lambda x, r: _compressed(x, 30)),
            Task("enlarged", "lowres", lambda x, r: enlarged(_shrunk(x, 3), x)),
            Task("noise", "", lambda x, r: _noisy(x, r, 0.1)),
            Task("undamaged", "", lambda x, r: x),
        ]
    ),
}
