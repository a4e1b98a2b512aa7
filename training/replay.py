"""Batches that cost more to simulate than to learn from, and so serve several times."""

from collections import deque
from collections.abc import Callable

import numpy as np


class Replay[Batch]:
    """One draw in `uses` makes a new batch. The others repeat one of the last `size`."""

    def __init__(
        self, make: Callable[[np.random.Generator], Batch], uses: int, size: int = 100
    ) -> None:
        self._make, self._uses, self._draws = make, uses, 0
        self._recent = deque[Batch](maxlen=size)

    def draw(self, rng: np.random.Generator) -> Batch:
        is_new, self._draws = self._draws % self._uses == 0, self._draws + 1
        if is_new:
            self._recent.append(self._make(rng))
        return self._recent[-1 if is_new else int(rng.integers(len(self._recent)))]
