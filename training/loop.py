"""The resumable training loop that every recipe shares."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from training.muon import Muon
from training.simulator import Scenes, split
from unmar.atomic import replacing
from unmar.networks import weights
from unmar.networks.unet import UNet

_WARM_UP_STEPS, _STEADY_SHARE, _CHECKPOINT_SECONDS = 50, 0.2, 120
# A GPU's batches are this many times larger, and bear a rate this many times higher.
_GPU_BATCH, _GPU_RATE = 16, 2

_scenes = cache(Scenes)


@dataclass(frozen=True)
class Run:
    """The training of one network: where its data and files are, and what the user chose.

    `start` is a file of weights to go on from. `steps`, `examples`, `batch` and `crop` replace
    the recipe's own numbers, and `effort` multiplies its steps and examples. With `minutes`, the
    clock decides how many steps there are.
    """

    name: str
    photographs: Path
    folder: Path
    start: Path | None = None
    device: str = "cpu"
    seed: int = 0
    effort: float = 1.0
    workers: int = 0
    minutes: float | None = None
    steps: int | None = None
    examples: int | None = None
    batch: int | None = None
    crop: int | None = None
    widths: tuple[int, ...] | None = None
    blocks: int | None = None

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}.{suffix}"

    def scenes(self, synthetic: float, held_out: bool = False, pages: bool = False) -> Scenes:
        return self.scenes_of(split(self.photographs)[held_out], synthetic, pages)

    def scenes_of(self, paths: Sequence[Path], synthetic: float, pages: bool = False) -> Scenes:
        return _scenes(tuple(paths), synthetic, self.device, pages, self.workers)

    def count(self, examples: int) -> int:
        return self.examples or round(self.effort * examples)

    def length(self, steps: int) -> int:
        return round(self.effort * steps) if self.steps is None else self.steps

    def batch_size(self, on_cpu: int) -> int:
        return self.batch or on_cpu * (1 if self.device == "cpu" else _GPU_BATCH)

    def save(self, network: nn.Module, **arguments: Any) -> None:
        weights.save(network, self.file("safetensors"), **arguments)


def fit(
    network: nn.Module,
    loss: Callable[[int, np.random.Generator], Tensor],
    score: Callable[[], str],
    run: Run,
    steps: int,
    rate: float = 0.01,
    tuning_rate: float = 0.003,
) -> None:
    """Minimise loss(step, rng), continuing from the run's checkpoint if there is one.

    Hidden convolutions use Muon and the rest Adam. The rates hold, then fall linearly to zero.
    The `tuning_rate` is for a network that goes on from earlier weights.
    """
    hidden, other = list[Tensor](), list[Tensor]()
    for name, weight in network.named_parameters():
        is_hidden = weight.ndim == 4 and not {"head", "tail"} & set(name.split("."))
        (hidden if is_hidden else other).append(weight)
    if run.start:
        inherit(network, weights.load(type(network), run.start))
        rate = min(rate, tuning_rate * (1 if run.device == "cpu" else _GPU_RATE))
    rates = rate, rate / 5
    optimisers = [
        Muon(hidden, rates[0]),
        torch.optim.AdamW(other, rates[1], betas=(0.9, 0.99), weight_decay=0),
    ]
    checkpoint, step, spent = run.file("checkpoint"), 0, 0.0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=run.device, weights_only=True)
        network.load_state_dict(state["network"])
        for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        step, spent = state["step"], state["seconds"]

    def share_done() -> float:
        if not steps:
            return 1
        return spent / (60 * run.minutes) if run.minutes else step / steps

    def report(progress: str) -> None:
        with torch.no_grad():
            print(f"{run.name}: {progress}, {score()}", flush=True)

    if run.start and share_done() == 0 and (run.minutes or steps > _WARM_UP_STEPS):
        report("at the start")
    began, saved_at, losses = time.perf_counter() - spent, spent, []
    while share_done() < 1:
        pace = min((step + 1) / _WARM_UP_STEPS, 1, (1 - share_done()) / (1 - _STEADY_SHARE))
        value = loss(step, np.random.default_rng([run.seed, step]))
        value.backward()
        finite = bool(nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite())
        losses.append(value.item())
        for optimiser, full in zip(optimisers, rates, strict=True):
            optimiser.param_groups[0]["lr"] = full * pace
            if finite:
                optimiser.step()
            optimiser.zero_grad()
        step, spent = step + 1, time.perf_counter() - began
        if spent > saved_at + _CHECKPOINT_SECONDS or share_done() >= 1:
            state = {"step": step, "seconds": spent, "network": network.state_dict()}
            state["optimisers"] = [optimiser.state_dict() for optimiser in optimisers]
            with replacing(checkpoint) as file:
                torch.save(state, file)
            report(f"step {step}, {spent:.0f} s, loss {np.mean(losses):.4f}")
            saved_at, losses = spent, []


def inherit(network: nn.Module, earlier: nn.Module) -> None:
    """Make the network compute what the earlier one does. It may be wider, and a level deeper."""
    for name, old in earlier.named_children():
        new = network.get_submodule(name)
        if isinstance(old, UNet) and isinstance(new, UNet) and len(new.ups) > len(old.ups):
            half = len(old.middle) // 2
            old.encoders.append(nn.ModuleList(list(old.middle)[:half]))
            old.decoders.append(nn.ModuleList(list(old.middle)[half:]))
            old.middle = new.middle
            old.downs.append(new.downs[-1])
            old.ups.append(new.ups[-1])
            for weight in new.ups[-1].parameters():
                nn.init.zeros_(weight)
    state = network.state_dict()
    for name, weight in earlier.state_dict().items():
        # A modulation holds all the gains and then all the biases.
        halves = 2 if "modulation" in name else 1
        wide, narrow = (each.unflatten(0, (halves, -1)) for each in (state[name], weight))
        inherited = wide[:, : narrow.shape[1]].zero_()
        inherited[tuple(slice(n) for n in narrow.shape)] = narrow
