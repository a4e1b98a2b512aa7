"""Between gamma-encoded values and light. Near black the curve is a line, as sRGB's is."""

from torch import Tensor

GAMMA, _TOE = 2.2, 0.15


def to_light(values: Tensor, gamma: float) -> Tensor:
    if gamma == 1:
        return values
    below = (values - _TOE).clamp_max(0)
    return values.clamp_min(_TOE) ** gamma + gamma * _TOE ** (gamma - 1) * below


def from_light(light: Tensor, gamma: float) -> Tensor:
    if gamma == 1:
        return light
    below = (light - _TOE**gamma).clamp_max(0)
    return light.clamp_min(_TOE**gamma) ** (1 / gamma) + below / (gamma * _TOE ** (gamma - 1))
