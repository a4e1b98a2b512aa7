"""The network that turns the estimators' scores and the inspector's impression into probabilities.

Its examples are whole diagnoses in which each question is answered rightly, so that the next one
is asked about the right image. It is scored on held-out photographs.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.examples import kept, one_file
from training.loop import Run, fit
from training.simulator import Mix, Scenes, Shots, split
from training.simulator.filters import rms
from unmar.damage import KINDS, Compression, Damage, Missing, Shrinking, Stage
from unmar.diagnosis import KnownDamage, diagnose
from unmar.diagnosis.inspector import to_level
from unmar.diagnosis.jpeg import WORST_HARMLESS_QUALITY
from unmar.diagnosis.judge import QUESTIONS, Judge

_SYNTHETIC = 0.4
_MIX = Mix(close_up=0.12, blur=0.3, noise=0.55, enlarged=0.13, missing=0.18, dust=0.01)
_LIGHT = Mix(0.05, 0, 0, 0, 0, noise=0.3, levels=(0.002, 0.03), jpeg=0.2, lowest_quality=70)
_LIGHT = replace(_LIGHT, enlarged=0.02, resampled=0, missing=0.03, later_noise=0, dust=0)
SOFT = replace(_LIGHT, close_up=0.65, shallow_focus=0.25, soft=0.6, night=0.06, enlarged=0)
SOFT = replace(SOFT, noise=0.85, levels=(0.003, 0.04), jpeg=0.7, missing=0)
SHAKEN = replace(SOFT, close_up=0.05, shallow_focus=0.08, soft=0.2, night=0.12, blur=1)
SHAKEN = replace(SHAKEN, radii=(3, 20), turning=0.25, light=0.8)
LONG = replace(SHAKEN, radii=(14, 50))
ROLLED = replace(SHAKEN, radii=(3, 8), sweeps=0.8, turning=1, rolls=(1, 4), levels=(0.002, 0.015))
_CAUTION = {"missing": 0.6, "jpeg": 1, "lowres": 0.5, "blur": 5, "noise": 0.5}
# For each question: its features, and then the right answer.
Case = dict[str, list[float]]


def right_answer(shots: Shots, question: str, proposal: Stage | None) -> float:
    """A proposal with the wrong mask or tables would do harm, so it counts as a false alarm."""
    if question == "noise":
        return to_level(float(rms(shots.noise)))
    if isinstance(proposal, Missing):
        return float((~shots.known[0, 0].cpu().numpy())[proposal.mask].mean() > 0.5)
    if isinstance(proposal, Compression):
        return float(abs(proposal.typical_error - shots.jpeg_error) < 0.15 * shots.jpeg_error)
    is_jpeg, lost = shots.quality < WORST_HARMLESS_QUALITY, ~shots.known.all()
    return float(
        {"missing": lost, "jpeg": is_jpeg, "lowres": shots.enlarged, "blur": shots.blurred}[
            question
        ]
    )


def example(rng: np.random.Generator, scenes: Scenes, lookalike: bool = False) -> Case:
    """Every question but that of blur, whose search is slow.

    A `lookalike` is only lightly damaged, since it is there to be mistaken for damage.
    """
    side, mix = (int(rng.choice([224, 288, 400])), _LIGHT) if lookalike else _anything(rng, _MIX)
    return _answered(rng, scenes, side, mix, frozenset(KINDS) - {"blur"})


def blur_example(rng: np.random.Generator, scenes: Scenes) -> Case:
    """Mostly the hard cases: a camera's short blur, and its close-ups, which are soft by nature."""
    kind, side = rng.random(), int(rng.choice([224, 288, 288, 352]))
    if kind < 0.27:
        (side, mix), asked = _anything(rng, replace(_MIX, blur=0.5)), frozenset(KINDS)
    else:
        mix = LONG if kind < 0.33 else SHAKEN if kind < 0.55 else SOFT
        asked = frozenset({"blur", "jpeg"})
    return {"blur": _answered(rng, scenes, side, mix, asked).get("blur", [])}


def roll_example(rng: np.random.Generator, scenes: Scenes) -> Case:
    """The middle of such a picture may be sharp, which misleads the inspector."""
    return {"blur": _answered(rng, scenes, 352, ROLLED, frozenset({"blur", "jpeg"}))["blur"]}


def _anything(rng: np.random.Generator, mix: Mix) -> tuple[int, Mix]:
    if (scale := int(rng.choice([1, 2, 4], p=[0.86, 0.04, 0.1]))) > 1:
        return 256, replace(mix, scale=scale, blur=0.45, later_noise=0.3, jpeg=0.2)
    return int(rng.choice([160, 208, 256, 256, 320])), mix


def _answered(
    rng: np.random.Generator, scenes: Scenes, side: int, mix: Mix, asked: frozenset[str]
) -> Case:
    (shots, image, _), case = one_file(rng, scenes, side, mix), Case()

    def decide(question: str, features: Sequence[float], proposal: Stage | None) -> float:
        answer = right_answer(shots, question, proposal)
        case[question] = [*map(float, features), answer]
        return answer if question == "noise" else 2 * answer - 1

    stages = Damage([Shrinking(mix.scale)] * (mix.scale > 1))
    diagnose(image, KnownDamage(frozenset(), stages, open=asked), decide=decide)
    return case


def _tables(cases: list[Case], device: str) -> dict[str, Tensor]:
    rows = {name: [case[name] for case in cases if case.get(name)] for name in QUESTIONS}
    return {name: torch.tensor(table, device=device) for name, table in rows.items() if table}


def _loss(network: Judge, question: str, table: Tensor) -> Tensor:
    said, truth = network(question, table[:, :-1]), table[:, -1]
    return (F.l1_loss if question == "noise" else F.binary_cross_entropy_with_logits)(said, truth)


def train(run: Run) -> None:
    count, (seen, unseen) = run.count(2200), split(run.photographs)
    cases = kept(run, "judge", seen, _SYNTHETIC, count, example)
    cases += kept(run, "lookalike", seen[::3], 1, count // 2, partial(example, lookalike=True))
    cases += kept(run, "blur", seen, _SYNTHETIC, count, blur_example)
    cases += kept(run, "roll", seen[::3], 0.1, -(-count // 30), roll_example)
    tests = kept(run, "judge-test", unseen, _SYNTHETIC, -(-count // 8), example)
    tests += kept(run, "blur-test", unseen, _SYNTHETIC, -(-count // 16), blur_example)
    tables, held_out = _tables(cases, run.device), _tables(tests, run.device)
    network = Judge().to(run.device)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        total = []
        for name, table in tables.items():
            # A Gaussian prior on the weights keeps it near the inspector where examples are few.
            layers = *network.hidden[name].parameters(), *network.direct[name].parameters()
            size = torch.stack([weight.square().sum() for weight in layers]).sum()
            total.append(_loss(network, name, table) + _CAUTION[name] * size / len(table))
        return torch.stack(total).sum()

    def score() -> str:
        words = [f"noise level off by {_loss(network, 'noise', held_out['noise']):.3f}"]
        for name, table in held_out.items():
            if name != "noise":
                chance, truth = network(name, table[:, :-1]).sigmoid(), table[:, -1]
                stated, right = (
                    chance.maximum(1 - chance).mean(),
                    ((chance > 0.5) == truth).float().mean(),
                )
                brier = F.mse_loss(chance, truth)
                words.append(f"{name} Brier {brier:.3f}, {stated:.1%} sure, {right:.1%} right")
        return "; ".join(words)

    fit(network, loss, score, run, run.length(2400), rate=0.1, tuning_rate=0.1)
    run.save(network)
