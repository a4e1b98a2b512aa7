"""Numbers and names."""

from collections.abc import Iterable
from math import inf
from pathlib import Path

import torch

from unmar.damage import KINDS
from unmar.diagnosis import KnownDamage
from unmar.errors import InputError
from unmar.files.operator import load_operator
from unmar.methods.counts import Detector
from unmar.options import Amounts

_MOST_NOISE, _LARGEST_SCALE = 10, 32


def saved_operator(
    operator: KnownDamage | str | Path | None, *others: object
) -> KnownDamage | None:
    """`others` are the damage and the kernel, which must not be given with it."""
    if operator is not None and any(other is not None for other in others):
        raise InputError("a saved operator holds the damage and the kernel; do not give them too")
    return load_operator(Path(operator)) if isinstance(operator, str | Path) else operator


def kinds(damage: str | Iterable[str] | None) -> frozenset[str] | None:
    if damage is None:
        return None
    names = damage.lower().split("+") if isinstance(damage, str) else list(damage)
    if names == ["none"]:
        return frozenset()
    for name in names:
        if name not in KINDS:
            raise InputError(
                f"unknown damage {name!r}; use none, or {', '.join(KINDS)} joined by +"
            )
    return frozenset(names)


def detector(
    gain: float | None, read_noise: float | None, offset: float | None, level: float | None
) -> Detector:
    if gain is not None and not 0 < gain < inf:
        raise InputError(f"the gain must be more than zero, not {gain}")
    if read_noise is not None and not 0 <= read_noise < inf:
        raise InputError(f"the read noise must be zero or more, not {read_noise}")
    if offset is not None and (read_noise is None or not abs(offset) < inf):
        raise InputError("the offset must be finite, and needs the read noise too")
    if level is not None and (gain, read_noise) != (None, None):
        raise InputError("give the noise level, or the gain and read noise, but not both")
    return Detector(None, gain, read_noise, offset or 0.0)


def noise(level: float | None, unit: float = 1) -> float | None:
    if level is not None and not 0 <= level < inf:
        raise InputError(f"the noise level must be zero or more, not {level}")
    if level is not None and level > _MOST_NOISE * unit:
        raise InputError(f"the noise level {level:g} is far more than the image's range, {unit:g}")
    return None if level is None else float(level) / unit


def scale(factor: float) -> float:
    if not 1 <= factor <= _LARGEST_SCALE:
        raise InputError(f"the scale must be from 1 to the limit of {_LARGEST_SCALE}, not {factor}")
    return int(factor) if factor == int(factor) else float(factor)


def amounts(strength: float, denoise_brightness: float, denoise_colour: float) -> Amounts:
    given = {
        "strength": strength,
        "amount of brightness noise to remove": denoise_brightness,
        "amount of colour noise to remove": denoise_colour,
    }
    for name, value in given.items():
        if not 0 <= value <= 1:
            raise InputError(f"the {name} must be from 0 to 1, not {value}")
    return Amounts(*map(float, given.values()))


def whole_number(value: int, name: str, least: int) -> int:
    if not (value >= least and float(value).is_integer()):
        raise InputError(f"the {name} must be a whole number of at least {least}, not {value}")
    return int(value)


def device(name: str) -> torch.device:
    """The name "auto" means CUDA if it is present, and otherwise the CPU."""
    accelerators = {"cuda": torch.cuda, "mps": torch.backends.mps}
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name != "cpu" and name not in accelerators:
        raise InputError(f"unknown device {name!r}; use auto, cpu, cuda or mps")
    if name != "cpu" and not accelerators[name].is_available():
        raise InputError(f"no {name.upper()} device is available")
    return torch.device(name)
