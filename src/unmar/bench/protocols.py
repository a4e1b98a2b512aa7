"""The damage that each protocol does, and what the methods are told about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from unmar.damage import Blur, Compression, Missing, Shrinking
from unmar.operators import Resize, noise, psf
from unmar.operators.jpeg import quality_tables

Rng = np.random.Generator
NOISE = 0.02


@dataclass(frozen=True)
class Task:
    """`kinds` is the right answer, joined by +."""

    name: str
    kinds: str
    damage: Callable[[Tensor, Rng], Tensor]


@dataclass(frozen=True)
class Protocol:
    """If `shared`, each image gets one task in turn, and otherwise all of them."""

    tasks: list[Task]
    told: Mapping[str, Any] = field(default_factory=dict)
    candidates: tuple[str, ...] = ()
    shared: bool = False


def enlarged(y: Tensor, like: Tensor) -> Tensor:
    return Resize(y.shape[-2:], like.shape[-2:])(y)


def _noisy(x: Tensor, rng: Rng, std: float = NOISE) -> Tensor:
    return noise.gaussian(x, std, rng)


def _shaken(x: Tensor, rng: Rng, boundary: str = "periodic", share: float = 1 / 4) -> Tensor:
    """The kernel is 64 px for the paper's 256 px, and in proportion for other sizes."""
    return Blur(psf.shake(round(share * x.shape[-1]), 0.5, rng), boundary=boundary)(x)


def _shrunk(x: Tensor, factor: float = 4) -> Tensor:
    return Shrinking(factor)(x)


def _compressed(x: Tensor, quality: int = 10) -> Tensor:
    return Compression(quality_tables(quality))(x)


def _dropped(x: Tensor, rng: Rng, share: float) -> Tensor:
    return Missing(rng.random(x.shape[-2:]) <= share)(x)


def _defocused(x: Tensor, rng: Rng) -> Tensor:
    return Blur(psf.disc(rng.uniform(2, 6)), boundary="reflexive")(x)


_BLUR = Task("blur", "blur", lambda x, r: _noisy(_shaken(x, r), r))
_JPEG = Task("jpeg", "jpeg", lambda x, r: _noisy(_compressed(x), r))
_PAPER = {"noise": NOISE, "boundary": "periodic"}

PROTOCOLS = {
    "table1": Protocol([_BLUR], {**_PAPER, "damage": "blur"}),
    # The small image is enlarged again, or its size would give the answer away.
    "table2": Protocol(
        [_BLUR, _JPEG, Task("lowres", "lowres", lambda x, r: enlarged(_noisy(_shrunk(x), r), x))],
        _PAPER,
        ("blur", "jpeg", "lowres"),
        shared=True,
    ),
    "six": Protocol(
        [
            Task("blur", "blur", lambda x, r: _noisy(_shaken(x, r, "reflexive"), r)),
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
                lambda x, r: _noisy(_shrunk(_shaken(x, r, "reflexive")), r),
            ),
        ]
    ),
    "everyday": Protocol(
        [
            Task("shake", "blur", lambda x, r: _noisy(_shaken(x, r, "reflexive", 0.1), r, 0.01)),
            Task("defocus", "blur", lambda x, r: _noisy(_defocused(x, r), r, 0.005)),
            Task("jpeg 10", "jpeg", lambda x, r: _compressed(x)),
            Task("jpeg 30", "jpeg", lambda x, r: _compressed(x, 30)),
            Task("enlarged", "lowres", lambda x, r: enlarged(_shrunk(x, 3), x)),
            Task("noise", "", lambda x, r: _noisy(x, r, 0.1)),
            Task("undamaged", "", lambda x, r: x),
        ]
    ),
}
