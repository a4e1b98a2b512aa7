"""Work that is done one picture at a time, spread over processes."""

from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader


def mapped[Made](make: Callable[[int], Made], count: int, workers: int) -> list[Made]:
    """[make(0), make(1), ...]. Workers are forked, so they share the pictures, and use no GPU."""
    if not workers:
        return [make(index) for index in range(count)]
    options: dict[str, Any] = {"collate_fn": make, "multiprocessing_context": "fork"}
    options["dataset"] = range(count)
    return list(DataLoader(batch_size=None, num_workers=workers, prefetch_factor=32, **options))
