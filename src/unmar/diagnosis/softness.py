"""Where a picture is soft, when the rest of it is sharp."""

from math import ceil

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from unmar.blind.noise import LEAST_NOISE
from unmar.blind.regions import REGION, SMALLEST_SIDE, busiest
from unmar.diagnosis.boxes import Box
from unmar.diagnosis.inspector import Inspector, inspect
from unmar.networks import weights
from unmar.tiling import Window

# The longest side, in pixels, at which a picture is looked at, and the places a side on its map.
_VIEW, _PLACES = 768, 40
# A place counts as soft if its log odds of blur are within this of those of the softest tenth.
_SOFT_RANGE = 0.8
# What a place outside the region costs a window, in log odds.
_OUTSIDE = -20.0
# A part is pointed out if it is this wide in the view, in pixels, and has these log odds of blur.
_NOTABLE_SIDE, _NOTABLE_ODDS = 64, 0.5
# A box over more than this share of the picture points at nothing.
_MOST_SHARE = 0.7
# The side of the linear predictor, the patches that it is fitted to, and the least contrast.
_PREDICTOR, _MOST_PATCHES, _FAINT = 5, 50_000, 0.02
# A place is sharp if its prediction error, pooled over so many pixels, is this many times usual.
_POOLING, _EXCESS = 2.0, 1.7
# An island among soft places may be only a strong edge of the subject, so it takes this many.
_ISLAND_EXCESS = 5.0


def without_sharp_surroundings(image: Tensor, inside: np.ndarray) -> np.ndarray:
    """A region, less the parts that are far sharper than its softest part."""
    if min(inside.shape) < SMALLEST_SIDE:
        return inside
    odds = _blur_map(_view(image))
    is_inside = _whole_places(inside, odds.shape)
    scores = np.where(is_inside, _softness(odds, is_inside), _OUTSIDE)
    core = _in_pixels(_best_window(scores, SMALLEST_SIDE, inside.shape), odds.shape, inside.shape)
    error = _prediction_error(image[0].mean(0).cpu().numpy(), core)
    usual = max(float(np.quantile(error[core], 0.75)), LEAST_NOISE)
    is_sharp = ~inside | (error >= _EXCESS * usual)
    seeds = ~inside | (error >= _ISLAND_EXCESS * usual)
    soft = ~ndimage.binary_propagation(seeds, mask=is_sharp, border_value=1)
    return soft if soft.any() else inside


def largest_window(inside: np.ndarray) -> Window:
    """The largest window in a region. Where that is too small to judge blur in, it reaches out."""
    counts = tuple(min(n, _PLACES) for n in inside.shape)
    scores = np.where(_whole_places(inside, counts), 1, _OUTSIDE)
    return _in_pixels(_best_window(scores, SMALLEST_SIDE, inside.shape), counts, inside.shape)


def soft_part(image: Tensor) -> Box | None:
    """A part that looks blurred when it is inspected alone, if there is one."""
    view = _view(image)
    if min(shape := tuple(view.shape[-2:])) < 1.5 * _NOTABLE_SIDE:
        return None
    odds = _blur_map(view)
    scores = _softness(odds, np.ones(odds.shape, bool))
    core = _best_window(scores, _NOTABLE_SIDE, shape)
    part = view[(..., *_in_pixels(core, odds.shape, shape))]
    part = part[(..., *busiest(part, REGION))]
    window = largest_window(without_sharp_surroundings(part, np.ones(part.shape[-2:], bool)))
    if inspect(part[(..., *window)]).blur < _NOTABLE_ODDS:
        return None
    is_soft = ndimage.binary_opening(scores > 0, np.ones((3, 3)))
    is_soft[core] = True
    parts, _ = ndimage.label(is_soft)
    places = Box.of(parts == parts[core].max()).window
    places = core if odds[places].size > _MOST_SHARE * odds.size else places
    rows, columns = _in_pixels(places, odds.shape, tuple(image.shape[-2:]))
    return Box(columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)


def _view(image: Tensor) -> Tensor:
    return F.avg_pool2d(image, min(ceil(max(image.shape[-2:]) / _VIEW), *image.shape[-2:]))


def _blur_map(view: Tensor) -> np.ndarray:
    """The inspector's log odds of blur from its finest scale, which sees only a few pixels."""
    network = weights.shipped(Inspector, "inspector").to(view.device)
    shape = [max(n, SMALLEST_SIDE * 2) for n in view.shape[-2:]]
    padded = F.pad(view, (0, shape[1] - view.shape[-1], 0, shape[0] - view.shape[-2]), "replicate")
    odds = network(padded.expand(-1, 3, -1, -1), view.new_zeros(1))[1][0][..., 0].cpu()
    rows, columns = (ceil(n / 4) for n in view.shape[-2:])
    places = min(rows, _PLACES), min(columns, _PLACES)
    return F.adaptive_avg_pool2d(odds[:, :rows, :columns], places)[0].numpy()


def _whole_places(inside: np.ndarray, counts: tuple[int, ...]) -> np.ndarray:
    """The places that a region fills or, if it is too thin for that, fills the most."""
    marked = torch.from_numpy(inside)[None].float()
    share = F.adaptive_avg_pool2d(marked, (counts[0], counts[1]))[0].numpy()
    return share >= 0.99 * share.max()


def _softness(odds: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return odds - np.quantile(ndimage.uniform_filter(odds, 3)[counted], 0.9) + _SOFT_RANGE


def _best_window(scores: np.ndarray, least_side: int, shape: tuple[int, ...]) -> Window:
    """The places with the largest sum that span `least_side` pixels of an image of that shape."""
    (tops, bottoms), (lefts, rights) = (
        np.triu_indices(count + 1, min(ceil(least_side * count / n), count))
        for count, n in zip(scores.shape, shape, strict=True)
    )
    table = np.pad(scores.cumsum(0).cumsum(1), (1, 0))
    bands = table[bottoms] - table[tops]
    row, column = divmod(int((bands[:, rights] - bands[:, lefts]).argmax()), len(lefts))
    return slice(int(tops[row]), int(bottoms[row])), slice(int(lefts[column]), int(rights[column]))


def _in_pixels(places: Window, counts: tuple[int, ...], shape: tuple[int, ...]) -> Window:
    rows, columns = (
        slice(cut.start * n // count, cut.stop * n // count)
        for cut, count, n in zip(places, counts, shape, strict=True)
    )
    return rows, columns


def _prediction_error(grey: np.ndarray, window: Window) -> np.ndarray:
    """How badly each place is predicted by the linear filter that best predicts the window.

    Blur makes a pixel follow from its neighbours, even at a strong edge, and only noise is left.
    """
    sample = grey[window]
    step, size = ceil((sample.size / _MOST_PATCHES) ** 0.5), _PREDICTOR**2
    patches = sliding_window_view(sample, (_PREDICTOR,) * 2)[::step, ::step].reshape(-1, size)
    patches = patches - patches.mean(1, keepdims=True, dtype=float)
    # With equal contrast, a few sharp patches cannot outweigh the rest.
    patches /= np.sqrt(patches.var(1, keepdims=True) + _FAINT**2)
    covariance = patches.T @ patches / len(patches) + 1e-5 * np.eye(size)
    taps = np.linalg.solve(covariance, np.eye(size)[size // 2] - 1 / size)
    error = ndimage.correlate(grey, (taps / np.linalg.norm(taps)).reshape(_PREDICTOR, -1))
    return ndimage.gaussian_filter(np.abs(error), _POOLING)
