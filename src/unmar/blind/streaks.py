"""Reading a blur kernel off the trails that small lamps leave in a dark scene."""

import numpy as np
from scipy import ndimage
from torch import Tensor

from unmar.operators.gamma import GAMMA, to_light

_WIDEST, _SHORTEST, _MARGIN = 9, 6, 3
_CONTRASTS = 0.03, 0.06, 0.12
_MOST_EXAMINED, _MOST_KEPT = 40, 10
_DUSK = 0.4


def find_streaks(image: Tensor, longest: int) -> list[np.ndarray]:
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
                found.append((energy * solitude**8, streak))
    return [streak for _, streak in sorted(found, key=lambda pair: -pair[0])[:_MOST_KEPT]]


def _grown(window: tuple[slice, ...], margin: int) -> tuple[slice, ...]:
    return tuple(slice(max(side.start - margin, 0), side.stop + margin) for side in window)
