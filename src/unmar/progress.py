"""The one way in which long jobs say how far they are, and can be stopped."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

Listener = Callable[[str, float], None]

_listener: ContextVar[Listener] = ContextVar("listener", default=lambda task, share: None)
_stop: ContextVar[Event | None] = ContextVar("stop", default=None)


class Stopped(BaseException):
    """The work was asked to stop. Like KeyboardInterrupt, it passes `except Exception`."""


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Within the block, call listener(task, share done) as work goes on."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def stoppable(stop: Event) -> Iterator[None]:
    """Within the block, the next step of work raises `Stopped` once any thread has set `stop`."""
    token = _stop.set(stop)
    try:
        yield
    finally:
        _stop.reset(token)


def checkpoint() -> None:
    """A place where work may be stopped. Every step of `track` is one."""
    if (stop := _stop.get()) and stop.is_set():
        raise Stopped


def track[Item](items: Sequence[Item], task: str) -> Iterator[Item]:
    listener = _listener.get()
    for index, item in enumerate(items):
        checkpoint()
        listener(task, index / len(items))
        yield item
    listener(task, 1.0)
