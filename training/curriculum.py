"""Training a denoiser on plain noise and on the `fast` method's own iterates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from training import denoisers
from training.denoisers import Inputs
from training.loop import Run, fit
from training.replay import Replay
from unmar.methods.fast.inversion import OVERSHOOT
from unmar.methods.fast.observations import Linear, Observation
from unmar.methods.fast.steps import for_prior
from unmar.priors import Hint
from unmar.priors.network import Denoiser

_POOL = 100
# Weights that are already good lose more than they gain from a short run at the usual rate.
_POLISHING_RATE, _SHORT_RUN = 0.0004, 5000


@dataclass
class Example:
    """Inputs of the network that share one damage. Pixels within `margin` of the edge are free."""

    truth: Tensor
    x: Tensor
    sigma: float
    hint: Hint
    usual_error: float
    margin: int = 0


@dataclass
class Restoration:
    """A run of the `fast` method, which advances one step each time it is trained on."""

    truth: Tensor
    observation: Observation
    margin: int = 0
    x: Tensor = field(init=False)
    shown: Tensor = field(init=False)
    sigmas: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.x, self.sigmas = self.observation.start(), self.observation.sigmas()

    def next_example(self) -> Example:
        sigma, observation = self.sigmas.pop(0), self.observation
        self.shown, hint = for_prior(observation, self.x, observation.data_step(self.x, sigma))
        return Example(self.truth, self.shown, sigma, hint, 0.035, self.margin)

    def advance(self, clean: Tensor) -> None:
        """Go on from the network's answer to the last example."""
        overshoots = self.sigmas and isinstance(self.observation, Linear)
        self.x = clean[:, : self.x.shape[1]].lerp(self.shown, -OVERSHOOT if overshoots else 0)


class Batch(NamedTuple):
    """`weights` are those of each pixel in its image's mean error."""

    inputs: Inputs
    truth: Tensor
    weights: Tensor
    usual_errors: Tensor

    @classmethod
    def of(cls, examples: list[Example]) -> Batch:
        inputs = [Inputs.of(e.x, e.sigma, e.hint) for e in examples]
        truth, weights, usual = [], [], []
        for example in examples:
            truth.append(example.truth.expand(-1, 3, -1, -1))
            inside = slice(example.margin, example.x.shape[-1] - example.margin)
            weights.append(torch.zeros_like(example.x[:, :1]))
            weights[-1][..., inside, inside] = (inside.stop - inside.start) ** -2
            usual.append(example.x.new_full([len(example.x)], example.usual_error))
        joined = Inputs(*map(torch.cat, zip(*inputs, strict=True)))
        return cls(joined, *map(torch.cat, (truth, weights, usual)))

    def errors(self, clean: Tensor) -> Tensor:
        squares = (self.weights * (clean - self.truth).square()).sum((2, 3)).mean(1)
        return (squares + 1e-8).sqrt()


@dataclass
class Curriculum:
    """A batch has `groups` examples, of which `restoring` are from the pool of restorations."""

    run: Run
    damage: Callable[[np.random.Generator, Tensor], Restoration]
    noise: Callable[[np.random.Generator, Tensor], Example]
    groups: int
    restoring: int
    crop: int

    def train(self, steps: int, widths: Sequence[int] = (48, 96, 128)) -> None:
        run, pool, shape = self.run, dict[int, Restoration](), denoisers.shape(self.run, widths)
        network, steps = Denoiser(**shape).to(run.device), run.length(steps)
        plain = 0 if run.start or self.restoring == self.groups else steps // 5
        made = count()

        def make(rng: np.random.Generator) -> tuple[list[Restoration], Batch]:
            slots = rng.permutation(_POOL)[: self.restoring * (next(made) >= plain)].tolist()
            for slot in slots:
                if slot not in pool or not pool[slot].sigmas:
                    pool[slot] = self.damage(rng, self._crops(rng))
            examples = [pool[slot].next_example() for slot in slots]
            examples += [self.noise(rng, self._crops(rng)) for _ in range(self.groups - len(slots))]
            return [pool[slot] for slot in slots], Batch.of(examples)

        replay = Replay(make, run.device, 1, 300)

        def loss(step: int, rng: np.random.Generator) -> Tensor:
            waiting, batch = replay.draw(rng)
            clean = batch.inputs.denoised(network)
            for restoration, x in zip(waiting, clean.detach().chunk(self.groups), strict=False):
                restoration.advance(x)
            waiting.clear()
            return (batch.errors(clean) / batch.usual_errors).mean()

        def score() -> str:
            rng, errors = np.random.default_rng(0), []
            for truth in run.scenes(0, held_out=True).batch(rng, 48, self.crop).split(4):
                restoration = self.damage(rng, truth)
                while restoration.sigmas:
                    batch = Batch.of([restoration.next_example()])
                    restoration.advance(batch.inputs.denoised(network))
                errors.append(batch.errors(restoration.x))
            return f"held out {-20 * torch.cat(errors).log10().mean():.2f} dB"

        fit(
            network, loss, score, run, steps, 0.01, _POLISHING_RATE if steps < _SHORT_RUN else 0.003
        )
        run.save(network, **shape)

    def _crops(self, rng: np.random.Generator) -> Tensor:
        each = max(self.run.batch_size(self.groups) // self.groups, 1)
        crops = self.run.scenes(0.08).batch(rng, each, self.run.crop or self.crop)
        return crops.mean(1, keepdim=True) if rng.random() < 0.13 else crops
