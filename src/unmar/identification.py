"""What `identify` returns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from unmar.damage import Blur, Missing
from unmar.damage.noise import VISIBLE_NOISE
from unmar.diagnosis import Candidate, Diagnosis, KnownDamage
from unmar.diagnosis.boxes import Box
from unmar.errors import InputError
from unmar.files.operator import reusable, save_operator

RECORD_FORMAT = 1
_NAMES = {
    "blur": "blur",
    "jpeg": "JPEG blocks",
    "lowres": "enlargement",
    "missing": "missing pixels",
}
AS_PHOTO, _MOST_SHOWN = "Treated as a photograph.", 6


@dataclass(frozen=True)
class ChannelReport:
    """One channel of a measurement. Every figure is in the data's own units.

    `noise` is the standard deviation at the typical value `level`. `gain` is in photons per unit,
    or None if the noise does not grow with the value. `outliers` counts the extreme values that
    were left as they are. `interval` is half the median width of the 95% intervals.
    """

    series: int
    channel: int
    level: float
    noise: float
    gain: float | None
    outliers: int
    psf: np.ndarray | None = field(default=None, repr=False, compare=False)
    psf_is_estimated: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    interval: float | None = None

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "psf"}

    def __str__(self) -> str:
        parts = [
            f"noise {self.noise:.3g} at a level of {self.level:.4g}" if self.noise else "no noise"
        ]
        parts += [f"gain {self.gain:.3g}"] if self.gain else []
        parts += [f"intervals typically +/-{self.interval:.3g}"] if self.interval else []
        parts += [f"extreme values left as they are: {self.outliers}"] if self.outliers else []
        return ", ".join(parts)


@dataclass(frozen=True, kw_only=True)
class Identification:
    """What happened to an image.

    `damage` lists "blur", "jpeg", "lowres" and "missing" as found, and `probability` is the chance
    that this list is exactly right. `noise` is on [0, 1] for integer images and in the data's units
    for floats. `psf` is the blur kernel and `mask` is true where pixels are missing, or None.
    For a stack these describe the first page, and `pages` has the same for every page.
    `content` is "photo" or "measurement", and `channels` describes each channel of a measurement.
    `region` is true in the part that was examined, or None if that was the whole image.
    """

    damage: list[str]
    probability: float
    noise: float
    parameters: dict[str, dict[str, Any]]
    candidates: list[Candidate] = field(repr=False)
    psf: np.ndarray | None = field(repr=False)
    mask: np.ndarray | None = field(repr=False)
    diagnosis: Diagnosis = field(repr=False)
    pages: tuple[Any, ...] = field(default=(), repr=False)
    content: str = "photo"
    channels: tuple[ChannelReport, ...] = field(default=(), repr=False)
    region: np.ndarray | None = field(default=None, repr=False)

    @property
    def kernels(self) -> np.ndarray | None:
        """For blur that varies over the frame, its kernels: (rows, columns, height, width)."""
        return blur.kernels if (blur := self.diagnosis.stages.find(Blur)) else None

    @property
    def soft_part(self) -> Box | None:
        """(x, y, width, height) of a part that looks blurred and was left so, for `region=`."""
        return self.diagnosis.soft_part

    @property
    def operator(self) -> KnownDamage:
        """The damage and its parameters, to undo in another image."""
        psfs = [channel.psf for channel in self.channels if channel.psf is not None]
        if any(psf.ndim == 3 or not np.array_equal(psf, psfs[0]) for psf in psfs):
            raise InputError("an operator holds one 2-D PSF; give a 3-D PSF, or several, as PSFs")
        stages, painted = self.diagnosis.stages, self.diagnosis.painted
        return reusable(stages if painted is None else stages.updated(Missing(painted)))

    def save_operator(self, path: Path | str) -> None:
        """Write the damage and its parameters as an .npz file, which `operator=` takes."""
        save_operator(Path(path), self.operator)

    def record(self) -> dict[str, Any]:
        """The findings as JSON values, without the arrays."""
        return {
            "format": RECORD_FORMAT,
            "content": self.content,
            **({"channels": [one.record() for one in self.channels]} if self.channels else {}),
            "damage": self.damage,
            "stated": sorted(self.diagnosis.stated),
            "probability": self.probability,
            "noise": self.noise,
            "parameters": self.parameters,
            "region": None if self.region is None else list(Box.of(self.region)),
            "soft_part": self.soft_part and list(self.soft_part),
            "candidates": [asdict(candidate) for candidate in self.candidates],
            **({"pages": [page.record() for page in self.pages]} if self.pages else {}),
        }

    @property
    def verdict(self) -> str:
        """The damage in plain words, in the order in which it usually happens."""
        diagnosis = self.diagnosis
        found = [
            f"{stage} (as you stated)" if stage.kind in diagnosis.stated else str(stage)
            for stage in diagnosis.stages
        ]
        if diagnosis.weighed and not found:
            found = list(self.candidates[0].damage)  # The name of an operator of the user's.
        if self.content == "measurement":
            found = [words.replace("camera shake", "blur") for words in found]
            return ", then ".join(found) or (
                "no damage but noise" if self.noise else "no damage found"
            )
        if found or diagnosis.noise.std > VISIBLE_NOISE:
            return ", then ".join(found) or "no damage but noise"
        return "no damage found" if self._checked else "no damage (as you stated)"

    def __str__(self) -> str:
        pages = f"{len(self.pages)} pages; the first: " if self.pages else ""
        chance = "over 99%" if self.probability > 0.99 else f"{self.probability:.0%}"
        sentences = [
            f"{pages}{self.verdict} ({chance} sure)."
            if self._checked
            else f"{pages}{self.verdict}."
        ]
        sentences += [
            f"Or {'+'.join(other.damage) or 'no damage'} ({other.probability:.0%})."
            for other in self.candidates[bool(self.diagnosis.weighed) :]
            if other.probability >= 0.1 and list(other.damage) != self.damage
        ]
        return " ".join([*sentences, self.explanation])

    @property
    def explanation(self) -> str:
        """What follows the verdict: the noise, and what to try if nothing was found."""
        if self.content == "measurement":
            return self._measured
        return " ".join(
            filter(None, (f"Noise {self.noise:.2g}.", *self.limits, self._advice, AS_PHOTO))
        )

    @property
    def limits(self) -> list[str]:
        """A sentence for each way in which the user has limited the work."""
        return [] if self.region is None else [f"Only in the region {Box.of(self.region)}."]

    @property
    def _measured(self) -> str:
        first, *rest = self.channels
        shown = [f"channel {n}: {one}" for n, one in enumerate(self.channels[:_MOST_SHOWN], 1)]
        more = f"; and {len(rest) + 1 - _MOST_SHOWN} more" * (len(rest) >= _MOST_SHOWN)
        figures = "; ".join(shown) if rest else first
        return f"Treated as a measurement. In its own units: {figures}{more}."

    @property
    def _checked(self) -> list[str]:
        """The kinds that the user left open."""
        odds = self.diagnosis.log_odds
        return [kind for kind in odds if kind not in self.diagnosis.stated and odds[kind] > -inf]

    @property
    def _advice(self) -> str:
        if self.soft_part:
            return (
                "One part looks blurred, perhaps on purpose. "
                f"To sharpen it, give --region {self.soft_part}."
            )
        if self.damage or not self._checked or self.diagnosis.noise.std > VISIBLE_NOISE:
            return ""
        names = ", ".join(_NAMES[kind] for kind in self._checked)
        return (
            f"Checked for {names} and visible noise. "
            "If it looks wrong to you, state the damage or the noise level, or mark the bad pixels."
        )


def findings(diagnosis: Diagnosis, unit: float) -> dict[str, Any]:
    """The fields of an `Identification`. `unit` turns the diagnosis's noise into the user's."""
    return {
        "damage": diagnosis.stages.kinds,
        "probability": diagnosis.probability,
        "noise": diagnosis.noise_level * unit,
        "parameters": diagnosis.stages.parameters,
        "candidates": diagnosis.candidates,
        "psf": diagnosis.psf,
        "mask": missing.mask if (missing := diagnosis.stages.find(Missing)) else None,
        "diagnosis": diagnosis,
    }


def channels_of(pages: Sequence[Identification]) -> tuple[ChannelReport, ...]:
    found = {(one.series, one.channel): one for page in pages for one in page.channels}
    return tuple(found[key] for key in sorted(found))
