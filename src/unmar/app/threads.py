"""Restoring a batch in this process, while its main thread reads and writes the files.

One small image cannot keep several cores busy, so those are restored side by side.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, copy_context
from functools import partial
from math import prod
from threading import Event
from typing import Any

import torch

from unmar import files, inputs, progress
from unmar.app.restoring import Submit, compute
from unmar.result import Result

# A result with no more values than this is small. Python's lock would hold up any more lanes.
_SMALL, _MOST_LANES = 3 * 1_200_000, 4


@contextmanager
def started(count: int, device: str) -> Iterator[tuple[Submit, Callable[[], int]]]:
    """For so many inputs: a way to submit work, and to ask how many should be under way."""
    if count == 1:
        yield (lambda picture, options: partial(compute, picture, options)), lambda: 1
        return
    cores, stop = torch.get_num_threads(), Event()
    lanes = min(cores, count, _MOST_LANES) if inputs.device(device).type == "cpu" else 1
    shared, whole = _pool(lanes, cores // lanes), _pool(1, cores)
    is_small = False

    def work(picture: files.Picture, options: dict[str, Any]) -> Result:
        with progress.stoppable(stop):
            return compute(picture, options)

    def submit(picture: files.Picture, options: dict[str, Any]) -> Callable[[], Result]:
        nonlocal is_small
        values = sum(prod(page.pixels.shape) for page in picture.pages) * options["scale"] ** 2
        is_small = lanes > 1 and values <= _SMALL
        # The bar for the current stage can follow only one image.
        pool, context = (shared, Context()) if is_small else (whole, copy_context())
        return pool.submit(context.run, work, picture, options).result

    try:
        yield submit, lambda: 2 * lanes if is_small else 2
    finally:
        stop.set()
        for pool in shared, whole:
            pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _pool(lanes: int, cores_each: int) -> ThreadPoolExecutor:
    def claim_cores() -> None:
        # A thread's first call takes the number that any thread last set, so it must come first.
        torch.get_num_threads()
        torch.set_num_threads(cores_each)

    return ThreadPoolExecutor(lanes, initializer=claim_cores)
