"""Examples that are slow to make, so are made once and kept in the output folder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from training.loop import Run
from training.simulator import Mix, Scenes, Shots, shoot
from training.simulator.workers import mapped
from unmar.atomic import replacing


def kept[Example](
    run: Run,
    name: str,
    paths: Sequence[Path],
    synthetic: float,
    count: int,
    make: Callable[[np.random.Generator, Scenes], Example],
) -> list[Example]:
    """`count` examples from those photographs. A run that stops goes on where it was.

    They are made one at a time, which a GPU would not speed up.
    """
    files = [run.folder / "examples" / f"{name}-{run.seed}-{index}.pt" for index in range(count)]
    if missing := [index for index, path in enumerate(files) if not path.exists()]:
        scenes = replace(run, device="cpu").scenes_of(paths, synthetic)

        @torch.no_grad()
        def save(number: int) -> None:
            index = missing[number]
            example = make(np.random.default_rng([run.seed, index, *name.encode()]), scenes)
            with replacing(files[index]) as file:
                torch.save(example, file)

        mapped(save, len(missing), run.workers)
    return [torch.load(path, weights_only=True, map_location=run.device) for path in files]


def one_file(
    rng: np.random.Generator, scenes: Scenes, side: int, mix: Mix
) -> tuple[Shots, Tensor, Tensor]:
    """One shot, and its file and truth with one channel if they are grey."""
    if mix.scale > 1:
        mix = replace(mix, enlarged=0)
    shots = shoot(rng, scenes.batch(rng, 1, side // mix.scale * mix.scale), mix)
    channels = 1 if shots.is_grey else 3
    return shots, shots.image[:, :channels].contiguous(), shots.truth[:, :channels]
