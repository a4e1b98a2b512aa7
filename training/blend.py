"""The network that blends a restoration with its input, where the model was wrong."""

import numpy as np
import torch
from torch import Tensor

from training.loop import Run, fit
from training.restorations import Restoration, jittered, restorations, turned_crop
from training.simulator.filters import rms
from unmar.methods.fast.blend import BlendNetwork, Choice

# A loss against the input counts this much more than a gain.
_HARM = 0.3


def choice_of(case: Restoration) -> Choice:
    return Choice(*(part.float() for part in case["choice"]))


def train(run: Run) -> None:
    seen, unseen = (
        [x for x in restorations(run, part) if "choice" in x] for part in ("train", "test")
    )
    network, side = BlendNetwork().to(run.device), run.crop or 96
    planes = [torch.cat([*case["choice"][:3], case["truth"]], 1) for case in seen]

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        chosen = rng.integers(len(seen), size=run.batch or 10)
        cautious, restored, residual, truth = torch.cat(
            [turned_crop(rng, planes[index], side) for index in chosen]
        ).split(3, 1)
        context = jittered(rng, torch.cat([seen[index]["choice"][3] for index in chosen]), 1, 0.12)
        blended = network(Choice(cautious, restored, residual, context))
        before, after = ((rms(x - truth) + 0.004).log() for x in (cautious, blended))
        return (after - before + _HARM * (after - before).relu()).mean()

    def score() -> str:
        rows = []
        for case in unseen:
            choice = choice_of(case)
            images = choice.cautious, choice.restored, network(choice)
            rows.append(torch.cat([rms(x.clamp(0, 1) - case["truth"]) for x in images]).flatten())
        errors = 20 * torch.stack(rows or [torch.ones(3)]).log10()
        gains = errors[:, :1] - errors[:, 1:]
        words = [
            f"{each.mean():.2f} dB, {(each < -0.3).float().mean():.1%} worse" for each in gains.T
        ]
        return f"held out, before blending {words[0]}; after it {words[1]}"

    fit(network, loss, score, run, run.length(5000) if seen else 0, rate=0.004)
    run.save(network)
