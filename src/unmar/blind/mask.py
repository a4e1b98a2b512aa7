"""Finding missing pixels: dropped ones, scratches and holes that were filled with one colour.

Shadows and highlights reach black and white too, but their neighbours ramp towards that colour.
A damaged pixel's neighbours know nothing of it. Graphics have abrupt edges as well, and are told
apart by their flat surroundings.
"""

import numpy as np
from scipy import ndimage

_TOLERANCES = (0.001, 0.01, 0.02, 0.035, 0.05, 0.08, 0.12)
_FAR = 0.2
_WIDEST_SCRATCH = 13
_NOTHING = -10.0


def find_missing(image: np.ndarray) -> tuple[np.ndarray, float]:
    """For (channels, height, width): where pixels are missing, and the log odds that any are."""
    missing, log_odds = np.zeros(image.shape[1:], dtype=bool), _NOTHING
    if min(missing.shape) < 8:
        return missing, log_odds
    for fill in _fill_colours(image):
        distance = np.sqrt(np.square(image - fill[:, None, None]).mean(0))
        tolerance, valley = _tolerance(distance)
        if valley > 3:
            continue
        found, odds = _dropped(distance, tolerance) if valley < 0.25 else (missing, _NOTHING)
        if odds <= 0:
            found, odds = _scratched(distance, tolerance)
        if odds > 0:
            missing = missing | found
        log_odds = max(log_odds, odds)
    return missing, log_odds


def _fill_colours(image: np.ndarray) -> list[np.ndarray]:
    """Black, white, and the commonest colour if it is neither."""
    pixels = image.reshape(len(image), -1)[:, :: image[0].size // 50_000 + 1]
    codes = 256.0 ** np.arange(len(image)) @ (255 * pixels).round()
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    commonest = pixels[:, first[counts.argmax()]]
    colours = [np.zeros_like(commonest), np.ones_like(commonest)]
    if all(np.abs(commonest - colour).max() > 0.1 for colour in colours):
        colours.append(commonest)
    return colours


def _beside_far(distance: np.ndarray, gap: int) -> np.ndarray:
    """The distances of pixels `gap` to the right of, or below, a pixel far from the fill colour."""
    far = distance > _FAR
    return np.concatenate([distance[gap:][far[:-gap]], distance[:, gap:][far[:, :-gap]]])


def _tolerance(distance: np.ndarray) -> tuple[float, float]:
    """How far noise has moved the filled pixels, and how many lie just beyond for each within."""
    values = _beside_far(distance, 1)
    values = np.sort(values[values < _FAR])
    within, beyond = (values.searchsorted(np.add(_TOLERANCES, width)) for width in (0, 0.03))
    valleys = (beyond - within + 4) / np.maximum(within, 0.1)
    best = int(np.argmax(valleys <= 1.5 * valleys.min() + 0.005))
    return _TOLERANCES[best], float(valleys[best])


def _dropped(distance: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
    """Pixels lost independently: the fill is as common next to good pixels as farther from them."""
    filled = distance <= tolerance
    near, farther = (_beside_far(distance, gap) <= tolerance for gap in (1, 3))
    share = near.mean()
    far = distance > _FAR
    pairs = far[:, 1:] & far[:, :-1]
    flat = (distance[:, 1:] == distance[:, :-1])[pairs].mean() if pairs.any() else 1
    if near.sum() < 20 or not 0.8 * farther.mean() < share < 0.96 or flat > 0.85:
        return filled, _NOTHING
    # Where the scene itself is nearly the fill colour, only the closer pixels are taken as lost.
    around = ndimage.uniform_filter(distance, int(np.sqrt(20 / (1 - share))) | 1)
    limit = np.clip(0.25 * around / (1 - share), tolerance, 2 * tolerance)
    return (distance <= limit) & (distance < around - 1e-5), float(near.sum()) / 10


def _scratched(distance: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
    """Connected patches of the fill whose rim is as far from it as the pixels beyond the rim."""
    filled = distance <= tolerance
    wide = ndimage.maximum_filter(ndimage.minimum_filter(filled, _WIDEST_SCRATCH), _WIDEST_SCRATCH)
    thin_labels, thin_count = ndimage.label(filled & ~wide, np.ones((3, 3)))
    wide_labels, wide_count = ndimage.label(wide, np.ones((3, 3)))
    labels = np.where(wide, wide_labels + thin_count, thin_labels)

    totals = np.zeros((4, thin_count + wide_count + 1))
    for turns in range(4):
        label, inside, d = (np.rot90(array, turns) for array in (labels, filled, distance))
        edge = inside[:-2] & ~inside[1:-1] & ~inside[2:]
        rim, beyond = d[1:-1][edge], d[2:][edge]
        for total, values in zip(totals, (None, rim, beyond, rim == beyond), strict=True):
            total += np.bincount(label[:-2][edge], values, len(total))
    length, rim, beyond, flat = totals
    abrupt = (rim > 0.9 * beyond) & (rim > (0.05 + 2 * tolerance) * length) & (flat < 0.6 * length)
    # A wide patch that reaches the frame is a border or a background.
    frame = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    abrupt[frame[frame > thin_count]] = False
    longest = length[abrupt].max(initial=0)
    # Once one patch is surely damage, short pieces of the same colour are too.
    return (abrupt & (length >= 4))[labels], max((longest - 60) / 6, _NOTHING)
