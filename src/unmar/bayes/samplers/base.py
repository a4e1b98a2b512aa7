"""What samplers share. A step is a function from randomness, state and tuning to a new state."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import torch
from torch import Generator, Tensor

from unmar.bayes.model import Model, State
from unmar.errors import InputError
from unmar.solvers.normal import per_item


@dataclass(frozen=True)
class Move:
    """A new state. `signal` is above 0 where the tuning value should rise and below where it should
    fall; `fault` counts the chains for which the step failed to do what it promises;
    `accepted` says which chains took their proposal."""

    state: State
    signal: Tensor | float = 0.0
    fault: int = 0
    accepted: Tensor = field(default_factory=lambda: torch.tensor(True))


class Sampler(ABC):
    """One block of a Gibbs sweep. It is `exact` if it leaves the posterior unchanged."""

    name: str
    exact = True
    # Warm-up for each chain, unless the user says otherwise.
    warmup = 300
    # How quickly warm-up moves the log of the tuning value, and the value's limits.
    pace = 1.0
    limits = 0.0, torch.inf

    def __init__(self, model: Model) -> None:
        self.model = model
        self.tuning = torch.ones((), dtype=torch.float64)

    @abstractmethod
    def step(self, random: Generator, state: State, tuning: Tensor) -> Move: ...


def normal_like(like: Tensor, random: Generator) -> Tensor:
    return torch.randn(like.shape, generator=random, dtype=like.dtype, device=like.device)


def metropolis(random: Generator, old: State, new: State, log_ratio: Tensor, target: float) -> Move:
    """Accept `new` with probability min(1, exp(log_ratio)), and compare that with a target rate."""
    chance = log_ratio.nan_to_num(-torch.inf).clamp_max(0).exp()
    accept = torch.rand(chance.shape, generator=random, dtype=chance.dtype) < chance
    x = torch.where(per_item(accept, old.x).bool(), new.x, old.x)
    strengths = torch.where(accept, new.strengths, old.strengths)
    return Move(replace(old, x=x, strengths=strengths), chance.mean() - target, accepted=accept)


def require_scale_mixture(model: Model, name: str) -> None:
    if not model.is_scale_mixture:
        raise InputError(
            f"the {name} sampler needs a linear operator and Gaussian noise, a prior of Gaussian "
            "or Laplace terms, and no bounds; use hmc"
        )
