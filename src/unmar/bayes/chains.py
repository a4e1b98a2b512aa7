"""Running chains: warm-up with tuning, then drawing in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import torch
from torch import Generator, Tensor

from unmar.bayes.model import Model, State
from unmar.bayes.samplers import SMALL
from unmar.bayes.samplers.base import Sampler
from unmar.bayes.samplers.hamiltonian import Dynamics
from unmar.progress import track

_WATCHED = 32


@dataclass(frozen=True)
class Run:
    """`kept` is (chain, every `thinning`th draw, *shape); the moments use every draw.

    `watched` (chain, draw, some values), `strengths` (factor, chain, draw) and the `quantiles` of
    the operator's parameters (parameter, chain, draw) are never thinned.
    `signal` is the mean tuning signal of the sampler of x, and `faults` counts its failed steps.
    """

    kept: Tensor
    thinning: int
    mean: Tensor
    std: Tensor
    watched: Tensor
    strengths: Tensor
    quantiles: Tensor
    signal: float
    faults: int


def run(
    model: Model,
    blocks: Sequence[Sampler],
    chains: int,
    draws: int,
    warmup: int,
    seed: int,
    memory: float,
) -> Run:
    """`draws` and `warmup` are for each chain; kept draws may take `memory` bytes."""
    random = Generator().manual_seed(seed)
    state, tunings = _scattered(model, chains, random), [block.tuning for block in blocks]
    logs = [torch.zeros_like(tuning) for tuning in tunings]
    for index in track(range(warmup), "warming up"):
        for number, block in enumerate(blocks):
            move = block.step(random, state, tunings[number])
            state = move.state
            # Robbins-Monro on the log, and at the end the average over the second half.
            change = (
                torch.as_tensor(move.signal).clamp(-1, 1) * block.pace / (1 + index / 10) ** 0.6
            )
            tunings[number] = (tunings[number] * change.exp()).clamp(*block.limits)
            logs[number] += tunings[number].log() * (index >= warmup // 2)
    if warmup:
        tunings = [(total / (warmup - warmup // 2)).exp() for total in logs]

    thinning = min(ceil(draws * state.x.nbytes / memory), draws)
    kept = state.x.new_empty(chains, ceil(draws / thinning), *state.x.shape[1:])
    chosen = torch.randperm(model.size, generator=Generator().manual_seed(0))[:_WATCHED]
    watched, strengths, quantiles, signal, faults = [], [], [], 0.0, 0
    origin = model.values(state.x).mean(0)
    sums, squares = torch.zeros_like(state.x), torch.zeros_like(state.x)
    for index in track(range(draws), "sampling"):
        for number, (block, tuning) in enumerate(zip(blocks, tunings, strict=True)):
            move = block.step(random, state, tuning)
            state, faults = move.state, faults + move.fault
            signal += float(torch.as_tensor(move.signal).mean()) / draws if number == 0 else 0
        x = model.values(state.x)
        offset = x - origin
        sums += offset
        squares.addcmul_(offset, offset)
        if index % thinning == 0:
            kept[:, index // thinning] = x
        watched.append(x.flatten(1)[:, chosen])
        strengths.append(state.strengths)
        quantiles.append([each.quantiles for each in state.models or [model] * chains])
    count = chains * draws
    shift = sums.sum(0) / count
    std = ((squares.sum(0) - count * shift**2).clamp_min(0) / max(count - 1, 1)).sqrt()
    return Run(
        kept,
        thinning,
        origin + shift,
        std,
        torch.stack(watched, 1),
        torch.stack(strengths, 2),
        torch.tensor(quantiles, dtype=torch.float64).permute(2, 1, 0),
        signal,
        faults,
    )


def _scattered(model: Model, chains: int, random: Generator) -> State:
    """Each chain starts from its own draw of the Gaussian approximation, moved in if impossible."""
    centre, basis = model.centre.x.expand(chains, *model.normal.shape), model.normal.basis
    strengths = model.centre.strengths.expand(-1, chains).clone()
    mass = model.normal.diagonal(model.precisions(strengths))
    dynamics = Dynamics(replace(model, device="cpu"), State(centre, strengths))
    offset = basis.synthesise(dynamics.velocity(random, centre))
    while not model.energy(State(centre + offset, strengths)).isfinite().all():
        offset /= 2
    # Single precision is twice as quick, and enough where the spread is far above its rounding.
    resolved = mass.max().rsqrt() > 1e-4 * centre.abs().max()
    single = model.size > SMALL and resolved and 1e-12 < centre.abs().max() < 1e12
    return State((centre + offset).to(torch.float32 if single else torch.float64), strengths)
