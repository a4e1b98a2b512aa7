"""One page of a photograph as a tensor, and the way back to its stored values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmar import content, files
from unmar.damage import Missing
from unmar.files.encoding import Encoding, encode
from unmar.files.picture import stretched
from unmar.methods.base import Restored
from unmar.operators import Resize
from unmar.result import Snapshot


@dataclass(frozen=True)
class Page:
    """`extreme` is true for the values that lie far outside the picture's range.

    In `image` those are replaced from their neighbours, as is the colour of transparent pixels.
    """

    picture: files.Picture
    image: Tensor
    encoding: Encoding
    extreme: np.ndarray | None

    @classmethod
    def of(cls, picture: files.Picture, device: torch.device) -> Page:
        pixels, extreme = _tamed(picture.pixels)
        image, encoding = encode(pixels, picture.metadata)
        image, hidden = image.to(device), encoding.hidden
        if hidden is not None and 0 < hidden.mean() < 1:
            image = Missing(hidden).filled(image)
        return cls(picture, image, encoding, extreme)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.image.shape[-2:])

    def at_size(self, shape: tuple[int, ...]) -> Tensor:
        """The input, enlarged bicubically if need be, with any NaN filled smoothly."""
        invalid = self.encoding.invalid
        image = self.image if invalid is None else Missing(invalid).filled(self.image)
        return image if shape == self.shape else Resize(self.shape, shape)(image)

    def clipped(self, image: Tensor) -> Tensor:
        """Within the values that the input's type can hold."""
        encoding = self.encoding
        if encoding.dtype.kind == "f":
            return image
        limits = np.iinfo(encoding.dtype)
        ends = limits.min, encoding.ceiling or limits.max
        return image.clamp(*((end - encoding.black) / encoding.span for end in ends))

    def stored(self, image: Tensor, kept: np.ndarray | np.bool_) -> np.ndarray:
        """The image in the input's type, range and channels.

        A pixel that is unchanged or `kept` gets its own values, which a tensor may have rounded.
        """
        own, encoding = self.picture.pixels, self.encoding
        pixels = encoding.pixels(image)
        if pixels.shape == own.shape and own.dtype != bool:
            same = (image == self.image).all(1)[0].cpu().numpy()
            same |= False if encoding.hidden is None else encoding.hidden
            same &= True if encoding.invalid is None else ~encoding.invalid
            np.copyto(np.atleast_3d(pixels), np.atleast_3d(own), where=(same | kept)[..., None])
        if self.extreme is not None:
            extreme = stretched(self.extreme, pixels.shape)
            pixels[extreme] = stretched(own, pixels.shape)[extreme]
        return pixels

    def extras(self, restored: Restored, kept: np.ndarray | np.bool_) -> dict[str, Any]:
        """What a method gave besides the image, in the user's units."""
        encoding = self.encoding
        return {
            **{
                name: encoding.measure(x, name != "std") for name, x in restored.uncertainty.items()
            },
            "draws": [self.stored(draw, kept) for draw in restored.draws],
            "history": [
                Snapshot(step, sigma, encoding.pixels(noisy), encoding.pixels(clean), psf)
                for step, sigma, noisy, clean, psf in restored.history
            ],
        }


def _tamed(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """A photograph with its extreme values replaced from their neighbours, and where they are."""
    if (extreme := content.extremes(pixels)) is None:
        return pixels, None
    planes = np.moveaxis(np.atleast_3d(np.where(extreme | ~np.isfinite(pixels), 0, pixels)), 2, 0)
    filled = Missing(np.asarray(np.atleast_3d(extreme).any(2))).filled(
        torch.from_numpy(planes.astype(float))
    )
    filled = filled.movedim(0, 2).reshape(pixels.shape)
    return np.where(extreme, filled.numpy(), pixels).astype(pixels.dtype), extreme
