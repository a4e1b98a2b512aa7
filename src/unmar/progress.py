"""The one way in which long jobs say how far they are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Listener = Callable[[str, float], None]

_listener: ContextVar[Listener] = ContextVar("listener", default=lambda task, share: None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Within the block, call listener(task, share done) as work goes on."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def track(items: Sequence[Item], task: str) -> Iterator[Item]:
    listener = _listener.get()
    for index, item in enumerate(items):
        listener(task, index / len(items))
        yield item
    listener(task, 1.0)
