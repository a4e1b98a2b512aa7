"""Whole blind restorations of simulated files, from which `blend` and then `error` learn."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from training.examples import kept, one_file
from training.judge import ROLLED, SHAKEN, SOFT
from training.loop import Run
from training.simulator import Mix, Scenes, split
from unmar.damage import Blur, Compression, Damage, Shrinking, Stage
from unmar.diagnosis import KnownDamage, diagnose
from unmar.diagnosis.inspector import inspect
from unmar.diagnosis.judge import judge
from unmar.methods.base import Job
from unmar.methods.fast.intervals import evidence
from unmar.methods.fast.mean import unblended
from unmar.operators import psf
from unmar.operators.jpeg import quality_tables
from unmar.priors import load_prior

_NONE = Mix(
    0.15,
    0,
    0.08,
    0.03,
    blur=0,
    dust=0,
    noise=0,
    enlarged=0,
    resampled=0,
    jpeg=0,
    missing=0,
    later_noise=0,
)
_CAMERA = replace(
    _NONE, noise=0.9, levels=(0.002, 0.04), jpeg=0.6, lowest_quality=60, resampled=0.08
)
_IDEAL = replace(_NONE, later_noise=0.9, light=0.1, turning=0)
_NOISE = replace(_NONE, noise=0.9, levels=(0.01, 0.2), later_noise=0.15)
# (how often, the side of the scene, what happens to it).
_CASES = [
    (
        0.08,
        320,
        replace(_CAMERA, blur=1, radii=(4, 20), turning=0, uneven=1, levels=(0.002, 0.015)),
    ),
    (
        0.2,
        256,
        replace(_CAMERA, blur=1, radii=(4, 30), turning=0.35, light=0.65, night=0.08, soft=0.3),
    ),
    (
        0.06,
        320,
        replace(
            _CAMERA, blur=1, radii=(14, 50), turning=0.6, light=0.3, levels=(0.002, 0.008), jpeg=0.2
        ),
    ),
    (0.14, 256, replace(_IDEAL, blur=1, radii=(6, 40), jpeg=0.1, lowest_quality=60, missing=0.04)),
    (0.04, 256, replace(_IDEAL, blur=1, scale=4, missing=0.1)),
    (0.11, 192, replace(_IDEAL, scale=4, later_noise=0.55, missing=0.2, aliased=0.4)),
    (0.05, 160, replace(_CAMERA, scale=2, noise=0.4, jpeg=0.3)),
    (
        0.05,
        160,
        replace(_NONE, enlarged=1, noise=0.25, levels=(0.002, 0.05), jpeg=0.15, lowest_quality=80),
    ),
    (0.09, 160, replace(_NONE, jpeg=1, later_noise=0.3)),
    (0.06, 128, replace(_IDEAL, missing=1, later_noise=0.6)),
    (0.12, 256, replace(_CAMERA, close_up=0.4, soft=0.5, levels=(0.002, 0.2))),
]
_EAGERNESS = 1.0
# The inspector's log odds of blur, between which a file is doubtful.
_DOUBTFUL = -0.5, 4.0
# The truth, the interval network's `maps` and `context` and, if there is one, the blend's `choice`.
Restoration = dict[str, Any]


def example(rng: np.random.Generator, scenes: Scenes, only_noise: bool = False) -> Restoration:
    _, side, mix = _CASES[rng.choice(len(_CASES), p=[share for share, *_ in _CASES])]
    side, mix = (128, _NOISE) if only_noise else (side, mix)
    shots, image, truth = one_file(rng, scenes, side, mix)
    known = KnownDamage(stages=Damage([Shrinking(mix.scale)] * (mix.scale > 1)))
    if mix.blur and mix.scale == 1 and not mix.turning and rng.random() < 0.15:
        kernel = psf.trimmed(shots.kernels[0, 0].double().cpu().numpy())
        known = KnownDamage(stages=Damage([Blur(kernel)]))
    return _restored(rng, image, truth, KnownDamage(frozenset()) if only_noise else known)


def doubtful_example(rng: np.random.Generator, scenes: Scenes) -> Restoration:
    """A camera's file that may be blurred, or may be soft by nature."""
    while True:
        kind = rng.random()
        mix = ROLLED if kind < 0.03 else replace(SHAKEN, radii=(3, 12)) if kind < 0.2 else SOFT
        _, image, truth = one_file(rng, scenes, 256, mix)
        if _DOUBTFUL[0] < inspect(image).blur < _DOUBTFUL[1]:
            return _restored(rng, image, truth, KnownDamage())


def _restored(
    rng: np.random.Generator, image: Tensor, truth: Tensor, known: KnownDamage
) -> Restoration:
    diagnosis = diagnose(image, known, decide=_eagerly)
    job = Job(image, diagnosis, known, load_prior(), seed=int(rng.integers(8)))
    if (blur := diagnosis.stages.find(Blur)) and blur.estimated:
        blur = replace(blur, log_odds=blur.log_odds - _EAGERNESS)
        job = job.with_stages(diagnosis.stages.updated(blur))
    mean = unblended(job)
    maps, context = evidence(job, mean)
    made: Restoration = {"truth": _packed(truth), "maps": _packed(maps), "context": context}
    if mean.choice:
        made["choice"] = [*map(_packed, mean.choice[:3]), mean.choice.context]
    return made


def _eagerly(question: str, features: Sequence[float], proposal: Stage | None) -> float:
    """Blur is accepted at lower odds than usual, so that there are false alarms to learn from."""
    return judge(question, features) + _EAGERNESS * (question == "blur")


def _packed(image: Tensor) -> Tensor:
    return (image.expand(-1, 3, -1, -1) if image.shape[1] == 1 else image).half()


def restorations(run: Run, part: str) -> list[Restoration]:
    """To "train" on, "calibrate" on or "test" on. No photograph is in two of these."""
    (seen, unseen), count = split(run.photographs), run.count(1500)
    aside = seen[5::10] or seen
    if part == "train":
        paths = [path for path in seen if path not in aside] or seen
        doubtful = kept(run, "doubtful", paths, 0.3, -(-count // 3), doubtful_example)
        return kept(run, part, paths, 0.15, count, example) + doubtful
    return kept(
        run,
        part,
        aside if part == "calibrate" else unseen,
        0,
        -(-count // (3 if part == "calibrate" else 8)),
        example,
    )


def denoisings(run: Run, part: str) -> list[Restoration]:
    """To "train" or "calibrate" on. Without them, most with no damage would be missed blur."""
    seen, make = split(run.photographs)[0], partial(example, only_noise=True)
    if part == "train":
        return kept(run, "noise", seen[::10], 0, -(-run.count(1000) // 3), make)
    return kept(run, "noise-calibrate", seen[5::10] or seen, 0, -(-run.count(1000) // 16), make)


def heavy_jpegs(run: Run) -> list[Restoration]:
    """To calibrate on."""

    def make(rng: np.random.Generator, scenes: Scenes) -> Restoration:
        truth = scenes.batch(rng, 1, 192)
        jpeg = Compression(quality_tables(int(rng.integers(5, 16))))
        return _restored(rng, jpeg(truth), truth, KnownDamage(frozenset(), Damage([jpeg])))

    seen = split(run.photographs)[0]
    return kept(run, "heavy-jpeg", seen[5::10] or seen, 0, -(-run.count(1000) // 10), make)


def turned_crop(rng: np.random.Generator, planes: Tensor, side: int) -> Tensor:
    """A crop of (1, channels, height, width), turned, with each three colours mixed."""
    limits = np.array(planes.shape[-2:]) - side
    top, left = rng.integers(-8, limits + 9).clip(0, limits)
    crop = planes[..., top : top + side, left : left + side].rot90(int(rng.integers(4)), (2, 3))
    order, count = rng.permutation(3), planes.shape[1]
    mixed = [index - index % 3 + order[index % 3] for index in range(count - count % 3)]
    crop = crop[:, [*mixed, *range(len(mixed), count)]].float()
    return crop.flip(3) if rng.random() < 0.5 else crop


def jittered(rng: np.random.Generator, context: Tensor, first: int, std: float) -> Tensor:
    """Exact numbers would tell a network which of its few images this is."""
    jitter = rng.normal(0, std, context.shape) * (np.arange(context.shape[1]) >= first)
    return context + context.new_tensor(jitter) * (context != 0)
