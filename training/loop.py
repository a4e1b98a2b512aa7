"""The resumable training loop that every recipe shares."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from training.muon import Muon
from unmar.networks import weights
from unmar.networks.unet import UNet

_WARM_UP_STEPS, _STEADY_SHARE, _CHECKPOINT_EVERY = 50, 0.2, 400
_FINE_TUNING_RATE = 0.003


def arguments(description: str | None, name: str, steps: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photographs", type=Path, help="a folder of clean photographs")
    parser.add_argument("--output", type=Path, default=Path(f"runs/{name}.safetensors"))
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--start", type=Path, help="fine-tune these weights")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def fit(
    network: nn.Module,
    loss: Callable[[int, np.random.Generator], Tensor],
    score: Callable[[], str],
    options: argparse.Namespace,
    rate: float = 0.01,
) -> None:
    """Minimise loss(step, rng), continuing from the checkpoint beside the output if there is one.

    Hidden convolutions use Muon and the rest Adam. The rates hold, then fall linearly to zero.
    """
    torch.set_flush_denormal(True)
    hidden, other = list[Tensor](), list[Tensor]()
    for name, weight in network.named_parameters():
        is_hidden = weight.ndim == 4 and not {"head", "tail"} & set(name.split("."))
        (hidden if is_hidden else other).append(weight)
    if options.start:
        _inherit(network, weights.load(type(network), options.start))
        rate = min(rate, _FINE_TUNING_RATE)
    rates = rate, rate / 5
    optimisers = [
        Muon(hidden, rates[0]),
        torch.optim.AdamW(other, rates[1], betas=(0.9, 0.99), weight_decay=0),
    ]
    checkpoint, first = options.output.with_suffix(".checkpoint"), 0
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=options.device, weights_only=True)
        network.load_state_dict(state["network"])
        for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        first = state["step"]

    began, losses = time.perf_counter(), []
    for step in range(first, options.steps):
        pace = min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / options.steps) / (1 - _STEADY_SHARE))
        value = loss(step, np.random.default_rng([options.seed, step]))
        value.backward()
        losses.append(value.item())
        finite = nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite()
        for optimiser, full in zip(optimisers, rates, strict=True):
            optimiser.param_groups[0]["lr"] = full * pace
            if finite:
                optimiser.step()
            optimiser.zero_grad()
        if (step + 1) % _CHECKPOINT_EVERY == 0 or step + 1 == options.steps:
            state = {"step": step + 1, "network": network.state_dict()}
            state["optimisers"] = [optimiser.state_dict() for optimiser in optimisers]
            torch.save(state, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            with torch.no_grad():
                progress = f"step {step + 1}, {time.perf_counter() - began:.0f} s"
                print(f"{progress}, loss {np.mean(losses):.4f}, {score()}", flush=True)
            losses.clear()


def _inherit(network: nn.Module, earlier: nn.Module) -> None:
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
