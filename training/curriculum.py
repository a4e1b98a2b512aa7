"""Training a denoiser on plain noise and on the `fast` method's own iterates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from training import denoisers
from training.loop import Run, fit
from unmar.methods.fast.observations import Observation
from unmar.methods.fast.steps import for_prior
from unmar.priors import Hint
from unmar.priors.network import Denoiser

_POOL = 300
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
    sigmas: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.x, self.sigmas = self.observation.start(), self.observation.sigmas()

    def next_example(self) -> Example:
        sigma, observation = self.sigmas.pop(0), self.observation
        z, hint = for_prior(observation, self.x, observation.data_step(self.x, sigma))
        return Example(self.truth, z, sigma, hint, 0.035, self.margin)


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
        plain = 0 if run.start else steps // 5

        def advance(rng: np.random.Generator, slot: int) -> Restoration:
            if slot not in pool or not pool[slot].sigmas:
                pool[slot] = self.damage(rng, self._crops(rng))
            return pool[slot]

        def loss(step: int, rng: np.random.Generator) -> Tensor:
            slots = rng.permutation(_POOL)[: self.restoring * (step >= plain)].tolist()
            running = [advance(rng, slot) for slot in slots]
            examples = [restoration.next_example() for restoration in running]
            examples += [self.noise(rng, self._crops(rng)) for _ in range(self.groups - len(slots))]
            outputs = _outputs(network, examples)
            for restoration, x in zip(running, outputs, strict=False):
                restoration.x = x.detach()
            return torch.stack(list(map(_error, examples, outputs))).mean()

        def score() -> str:
            rng, errors = np.random.default_rng(0), []
            for truth in run.scenes(0, held_out=True).batch(rng, 24, self.crop).split(1):
                restoration = self.damage(rng, truth)
                while restoration.sigmas:
                    (restoration.x,) = _outputs(network, [example := restoration.next_example()])
                errors.append(_error(replace(example, usual_error=1), restoration.x))
            return f"held out {-20 * torch.stack(errors).log10().mean():.2f} dB"

        is_short = run.start is not None and steps < _SHORT_RUN
        fit(network, loss, score, run, steps, _POLISHING_RATE if is_short else 0.01)
        run.save(network, **shape)

    def _crops(self, rng: np.random.Generator) -> Tensor:
        count = max(self.run.batch_size(self.groups) // self.groups, 1)
        crops = self.run.scenes(0.04).batch(rng, count, self.run.crop or self.crop)
        return crops.mean(1, keepdim=True) if rng.random() < 0.13 else crops


def _outputs(network: Denoiser, examples: list[Example]) -> list[Tensor]:
    x = torch.cat([example.x.expand(-1, 3, -1, -1) for example in examples])
    each = [(e, correction) for e in examples for correction in e.hint.correction.split(1)]
    is_grey = x.new_tensor([e.x.shape[1] == 1 for e, _ in each]).bool()[:, None, None, None]
    hints = [replace(e.hint, correction=correction) for e, correction in each]
    clean = denoisers.denoised(network, x, [e.sigma for e, _ in each], hints, is_grey)
    parts = clean.split([len(example.x) for example in examples])
    return [part[:, : e.x.shape[1]] for part, e in zip(parts, examples, strict=True)]


def _error(example: Example, x: Tensor) -> Tensor:
    inside = slice(example.margin, x.shape[-1] - example.margin)
    squares = (x - example.truth)[..., inside, inside].square().mean((1, 2, 3))
    return (squares + 1e-8).sqrt().mean() / example.usual_error
