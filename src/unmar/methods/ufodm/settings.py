"""The settings of Algorithm 1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import inf
from typing import Any

import numpy as np

from unmar.errors import InputError

_CHOICES = {
    "update": ("learned", "map", "langevin"),
    "start": ("gaussian", "estimate"),
    "choice": ("evidence", "ssim"),
}
_MAY_BE_ZERO = "rounds", "l1", "eta", "history", "kernel_size", "data_step"
# What `printed` changes: the paper's values or, where it is silent, GibbsDDRM's.
PRINTED = {
    "first_step": 65,
    "steps": 100,
    "spacing": 1.0,
    "temperature": 1.0,
    "data_step": 0.0,
    "rounds": 3,
    "refit_every": 1,
    "update": "map",
    "probes": 4,
    "start": "gaussian",
    "choice": "ssim",
}


@dataclass(frozen=True)
class Settings:
    """The defaults suit a general prior. Build them with `of`, so that `printed` takes effect."""

    printed: bool = False
    first_step: int = 20  # T'
    steps: int = 60  # T, spread evenly over a linear schedule of 1000
    spacing: float = 1.7  # Above 1, the steps below T' crowd towards the low noise levels.
    eta: float = 1.0  # The share of fresh noise in each step: 1 is DDPM and 0 is DDIM.
    temperature: float = 0.85  # Multiplies the fresh noise. Below 1, a run stays nearer the mean.
    clip: bool = True  # Keep the guided estimate of the clean image within [0, 1].
    data_step: float = 0.03  # The share of r_t^2 with which a plain data step follows guidance.
    rounds: int = 1  # N
    refit_every: int = 3  # Only every so many steps have rounds.
    choice: str = "evidence"
    update: str = "learned"
    iterations: int = 100
    step_size: float = 1e-4
    l1: float = 1.0
    langevin_iterations: int = 500
    langevin_step: float = 1e-11
    langevin_l1: float = 1000.0
    probes: int = 8  # Trials of each parameter in a round of zeroth-order search.
    start: str = "estimate"
    kernel_size: int = 0  # 0 is a quarter of the shorter side, and at most 64.
    kernel_std: float = 5.0
    quality: int = 50  # Where the search for a JPEG quality starts.
    factor: float = 4.0  # For "lowres" when no scale is given and no enlargement is found.
    travel_repeats: int = 1  # 3 gives the paper's time travel.
    travel_length: int = 10
    history: int = 0  # How many snapshots to record.
    candidates: str | Sequence[Any] = ()

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Settings:
        names = [field.name for field in fields(cls)]
        for name in values.keys() - names:
            raise InputError(f"unknown setting {name!r}; use {', '.join(names)}")
        return cls(**{**(PRINTED if values.get("printed") else {}), **values})

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            kind = type(getattr(Settings, name))
            if name in _CHOICES and value not in _CHOICES[name]:
                raise InputError(f"{name} must be {' or '.join(_CHOICES[name])}, not {value!r}")
            if kind is bool and not isinstance(value, bool):
                raise InputError(f"{name} must be true or false, not {value!r}")
            if kind in (int, float) and not (
                isinstance(value, kind | int)
                and (0 < value < inf or (value == 0 and name in _MAY_BE_ZERO))
            ):
                raise InputError(f"{name} must be a positive {kind.__name__}, not {value!r}")
        if not self.first_step <= self.steps <= 1000:
            raise InputError("first_step must be at most steps, and steps at most 1000")
        if self.spacing > 3:
            raise InputError("spacing must be at most 3")
        if max(self.eta, self.temperature) > 1 or self.factor <= 1 or self.quality > 100:
            raise InputError(
                "eta and temperature must be at most 1, factor above 1, and quality at most 100"
            )

    def sigmas(self) -> list[float]:
        """The noise level at steps 0 to T', for images on [0, 1]."""
        kept = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))
        shares = (np.arange(1, self.first_step + 1) / self.first_step) ** self.spacing
        kept = np.interp(1000 * shares * self.first_step / self.steps, range(1001), [1, *kept])
        return [0.0, *(np.sqrt((1 - kept) / kept) / 2).tolist()]

    def itinerary(self) -> list[int]:
        """The steps to descend from, in order. Time travel does each stretch several times."""
        tops = range(self.first_step, 0, -self.travel_length)
        stretches = [range(top, max(top - self.travel_length, 0), -1) for top in tops]
        return [step for steps in stretches for _ in range(self.travel_repeats) for step in steps]
