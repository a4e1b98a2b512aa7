"""Examples that are slow to make, so are made once and kept beside the output."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from training.photographs import Photographs, split
from unmar.atomic import replacing

Example = TypeVar("Example")


def seen_and_unseen(
    options: Namespace,
    counts: tuple[int, int],
    load: Callable[[Sequence[Path]], Photographs],
    make: Callable[[np.random.Generator, Photographs], Example],
) -> list[list[Example]]:
    """From the photographs to train on, and from those held out. A run that stops can resume."""
    store, folders = options.output.with_suffix(".examples"), split(options.photographs)
    load = cache(load)

    def kept(part: int, index: int) -> Example:
        seed = 2 * options.seed + part
        if not (path := store / f"{seed}-{index}.pt").exists():
            example = make(np.random.default_rng([seed, index]), load(tuple(folders[part])))
            with replacing(path) as file:
                torch.save(example, file)
        return torch.load(path, weights_only=True)

    return [[kept(part, index) for index in range(count)] for part, count in enumerate(counts)]
