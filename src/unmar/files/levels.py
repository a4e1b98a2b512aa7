"""Finding a photograph's black and white in values of any type and in any units."""

from dataclasses import dataclass

import numpy as np

_SAMPLE, _CHUNK = 100_000, 2**22
# Fewer distinct values, or steps between the darkest and the brightest, do not show 8 bits.
_LEAST_VALUES, _LEAST_STEPS = 16, 128
# How far from its level a value may lie, in steps. It covers the rounding of 16-bit floats.
_TOLERANCE = 0.1


@dataclass(frozen=True)
class Levels:
    """The value of black, and the distance to white.

    `is_8_bit` says that the values lie on 256 even steps from one to the other.
    """

    black: float
    span: float
    is_8_bit: bool = False


def of(values: np.ndarray) -> Levels:
    """For finite values. Those that show neither 8 bits nor a usual range span black to white."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind == "u":
        # Sensors put 10 to 14 bits into 16.
        return Levels(0, 2.0 ** max(int(high).bit_length(), 8) - 1)
    if found := of_8_bits(values):
        return found
    white = usual_white(low, high)
    # Dim values on [0, 255] are more likely to be a picture in some other units.
    if white and high - low > (0.05 if white == 1 else 0.5) * white:
        return Levels(0, white)
    return Levels(low, high - low or 1)


def usual_white(low: float, high: float, whites: tuple[int, ...] = (1, 255)) -> int | None:
    """The white of a range that holds such values, of which some are bright.

    Noise may overshoot either end.
    """
    return next((w for w in whites if -0.5 * w <= low and 0.1 * w < high <= 1.5 * w), None)


def of_8_bits(values: np.ndarray) -> Levels | None:
    """If the values are an 8-bit picture's, scaled and perhaps offset.

    Black is zero where that fits. An offset picture that reaches neither black nor white does not
    show where they were, and its darkest value is taken for black.
    """
    low, high = float(values.min()), float(values.max())
    seen = np.unique(values.flat[:: values.size // _SAMPLE * 2 + 1]).astype(float)
    if len(seen) > 256 or low == high:
        return None
    white = usual_white(low, high)
    if white and 0 <= low < high <= white and on_steps(values, 0, white / 255):
        return Levels(0, white, is_8_bit=True)
    fitting = (n for n in range(_LEAST_STEPS, 256) if on_steps(seen, low, (high - low) / n))
    steps = next(fitting, None) if len(seen) >= _LEAST_VALUES else None
    if steps is None or not on_steps(values, low, step := (high - low) / steps):
        return None
    if low >= 0 and high < 255.5 * step and on_steps(seen, 0, step):
        return Levels(0, 255 * step, is_8_bit=True)
    is_clipped = np.count_nonzero(values == high) > 4 * np.count_nonzero(values == low)
    return Levels(high - 255 * step if is_clipped else low, 255 * step, is_8_bit=True)


def on_steps(values: np.ndarray, start: float, step: float, tolerance: float = _TOLERANCE) -> bool:
    """Whether every value is a whole number of steps from the start, to `tolerance` of a step."""
    for first in range(0, values.size, _CHUNK):
        steps = (values.flat[first : first + _CHUNK].astype(float) - start) / step
        if np.abs(steps - steps.round()).max() >= tolerance:
            return False
    return True
