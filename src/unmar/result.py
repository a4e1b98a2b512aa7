"""What `identify` and `restore` return."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from unmar import files
from unmar.blind.regions import busiest
from unmar.diagnosis import Candidate, Diagnosis
from unmar.errors import InputError
from unmar.files.encoding import encode
from unmar.files.operator import reusable, save_operator
from unmar.methods.base import VISIBLE_NOISE
from unmar.methods.measurement import Measurement
from unmar.operators.gamma import from_light, to_light

RECORD_FORMAT = 1

Pixels = np.ndarray | Tensor


@dataclass(frozen=True, kw_only=True)
class Identification:
    """What happened to an image.

    `damage` lists "blur", "jpeg", "lowres" and "missing" as found, and `probability` is the chance
    that this list is exactly right. `noise` is on [0, 1] for integer images and in the data's units
    for floats. `psf` is the blur kernel and `mask` is true where pixels are missing, or None.
    For a stack these describe the first page, and `pages` has the same for every page.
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

    def save_operator(self, path: Path | str) -> None:
        """Write the damage and its parameters as an .npz file, which `operator=` takes."""
        save_operator(Path(path), reusable(self.diagnosis.stages))

    def record(self) -> dict[str, Any]:
        """The findings as JSON values, without the arrays."""
        return {
            "format": RECORD_FORMAT,
            "damage": self.damage,
            "probability": self.probability,
            "noise": self.noise,
            "parameters": self.parameters,
            "candidates": [asdict(candidate) for candidate in self.candidates],
            **({"pages": [page.record() for page in self.pages]} if self.pages else {}),
        }

    @property
    def verdict(self) -> str:
        """The damage in plain words, in the order in which it usually happens."""
        nothing = "no damage but noise" if self.diagnosis.noise.std > VISIBLE_NOISE else "no damage"
        return ", then ".join(map(str, self.diagnosis.stages)) or nothing

    def __str__(self) -> str:
        sure = min(self.probability, 0.99)
        pages = f"{len(self.pages)} pages; the first: " if self.pages else ""
        doubts = "".join(
            f" Or {'+'.join(other.damage) or 'no damage'} ({other.probability:.0%})."
            for other in self.candidates
            if other.probability >= 0.1 and list(other.damage) != self.damage
        )
        return f"{pages}{self.verdict} ({sure:.0%} sure).{doubts} Noise {self.noise:.2g}."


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
    `draws` are other plausible restorations, each like `image`.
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

    def save(self, path: Path | str) -> None:
        """Write the image, with the input's metadata, in the format that the suffix names."""
        files.write(path, self.picture)

    def record(self) -> dict[str, Any]:
        settings = {"method": self.method, "prior": self.prior, "seed": self.seed}
        return {
            **super().record(),
            **settings,
            "details": self.details,
            "seconds": round(self.seconds, 3),
        }

    def __str__(self) -> str:
        return f"{super().__str__()} {self.caution}".strip()

    @property
    def caution(self) -> str:
        """What a reader should know about how the method went, or nothing."""
        if (strength := self.details.get("strength", 1)) < 0.97:
            return f"The blur is uncertain, so only {strength:.0%} of it was undone."
        return "" if self.details.get("converged", True) else "The method had not converged."

    def residual(self, longest: int | None = None) -> np.ndarray:
        """The input minus the result damaged again, in the units of `noise`, for the first page.

        With `longest`, it covers only the busiest window of that many pixels a side.
        """
        y, encoding = encode(self.source.pixels)
        window, scale = busiest(y, longest or max(y.shape)), self.diagnosis.scale
        y, diagnosis = y[(..., *window)], self.diagnosis.cropped(window)
        part = self.picture.pixels[tuple(slice(scale * w.start, scale * w.stop) for w in window)]
        x = encoding.tensor(part)[:, : y.shape[1]]
        if x.shape[-2:] != tuple(scale * n for n in y.shape[-2:]):
            raise InputError("there is no residual for an operator of your own that resizes")
        seen = Measurement.of(diagnosis, y)
        gamma = seen.blur.gamma if seen.blur and self.method == "fast" else 1
        again = from_light(seen.damaged(to_light(x, gamma), y.shape[-2:]), gamma)
        again = diagnosis.stages.only({"jpeg"})(again)
        known = diagnosis.known(y)
        difference = y - again if known is None else (y - again) * known
        return encoding.unit * difference[0].permute(1, 2, 0).numpy()

    def _repr_png_(self) -> bytes:
        """Before and after, for Jupyter."""
        from unmar.views import as_png, side_by_side

        return as_png(side_by_side(self.source.pixels, self.picture.pixels))
