"""Finding dust, hairs, cracks and scratches: first whether a picture has any, and then where."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from math import ceil, prod, sqrt
from statistics import fmean

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from unmar.diagnosis.spotter import Sighting, log_odds_of_marks, look, tone_of
from unmar.tiling import Tiling

# The side of the smallest pictures on which the decision was fitted.
LEAST_SIDE = 128
# A picture with more pixels is judged from a smaller view, and from four windows of this side.
_MOST_PIXELS, _WINDOW = 800_000, 256
# Log odds within this of zero are a close call.
_CLOSE = 1.5
_TILING = Tiling(768, 64)
# In a small picture most marks are a pixel wide or less. They show better enlarged by this much.
_ZOOM = 1.5
# A mark has some pixels with the first log odds, and goes on through those with the second, for at
# most so many pixels. A glint seldom has the first, and a scuff is mostly the second.
_SURE, _POSSIBLE, _REACH = 0.5, -2.3, 12
# The first of those, if the user says that there are marks.
_SURE_IF_STATED = -0.5
_VISIBLE = 0.025


class Marks:
    """The marks on an image (1, channels, height, width). Each answer is worked out on demand."""

    def __init__(self, image: Tensor, is_stated: bool = False) -> None:
        self._image, self._sure = image, _SURE_IF_STATED if is_stated else _SURE
        self._reduction = min(ceil(sqrt(prod(image.shape[-2:]) / _MOST_PIXELS)), *image.shape[-2:])
        self._zoom = _ZOOM if self._reduction == 1 else 1

    @cached_property
    def log_odds(self) -> float:
        """They differ with orientation, so a close call is averaged over four sides."""
        first = log_odds_of_marks(self._first_looks)
        if abs(first) > _CLOSE:
            return first
        return fmean([first, *(log_odds_of_marks(self._looks(turns)) for turns in (1, 2, 3))])

    @cached_property
    def mask(self) -> np.ndarray:
        """Where the marks are, given that there are some."""
        tone = tone_of(torch.cat([seen.expected.flatten(2) for seen in self._first_looks], 2))
        log_odds = self.maps(tone)[0][0, 0].cpu().numpy()
        sure, possible = log_odds > self._sure, log_odds > _POSSIBLE
        return np.asarray(ndimage.binary_dilation(sure, np.ones((3, 3)), _REACH, possible))

    def maps(self, tone: float) -> tuple[Tensor, Tensor, Tensor]:
        """The log odds, veil and error of a `Sighting`, for the whole image.

        Marks that are too wide for the network show only in the smaller view. That says where
        they are, but not exactly what lies under them.
        """
        log_odds, veil, error = _mapped(self._image, tone, self._zoom)
        if self._reduction == 1:
            return log_odds, veil, error
        wide_odds, wide_veil, _ = _mapped(self._reduced(self._image), tone)
        left = wide_veil.mean(1, True) - self._reduced(log_odds.sigmoid() * veil.mean(1, True))
        is_missed = left / wide_veil.mean(1, True) > 0.5
        wide_odds, left = self._enlarged(wide_odds), self._enlarged(left.abs() * is_missed)
        missed = (wide_odds > _POSSIBLE) & (left > _VISIBLE)
        return wide_odds.maximum(log_odds).where(missed, log_odds), veil, error + 4 * left * missed

    @cached_property
    def _first_looks(self) -> list[Sighting]:
        return self._looks(0)

    def _looks(self, turns: int) -> list[Sighting]:
        views = [image := self._image]
        if self._reduction > 1:
            starts = ([max(k * n // 4 - _WINDOW // 2, 0) for k in (1, 3)] for n in image.shape[2:])
            parts = [image[..., a : a + _WINDOW, b : b + _WINDOW] for a, b in product(*starts)]
            views = [self._reduced(image), *parts]
        return [look(_turned(view, turns, self._zoom)) for view in views]

    def _reduced(self, image: Tensor) -> Tensor:
        return F.avg_pool2d(image, self._reduction, ceil_mode=True)

    def _enlarged(self, small: Tensor) -> Tensor:
        height, width = self._image.shape[-2:]
        large = F.interpolate(small, scale_factor=self._reduction, mode="bilinear")
        return large[..., :height, :width]


def _mapped(image: Tensor, tone: float, zoom: float = 1) -> tuple[Tensor, Tensor, Tensor]:
    """The network's errors depend on orientation, so its looks from four sides are averaged."""

    def mapped(tile: Tensor, turns: int) -> Tensor:
        maps = torch.cat(look(_turned(tile, turns, zoom), tone)[:3], 1)
        return _resized(maps.rot90(-turns, (2, 3)), tile.shape[-2:])

    maps = _TILING.apply(lambda x: torch.stack([mapped(x, n) for n in range(4)]).mean(0), image)
    return maps[:, :1], maps[:, 1:-1], maps[:, -1:].abs()


def _turned(image: Tensor, turns: int, zoom: float) -> Tensor:
    """After an odd number of quarter turns, it is also `zoom` times larger."""
    if turns % 2:
        image = _resized(image, [round(n * zoom) for n in image.shape[-2:]])
    return image.rot90(turns, (2, 3))


def _resized(x: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(x, list(shape), mode="bicubic", antialias=True)
