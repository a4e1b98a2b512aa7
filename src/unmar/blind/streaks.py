"""Reading a blur kernel off the trails that small lamps leave in a dark scene."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from torch import Tensor

from unmar.blind.pyramid import centred, squared
from unmar.operators import psf
from unmar.operators.gamma import GAMMA, to_light

_WIDEST, _SHORTEST, _MARGIN = 9, 6, 3
_CONTRASTS = 0.03, 0.06, 0.12
_MOST_EXAMINED, _MOST_COMPARED, _DUSK = 40, 12, 0.4
# So many trails must correlate so well. Each has at least this sd along it, in pixels, and this
# share of that across it. It covers at most this share of a disc that is as long.
_LEAST_TRAILS, _ALIKE, _LEAST_SPREAD, _LEAST_BEND, _MOST_FILL = 3, 0.88, 3, 0.3, 0.5
# The peak of the light in the best trail, and the sd of a lamp's own image.
_WELL_EXPOSED, _LAMP = 0.5, 0.7


class Streak(NamedTuple):
    light: np.ndarray
    centre: complex
    clarity: float


def repeated_trail(streaks: list[Streak]) -> np.ndarray | None:
    """The kernel, if several lamps have left trails of one shape."""
    # A mark is found at several contrasts, and its clearest outline stands for it.
    apart: list[Streak] = []
    for streak in streaks:
        if all(abs(streak.centre - other.centre) > _SHORTEST for other in apart):
            apart.append(streak)
    trails = [each.light for each in apart if _is_bent(each.light)][:_MOST_COMPARED]
    groups = ([b for b in trails if _likeness(a, b) > _ALIKE] for a in trails)
    if len(group := max(groups, key=len, default=[])) < _LEAST_TRAILS:
        return None
    # A clipped trail is too thick and too even, and a faint one is noisy.
    best = min(group, key=lambda light: abs(np.log(light.max() / _WELL_EXPOSED)))
    # No lamp is a point, and a few rounds of Richardson-Lucy take its own size out.
    thinned = best = np.pad(best, 3)
    for _ in range(15):
        seen = ndimage.gaussian_filter(thinned, _LAMP) + 1e-9
        thinned = thinned * ndimage.gaussian_filter(best / seen, _LAMP)
    thinned = psf.normalised(thinned * (thinned > 0.02 * thinned.max()))
    kernel = centred(squared([thinned], max(thinned.shape)), max(thinned.shape))
    return psf.normalised(psf.trimmed(kernel[0, 0].numpy()))


def _is_bent(light: np.ndarray) -> bool:
    """Thin, and not straight: a sharp picture also repeats the lit edges of windows and rails."""
    kernel = psf.normalised(light)
    area, (length, width) = 1 / np.square(kernel).sum(), psf.spread(kernel)
    is_thin = length > _LEAST_SPREAD and area < _MOST_FILL * 4 * np.pi * length**2
    return bool(is_thin and width > _LEAST_BEND * length)


def _likeness(a: np.ndarray, b: np.ndarray) -> float:
    """The correlation of their roots, at the best shift."""
    grid = [fft.next_fast_len(n, real=True) for n in np.add(a.shape, b.shape)]
    first, second = (fft.rfft2(np.sqrt(x / x.sum()), grid) for x in (a, b))
    return float(fft.irfft2(first * second.conj(), grid).max())


def find_streaks(image: Tensor, longest: int) -> list[Streak]:
    """The light in thin, bright marks that stand alone, the clearest first. Few are kernels."""
    values, light = (x[0].mean(0).cpu().numpy() for x in (image, to_light(image, GAMMA)))
    if np.median(values) > _DUSK:
        return []
    values = ndimage.gaussian_filter(values, 0.7)
    relief = values - ndimage.grey_opening(values, _WIDEST)
    light = (light - ndimage.grey_opening(ndimage.gaussian_filter(light, 0.7), _WIDEST)).clip(0)
    power, found = relief**2, []
    for contrast in _CONTRASTS:
        labels, _ = ndimage.label(relief > contrast, np.ones((3, 3)))
        boxes, energies = ndimage.find_objects(labels), np.bincount(labels.ravel(), power.ravel())
        for index in np.argsort(-energies[1:])[:_MOST_EXAMINED]:
            window = _grown(boxes[index], _MARGIN)
            sides = np.array([side.stop - side.start for side in window])
            is_whole = (sides == labels[window].shape).all() and min(s.start for s in window) > 0
            if not (is_whole and _SHORTEST + 2 * _MARGIN <= sides.max() <= longest):
                continue
            mark = ndimage.binary_dilation(labels[window] == index + 1, iterations=2)
            energy = power[window][mark].sum()
            solitude = energy / power[_grown(window, 4)].sum()
            streak = light[window] * mark
            if solitude > 0.7 and relief[window][mark].max() > 2.5 * contrast and streak.any():
                centre = complex(*((side.start + side.stop) / 2 for side in window))
                found.append(Streak(streak, centre, energy * solitude**8))
    return sorted(found, key=lambda streak: -streak.clarity)


def _grown(window: tuple[slice, ...], margin: int) -> tuple[slice, ...]:
    return tuple(slice(max(side.start - margin, 0), side.stop + margin) for side in window)
