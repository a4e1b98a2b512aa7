"""The network behind `--uncertainty`, and its calibration. It comes last: it learns from whole
blind restorations by all the others, and is scored on photographs that it was not calibrated on."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.blend import choice_of
from training.loop import Run, fit
from training.restorations import denoisings, heavy_jpegs, jittered, restorations, turned_crop
from training.simulator import Dice, log_uniform, sensor
from unmar.damage import KINDS
from unmar.methods.fast.blend import blend
from unmar.methods.fast.intervals import ErrorNetwork, group

TAIL = 0.025
_WORST_COUNTED = 0.09

# The network's two inputs, and the restoration's error.
Example = tuple[Tensor, Tensor, Tensor]


@torch.no_grad()
def examples(run: Run, part: str) -> list[Example]:
    found, cases = [], restorations(run, part)
    if part == "calibrate":
        # The intervals make no promise about damage that went unnoticed.
        cases = [case for case in cases if case["context"][0, :4].any()]
        # The network is surest of itself where JPEG is heaviest, so that sets its factor.
        cases = [case for case in cases if group(case["context"]) != KINDS.index("jpeg")]
        cases += heavy_jpegs(run)
    for case in cases + ([] if part == "test" else denoisings(run, part)):
        maps = case["maps"]
        if "choice" in case:
            maps[:, :3] = blend(choice_of(case))[0]
        found.append((maps, case["context"], case["truth"] - maps[:, :3].clamp(0, 1)))
    return found


def with_grain(rng: np.random.Generator, context: Tensor, error: Tensor) -> Tensor:
    """Every kind of damage erases a camera's grain, which most images for training lack."""
    if not context[0, :4].any() or rng.random() > 0.5:
        return error
    grey = torch.full_like(error, 0.5, dtype=torch.float32)
    return error + log_uniform(rng, 0.003, 0.015) * sensor.noise(Dice(rng, grey), grey)


def interval_score(below: Tensor, above: Tensor, error: Tensor) -> Tensor:
    """Gneiting and Raftery's proper score for a 95% interval."""
    return below + above + ((-below - error).relu() + (error - above).relu()) / TAIL


@torch.no_grad()
def overshoots(network: ErrorNetwork, cases: list[Example]) -> list[Tensor]:
    """For each case, the log of a sample of its errors over the bound on their side."""
    found = []
    for maps, context, error in cases:
        below, above, _ = network(maps.float(), context)
        ratio = torch.maximum(error / above, -error / below)
        sample = torch.linspace(0, ratio.numel() - 1, 4001).long()
        found.append(ratio.flatten().cpu()[sample].clamp_min(1e-3).log())
    return found


def calibrate(network: ErrorNetwork, cases: list[Example]) -> None:
    """Widen or narrow for each group of damage, until 95% are covered."""
    logs, shifts = torch.stack(overshoots(network, cases)), torch.linspace(-1, 1, 201)
    groups = group(torch.cat([context for _, context, _ in cases])).cpu()
    for index in groups.unique():
        missed = torch.stack([(logs[groups == index] > shift).float().mean(1) for shift in shifts])
        # A few failed restorations must not widen the intervals of all the others.
        excess = missed.clamp_max(_WORST_COUNTED).mean(1) - 2 * TAIL
        network.stretch[index] += shifts[excess.abs().argmin()]


@torch.no_grad()
def report(network: ErrorNetwork, cases: list[Example]) -> str:
    """By kind of damage: the share covered, and the score over that of the best constant width."""
    rows: dict[str, list[list[float]]] = {}
    for maps, context, error in cases:
        (below, above, _), error = network(maps.float(), context), error.float()
        width = error.abs().flatten().quantile(0.95).clamp_min(1 / 255)
        ratio = (
            interval_score(below, above, error).mean() / interval_score(width, width, error).mean()
        )
        kind = (*KINDS, "none")[int(group(context))]
        covered = ((-below <= error) & (error <= above)).float().mean()
        rows.setdefault(kind, []).append([float(covered), float(ratio)])
    return "; ".join(
        f"{kind} ({len(x)}) covers {np.mean(x, 0)[0]:.1%}, scores {np.mean(x, 0)[1]:.2f}"
        for kind, x in sorted(rows.items())
    )


def train(run: Run) -> None:
    seen, aside, unseen = (examples(run, part) for part in ("train", "calibrate", "test"))
    network = ErrorNetwork().to(run.device)
    planes = [torch.cat([error, maps], 1) for maps, _, error in seen]

    def crop(rng: np.random.Generator) -> Example:
        index = rng.integers(len(seen))
        both, context = turned_crop(rng, planes[index], run.crop or 56), seen[index][1]
        return both[:, 3:], jittered(rng, context, 6, 0.15), with_grain(rng, context, both[:, :3])

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        columns = zip(*(crop(rng) for _ in range(run.batch or 16)), strict=True)
        maps, context, error = map(torch.cat, columns)
        below, above, std = network(maps, context)
        # Scaled by widths and errors, so that neither heavy damage nor a few failures dominate.
        width = (below + above).detach().mean((1, 2, 3), keepdim=True) + 0.01
        scale = width / 2 + 2 * error.square().mean((1, 2, 3), keepdim=True).sqrt()
        ratio = (error.abs() + 5e-4) / std
        surprise = std.log() + F.huber_loss(ratio, 0 * ratio, reduction="none", delta=3)
        return (interval_score(below, above, error) / scale).mean() + 0.2 * surprise.mean()

    def score() -> str:
        return f"covers {(torch.cat(overshoots(network, aside[:40])) < 0).float().mean():.3f}"

    fit(network, loss, score, run, run.length(3400), rate=0.004)
    rng = np.random.default_rng(run.seed)
    calibrate(network, [(m, c, with_grain(rng, c, e)) for m, c, e in aside for _ in range(4)])
    print(f"error: held out, {report(network, unseen)}")
    run.save(network)
