"""Batches that cost more to simulate than to learn from, and so serve several times."""

import time
from collections import deque
from collections.abc import Callable

import numpy as np

# A GPU's batches are large, so it keeps fewer. Simulating gets at most this share of its time.
_GPU_SIZE, _GPU_SHARE = 40, 0.5


class Replay[Batch]:
    """One draw in `uses` makes a new batch. The others repeat one of the last `size`."""

    def __init__(
        self, make: Callable[[np.random.Generator], Batch], device: str, uses: int, size: int = 100
    ) -> None:
        self._make, self._uses, self._draws = make, uses, 0
        self._is_timed, self._due = device != "cpu", 0.0
        self._recent = deque[Batch](maxlen=_GPU_SIZE if self._is_timed else size)

    def draw(self, rng: np.random.Generator) -> Batch:
        began = time.perf_counter()
        # Until there are enough to choose from, a few batches would be learned by heart.
        is_due = began >= self._due or len(self._recent) < _GPU_SIZE
        is_new, self._draws = self._draws % self._uses == 0 and is_due, self._draws + 1
        if is_new:
            self._recent.append(self._make(rng))
            self._due = began + self._is_timed * (time.perf_counter() - began) / _GPU_SHARE
        return self._recent[-1 if is_new else int(rng.integers(len(self._recent)))]
