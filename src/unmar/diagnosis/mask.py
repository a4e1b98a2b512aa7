"""Finding missing pixels: dropped ones, scratches and holes that were filled with one colour.

Shadows and highlights reach black and white too, but their neighbours ramp towards that colour.
A damaged pixel's neighbours know nothing of it. Graphics have abrupt edges as well, and are told
apart by their flat surroundings.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage, special

from unmar.operators import Mask
from unmar.tiling import Tiling, Window

_TOLERANCES = (0.001, 0.01, 0.02, 0.035, 0.05, 0.08, 0.12)
_FAR = 0.2
_STEPS = (0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (3, 2)
_WIDEST_SCRATCH, _SHORTEST_SCRATCH = 13, 36
_NOTHING, SUREST_SCRATCH = -10.0, 25.0
# Among two or three flat tones, nothing can tell a scratch from a stroke of the drawing.
LEAST_VARIETY = -0.1
_TILING, _WINDOWS_EXAMINED = Tiling(800, 96), 3


class Fill(NamedTuple):
    """The missing pixels in the most suspicious window, a score for whether they are missing, and
    the colours that fill them."""

    mask: np.ndarray
    score: float
    colours: tuple[np.ndarray, ...] = ()


def find_fill(image: np.ndarray, hidden: np.ndarray | None = None) -> Fill:
    """For (channels, height, width). Of a large image, only a few windows are examined."""
    missing = np.zeros(image.shape[1:], dtype=bool)
    if min(image.shape[1:]) < 8:
        return Fill(missing, _NOTHING)
    windows = _TILING.windows(missing.shape)
    parts = {index: image[(..., *windows[index])] for index in _suspicious(image, windows)}
    found, score, colour, index = max(
        ((*_strongest(part, _part(hidden, windows[i])), i) for i, part in parts.items()),
        key=lambda result: result[1],
    )
    if score <= 0:
        return Fill(missing, score)
    # Among black dropouts, highlights look like white ones. So look again only once those are gone.
    more, odds, second = _strongest(_mended(parts[index], found), _part(hidden, windows[index]))
    missing[windows[index]] = found | more if odds > 0 else found
    return Fill(missing, score, (colour, second) if odds > 0 else (colour,))


def missing_everywhere(image: np.ndarray, fill: Fill, hidden: np.ndarray | None) -> np.ndarray:
    """Where the fill's colours stand for missing pixels, in the whole image."""
    missing, (first, *others) = fill.mask.copy(), fill.colours
    for window in _TILING.windows(missing.shape):
        part, unseen = image[(..., *window)], _part(hidden, window)
        marked = _filled_with(first, part, unseen)[0]
        for colour in others:
            marked = marked | _filled_with(colour, _mended(part, marked), unseen)[0]
        missing[window] |= marked
    return missing


def straightness(mask: np.ndarray) -> float:
    """The share of the outline that runs along rows or columns, as that of bars and frames does."""
    edges = np.diff(mask, axis=0), np.diff(mask, axis=1).T
    runs = sum(int((edge[:, 4:] & edge[:, 2:-2] & edge[:, :-4]).sum()) for edge in edges)
    return runs / max(sum(int(edge.sum()) for edge in edges), 1)


def variety(image: np.ndarray, mask: np.ndarray) -> float:
    """The entropy of the tones that are not masked, from -1 for one tone to 1 for all alike."""
    counts = np.histogram(image.mean(0)[~mask].clip(0, 1), 16, (0, 1))[0] + 1e-6
    return float(special.entr(counts / counts.sum()).sum() / np.log(4) - 1)


def has_few_tones(image: np.ndarray) -> bool:
    """Judged on a sample of the pixels."""
    step = min(image.shape[1:]) // 128 + 1
    sample = image[:, ::step, ::step]
    return variety(sample, np.zeros(sample.shape[1:], bool)) <= LEAST_VARIETY


def _suspicious(image: np.ndarray, windows: list[Window]) -> list[int]:
    """The windows where one colour most often begins abruptly, judged on every 16th line."""

    def jumps(lines: np.ndarray) -> int:
        grey = lines.mean(0)
        steps, inside = np.abs(np.diff(grey)), grey[:, 1:-1]
        plain = (steps[:, 1:] < 0.002) | (np.abs(inside - 0.5) > 0.47)
        return int((plain & (steps[:, :-1] > _FAR)).sum())

    if len(windows) <= _WINDOWS_EXAMINED:
        return list(range(len(windows)))
    parts = (image[(..., *window)] for window in windows)
    counts = [jumps(part[:, ::16]) + jumps(part[:, :, ::16].swapaxes(1, 2)) for part in parts]
    return np.argsort(counts)[-_WINDOWS_EXAMINED:].tolist()


def _part(hidden: np.ndarray | None, window: Window) -> np.ndarray | None:
    return None if hidden is None else hidden[window]


def _mended(image: np.ndarray, missing: np.ndarray) -> np.ndarray:
    return Mask(~missing).guess(torch.from_numpy(image)).numpy()


def _strongest(
    image: np.ndarray, hidden: np.ndarray | None
) -> tuple[np.ndarray, float, np.ndarray]:
    """The missing pixels of the one fill colour for which the evidence is best, and that colour."""
    results = ((*_filled_with(fill, image, hidden), fill) for fill in _fill_colours(image))
    return max(results, key=lambda result: result[1])


def _filled_with(
    fill: np.ndarray, image: np.ndarray, hidden: np.ndarray | None
) -> tuple[np.ndarray, float]:
    distance = np.sqrt(np.square(image - fill[:, None, None]).mean(0))
    # What lies under a transparent pixel is arbitrary, so it must not pass for the fill.
    distance = distance if hidden is None else np.where(hidden, _FAR, distance)
    tolerance, valley = _tolerance(distance)
    found = _dropped(distance, tolerance, len(image)) if valley < 0.25 else None
    if found is None and valley <= 3:
        found = _scratched(distance, tolerance)
        apart, score = _apart_from_highlights(distance)
        if score > 0 and (found[1] <= 0 or apart.sum() > 1.2 * found[0].sum()):
            found = apart, score
        # A ground fills most of the frame or, unlike black and white, lies mostly unmarked.
        marked, filled = found[0].mean(), (distance <= tolerance).mean()
        if marked > 0.6 or (0 < fill.mean() < 1 and marked < 0.4 * filled):
            found = None
    return found or (np.zeros(image.shape[1:], dtype=bool), _NOTHING)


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


def _from_far(distance: np.ndarray, down: int, right: int) -> np.ndarray:
    """The distances of the pixels that lie one such step from a pixel far from the fill colour."""
    return distance[down:, right:][distance[: -down or None, : -right or None] > _FAR]


def _beside_far(distance: np.ndarray, gap: int) -> np.ndarray:
    return np.concatenate([_from_far(distance, gap, 0), _from_far(distance, 0, gap)])


def _tolerance(distance: np.ndarray) -> tuple[float, float]:
    """How far noise has moved the filled pixels, and how many lie just beyond for each within."""
    values = _beside_far(distance, 1)
    values = np.sort(values[values < _FAR])
    within, beyond = (values.searchsorted(np.add(_TOLERANCES, width)) for width in (0, 0.03))
    valleys = (beyond - within + 4) / np.maximum(within, 0.1)
    best = int(np.argmax(valleys <= 1.5 * valleys.min() + 0.005))
    return _TOLERANCES[best], float(valleys[best])


def _dropped(
    distance: np.ndarray, tolerance: float, channels: int
) -> tuple[np.ndarray, float] | None:
    """Pixels lost independently: the fill is as common next to good pixels as farther from them."""
    filled = distance <= tolerance
    near, farther = (_beside_far(distance, gap) <= tolerance for gap in (1, 3))
    share = near.mean()
    far = distance > _FAR
    pairs = far[:, 1:] & far[:, :-1]
    flat = (distance[:, 1:] == distance[:, :-1])[pairs].mean() if pairs.any() else 1
    if near.sum() < 20 or not 0.8 * farther.mean() < share < 0.96 or flat > 0.85:
        return None
    # Strokes and dither favour some steps over others.
    steps = [_from_far(distance, *step) <= tolerance for step in _STEPS]
    chance = 8 * (share * (1 - share) / near.size) ** 0.5
    if np.ptp([step.sum() / max(step.size, 1) for step in steps]) > min(share / 2, 0.08) + chance:
        return None
    beside = _beside_far(distance, 1)
    noise = np.sqrt(np.mean(beside[beside <= tolerance] ** 2))
    # The brighter the surroundings, the surer it is that a pixel near the fill is not the scene.
    around = ndimage.uniform_filter(distance, int(np.sqrt(12 / (1 - share))) | 1) / (1 - share)
    reach = 1 if channels > 1 else 1.6
    filled = (
        distance <= np.clip(0.2 * around, 2.2 * reach * noise, 4 * reach * noise) + _TOLERANCES[0]
    )
    return filled & ~_solid(filled, share), float(near.sum()) / 10


def _solid(filled: np.ndarray, share: float) -> np.ndarray:
    """The insides of patches too large to be chance: there the scene has that colour."""
    area, solid = np.log(1e-5) / np.log(share), np.zeros_like(filled)
    narrow, square = int(np.ceil(area / 3)) | 1, int(np.ceil(np.sqrt(area))) | 1
    for height, width in (square, square), (3, narrow), (narrow, 3):
        cores = ndimage.minimum_filter(filled, (height, width))
        solid |= ndimage.maximum_filter(cores, (max(height - 2, 1), max(width - 2, 1)))
    return solid


def _apart_from_highlights(distance: np.ndarray) -> tuple[np.ndarray, float]:
    """Scratches that run through highlights form one patch with them, until those are cut out."""
    exact = distance <= _TOLERANCES[0]
    if exact.sum() < 10 * _SHORTEST_SCRATCH:
        return exact, _NOTHING
    glow = ndimage.uniform_filter(1.0 * (~exact & (distance < _FAR / 2)), 7)
    found, score = _scratched(distance, _TOLERANCES[0], glow < 0.08)
    # What is left of any picture is its hardest edges, so it counts for less.
    return found, score - 10


def _scratched(
    distance: np.ndarray, tolerance: float, where: np.ndarray | bool = True
) -> tuple[np.ndarray, float]:
    """Connected patches of the fill whose rim is as far from it as the pixels beyond the rim."""
    filled = distance <= tolerance
    wide = ndimage.maximum_filter(ndimage.minimum_filter(filled, _WIDEST_SCRATCH), _WIDEST_SCRATCH)
    thin_labels, thin_count = ndimage.label(filled & ~wide & where, np.ones((3, 3)))
    wide_labels, wide_count = ndimage.label(wide, np.ones((3, 3)))
    labels = np.where(wide, wide_labels + thin_count, thin_labels)

    totals = np.zeros((5, thin_count + wide_count + 1))
    for turns in range(4):
        label, inside, d = (np.rot90(array, turns) for array in (labels, filled, distance))
        edge = inside[:-2] & ~inside[1:-1] & ~inside[2:]
        rim, beyond = d[1:-1][edge], d[2:][edge]
        ramps = (rim < 0.65 * beyond) | (rim < 0.04 + tolerance)
        for total, values in zip(totals, (None, rim, beyond, rim == beyond, ramps), strict=True):
            total += np.bincount(label[:-2][edge], values, len(total))
    length, rim, beyond, flat, ramps = totals
    abrupt = (rim > 0.9 * beyond) & (ramps < 0.36 * length) & (flat < 0.6 * length) & (length >= 4)
    # A wide patch that reaches the frame is a border or a background.
    frame = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    abrupt[[0, *frame[frame > thin_count]]] = False
    # Sharpening leaves lines one pixel wide, whose rim overshoots what lies beyond it.
    hairline = np.bincount(labels.ravel(), minlength=len(length)) < 0.6 * length
    evidence = (
        (0.36 * length - ramps) * np.where(hairline, 0.4, 1) * (abrupt & (rim < 1.1 * beyond))
    )
    # Lettering has hard edges too, but each letter is short.
    boxes = ndimage.find_objects(thin_labels)
    reach = [max(side.stop - side.start for side in box) for box in boxes]
    evidence[1 : thin_count + 1] *= np.greater_equal(reach, _SHORTEST_SCRATCH)
    # Once one patch is surely damage, short pieces of the same colour are too.
    return abrupt[labels], float(np.clip((evidence.max() - 32) / 3, _NOTHING, SUREST_SCRATCH))
