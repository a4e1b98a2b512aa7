"""Writing a file whole or not at all, and no more readable than what it was made from."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple


class Access(NamedTuple):
    """A file's permission bits, and the group that they speak of."""

    mode: int
    group: int

    @classmethod
    def of(cls, path: Path) -> Access:
        status = path.stat()
        return cls(status.st_mode, status.st_gid)

    def allows(self, group: int) -> int:
        """The most that a file of that group may permit. Its owner can always read and write."""
        common = self.mode & self.mode >> 3 & 0o6
        return 0o600 | (self.mode & 0o66 if group == self.group else common << 3 | common)


_limits: ContextVar[tuple[Access, ...]] = ContextVar("limits", default=())


@contextmanager
def restricted(*sources: Access | None) -> Iterator[None]:
    """Files written within the block are closed to whoever cannot read one of these."""
    token = _limits.set((*_limits.get(), *filter(None, sources)))
    try:
        yield
    finally:
        _limits.reset(token)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """An empty, hidden file that takes the place of `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        # Only a new file shows which group and umask apply. Nothing is written to this one.
        partial.touch()
        mode, group = Access.of(partial)
        partial.unlink()
        for limit in (*_limits.get(), *([Access.of(path)] if path.is_file() else [])):
            mode &= limit.allows(group)
        partial.touch(mode & 0o666, exist_ok=False)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and makes its folder, once the block succeeds."""
    with staged(path) as partial, partial.open("w+b") as file:
        yield file


def sweep(folder: Path, before: float) -> None:
    """Remove what `staged` left in a folder when its process was killed, before that time."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            if partial.stat().st_mtime < before:
                partial.unlink()
