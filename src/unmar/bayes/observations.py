"""One or more data sets, each with its operator and its noise, as likelihood factors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from unmar.bayes.distributions import GaussianNoise, PoissonNoise
from unmar.bayes.factors import Factor
from unmar.errors import InputError
from unmar.operators.adapters import ArrayFunction
from unmar.solvers.arrangement import Arrangement

Noise = GaussianNoise | PoissonNoise


class Observations:
    """If `data` is a dictionary then so is `operator`, and `noise` may be. `given` is the first
    data set's arrangement, whose form the answers take."""

    def __init__(
        self,
        operator: Any,
        data: Any,
        noise: Any,
        shape: Sequence[int] | None,
    ) -> None:
        if not isinstance(data, Mapping):
            operators, sets, noises = ({"": each} for each in (operator, data, noise))
        else:
            operators, sets = operator, dict(data)
            noises = dict(noise) if isinstance(noise, Mapping) else dict.fromkeys(data, noise)
        if not (
            sets and isinstance(operators, Mapping) and set(operators) == set(sets) == set(noises)
        ):
            raise InputError("several data sets need an operator and a noise under each one's name")
        if any(isinstance(each, Mapping | list | tuple) for each in operators.values()):
            raise InputError(
                "for several data sets, give the operators and the data as dictionaries"
            )
        if not all(isinstance(each, Noise) for each in noises.values()):
            raise InputError("the noise must be GaussianNoise or PoissonNoise")
        arranged = {name: Arrangement(operators[name], y, shape) for name, y in sets.items()}
        self.given, *others = arranged.values()
        if any(other.shape != self.given.shape for other in others):
            shapes = {name: each.shape for name, each in arranged.items()}
            raise InputError(f"the data sets must share one unknown, but its shapes are {shapes}")
        self.has_gradients = not any(
            isinstance(each.operator, ArrayFunction) for each in arranged.values()
        )
        self.factors: list[Factor] = []
        for name, each in arranged.items():
            factor = noises[name].factor(each)
            label = f"{name}_{factor.name}" if name else factor.name
            self.factors.append(replace(factor, name=label, is_likelihood=True))
