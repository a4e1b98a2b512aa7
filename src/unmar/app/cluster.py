"""Restoring on Dask workers. They get pixels and return pixels, so they need no shared disk."""

import logging
import signal
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from unmar import files
from unmar.app.restoring import Submit, compute
from unmar.errors import InputError
from unmar.extras import require
from unmar.result import Result

_LOOPBACK = "127.0.0.1"
# Dask would have glibc hand back all freed memory, and faulting it in again doubles the time.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


@contextmanager
def connected(
    workers: int | None, scheduler: str | None
) -> Iterator[tuple[Submit, Callable[[], int]]]:
    """A way to submit work, and one to ask how many images should be under way at once."""
    distributed = require("distributed", "cluster")
    if workers is not None and (scheduler or workers < 1):
        raise InputError("give --workers with a number of at least 1, or --scheduler, not both")
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")
        address = stack.enter_context(_local(workers)) if workers else scheduler
        try:
            client = stack.enter_context(distributed.Client(address, timeout=15))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach the scheduler {scheduler}: {error}") from None

        def submit(picture: files.Picture, options: dict[str, Any]) -> Callable[[], Result]:
            task = partial(compute, picture, options)
            return partial(_awaited, client.submit(task, pure=False))

        yield submit, lambda: 2 * sum(client.nthreads().values()) + 1


@contextmanager
def _local(workers: int) -> Iterator[Any]:
    """On loopback and behind one-off TLS keys, since whoever can reach a worker can run code."""
    require("cryptography", "cluster")
    dask, distributed = require("dask", "cluster"), require("distributed", "cluster")
    import torch

    threads = str(max(torch.get_num_threads() // workers, 1))
    variables = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, **_ALLOCATOR}
    dask.config.set({"distributed.nanny.pre-spawn-environ": variables})
    start = partial(
        distributed.LocalCluster,
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=0,
        host=_LOOPBACK,
        security=True,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )
    with _ignoring_ctrl_c():
        cluster = start()
    try:
        yield cluster
    finally:
        with _ignoring_ctrl_c():
            cluster.__exit__(None, None, None)


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """A terminal sends it to the workers too. They inherit this, and are stopped by the command."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _awaited(future: Any) -> Result:
    distributed = require("distributed", "cluster")
    try:
        return future.result()
    except distributed.KilledWorker:
        raise InputError("every worker that tried it died, perhaps for lack of memory") from None
    except CancelledError:
        raise ConnectionError("the scheduler was lost; run the command again to finish") from None
