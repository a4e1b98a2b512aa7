"""What `identify` and `restore` return."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar import files
from unmar.blind.regions import busiest
from unmar.damage import Blur, Missing
from unmar.damage.noise import VISIBLE_NOISE
from unmar.diagnosis import Candidate, Diagnosis, KnownDamage
from unmar.diagnosis.boxes import Box
from unmar.errors import InputError
from unmar.files.encoding import encode
from unmar.files.operator import reusable, save_operator
from unmar.methods.measurement import Measurement
from unmar.operators import Resize
from unmar.operators.gamma import from_light, to_light

RECORD_FORMAT = 1
_NAMES = {
    "blur": "blur",
    "jpeg": "JPEG blocks",
    "lowres": "enlargement",
    "missing": "missing pixels",
}
_AMOUNTS = {
    "strength": "Strength {:.0%}.",
    "denoise_brightness": "Removal of brightness noise {:.0%}.",
    "denoise_colour": "Removal of colour noise {:.0%}.",
}
_AS_PHOTO, _MOST_SHOWN = "Treated as a photograph.", 6

Pixels = np.ndarray | Tensor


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
            filter(None, (f"Noise {self.noise:.2g}.", *self.limits, self._advice, _AS_PHOTO))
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


@dataclass(frozen=True)
class Snapshot:
    """The state of `ufodm` after a step: the noisy image, the clean one it implies, the kernel."""

    step: int
    sigma: float
    noisy: np.ndarray = field(repr=False)
    clean: np.ndarray = field(repr=False)
    psf: np.ndarray | None = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Result(Identification):
    """A restored image, with the type, range and channels of the input, and what was undone.

    `details` says how the method went. On request, `lower` and `upper` bound the 95% interval
    and `std` is the standard deviation: float32, shaped like the image, in the units of `noise`.
    `draws` are other plausible restorations, each like `image`. `controls` has the strength,
    the amounts of noise, the added kinds and any PSF shapes that were asked for.
    """

    image: Pixels = field(repr=False)
    method: str
    prior: str
    seed: int
    seconds: float
    details: dict[str, Any]
    picture: files.Picture = field(repr=False)
    source: files.Picture = field(repr=False)
    lower: Pixels | None = field(default=None, repr=False)
    upper: Pixels | None = field(default=None, repr=False)
    std: Pixels | None = field(default=None, repr=False)
    draws: list[Pixels] = field(default_factory=list, repr=False)
    history: list[Snapshot] = field(default_factory=list, repr=False)
    controls: dict[str, Any] = field(default_factory=dict, repr=False)
    unexplained: np.ndarray | None = field(default=None, repr=False)

    def save(self, path: Path | str, strip_metadata: bool = False) -> None:
        """Write the image, with the input's metadata, in the format that the suffix names."""
        files.write(path, self.picture.stripped() if strip_metadata else self.picture)

    def record(self) -> dict[str, Any]:
        settings = {"method": self.method, "prior": self.prior, "seed": self.seed}
        return {
            **super().record(),
            **settings,
            "controls": self.controls,
            "details": self.details,
            "seconds": round(self.seconds, 3),
        }

    @property
    def limits(self) -> list[str]:
        amounts = {words: self.controls.get(name, 1) for name, words in _AMOUNTS.items()}
        return super().limits + [words.format(x) for words, x in amounts.items() if x < 1]

    @property
    def explanation(self) -> str:
        strength, *amounts = (self.controls.get(name, 1) for name in _AMOUNTS)
        removed = " was removed" if strength * min(amounts) == 1 else " was reduced"
        removed *= bool(self.details.get("denoised") and strength * max(amounts))
        is_same = np.array_equal(self.picture.pixels, self.source.pixels)
        if self.content == "measurement":
            dtype = self.picture.pixels.dtype
            is_wider = dtype.name != self.source.pixels.dtype.name
            is_same = is_same and not any(channel.settings for channel in self.channels)
            return (
                self._measured
                + is_wider * f" The result is {dtype.name}, so that no flux is lost."
                + is_same * " The values are unchanged."
            )
        parts = f"Noise {self.noise:.2g}{removed}.", is_same * "The picture is unchanged."
        return " ".join(filter(None, (*parts, *self.limits, self.caution, self._advice, _AS_PHOTO)))

    @property
    def caution(self) -> str:
        """What a reader should know about how the method went, or nothing."""
        if self.content == "photo" and (strength := self.details.get("strength", 1)) < 0.75:
            more = "" if "blur" in self.diagnosis.stated else " If you are sure of it, state it."
            return f"The blur is uncertain, so only {strength:.0%} of it was undone.{more}"
        return "" if self.details.get("converged", True) else "The method had not converged."

    def residual(self, longest: int | None = None) -> np.ndarray:
        """The input minus the result damaged again, in the units of `noise`, for the first page.

        With `longest`, it covers only the busiest window of that many pixels a side. Outside
        a region it is zero.
        """
        if self.content == "measurement":
            if self.unexplained is None:
                raise InputError("a measurement has a residual for its first page only")
            planes = torch.from_numpy(self.unexplained).movedim(2, 0)[None]
            return self.unexplained[busiest(planes, longest or max(planes.shape))]
        y, encoding = encode(self.source.pixels, self.source.metadata)
        inside = torch.from_numpy(
            np.ones(y.shape[-2:], bool) if self.region is None else self.region
        )
        window, scale = busiest(y * inside, longest or max(y.shape)), self.diagnosis.scale
        y, diagnosis = y[(..., *window)], self.diagnosis.cropped(window)
        zoom = self.parameters.get("lowres", {}).get("scale", 1)
        cut = (slice(round(zoom * w.start), round(zoom * w.stop)) for w in window)
        x, shape = (
            encoding.tensor(self.picture.pixels[tuple(cut)]),
            [scale * n for n in y.shape[2:]],
        )
        x = (x if zoom == scale else Resize(x.shape[2:], shape, "lanczos")(x))[:, : y.shape[1]]
        if [*x.shape[-2:]] != shape:
            raise InputError("there is no residual for an operator of your own that resizes")
        seen = Measurement.of(diagnosis, y, 0)
        gamma = seen.blur.gamma if seen.blur and self.method == "fast" else 1
        again = from_light(seen.damaged(to_light(x, gamma), y.shape[-2:]), gamma)
        again = diagnosis.stages.only({"jpeg"})(again)
        known = diagnosis.known(y)
        difference = (y - again).where(
            inside[window] if known is None else inside[window] & known, 0
        )
        return encoding.unit * difference[0].permute(1, 2, 0).numpy()

    def _repr_png_(self) -> bytes:
        """Before and after, for Jupyter."""
        from unmar.views import as_png, side_by_side

        return as_png(side_by_side(self.source.pixels, self.picture.pixels))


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


def joined(pages: list[Result]) -> Result:
    """The result for a whole stack."""
    if len(pages) == 1:
        return pages[0]

    def stacked(arrays: Sequence[Any]) -> Any:
        if arrays[0] is None:
            return None
        return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else list(arrays)

    names = "image", "lower", "upper", "std"
    return replace(
        pages[0],
        **{name: stacked([getattr(page, name) for page in pages]) for name in names},
        draws=[stacked(draws) for draws in zip(*(page.draws for page in pages), strict=True)],
        picture=files.stacked([page.picture for page in pages]),
        pages=tuple(pages),
        channels=channels_of(pages),
        seconds=pages[-1].seconds,
    )
