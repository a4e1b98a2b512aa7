"""What `restore` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar import files
from unmar.blind.regions import busiest
from unmar.errors import InputError
from unmar.files.encoding import encode
from unmar.identification import AS_PHOTO, Identification, channels_of
from unmar.methods.measurement import Measurement
from unmar.operators import Resize
from unmar.operators.gamma import from_light, to_light

_AMOUNTS = {
    "strength": "Strength {:.0%}.",
    "denoise_brightness": "Removal of brightness noise {:.0%}.",
    "denoise_colour": "Removal of colour noise {:.0%}.",
}

Pixels = np.ndarray | Tensor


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
        return " ".join(filter(None, (*parts, *self.limits, self.caution, self._advice, AS_PHOTO)))

    @property
    def caution(self) -> str:
        """What a reader should know about how the method went, or nothing."""
        if self.content == "photo" and (strength := self.details.get("strength", 1)) < 0.75:
            more = "" if "blur" in self.diagnosis.stated else " If you are sure of it, state it."
            share = f"only {strength:.0%}" if strength else "none"
            return f"The blur is uncertain, so {share} of it was undone.{more}"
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
