"""The directories of tags that TIFF and EXIF share, as stored: no value is decoded or moved.

Pillow and tifffile rewrite text and offsets as they read, and give up at an irregular tag.
"""

import struct
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

ASCII, SHORT, LONG, RATIONAL, SIGNED_RATIONAL, DOUBLE = 2, 3, 4, 5, 10, 12
# The NumPy type of each TIFF type. A rational is two numbers.
_TYPES = {
    **dict.fromkeys([1, ASCII, 7], "u1"),
    **dict.fromkeys([LONG, RATIONAL, 13], "u4"),
    **dict.fromkeys([9, SIGNED_RATIONAL], "i4"),
    **dict.fromkeys([16, 18], "u8"),
    **{SHORT: "u2", 6: "i1", 8: "i2", 11: "f4", DOUBLE: "f8"},
}


@dataclass(frozen=True)
class Tag:
    """`at` is where the values already lie in the file, and `entry` where the tag itself does."""

    kind: int
    values: np.ndarray
    at: int | None = None
    entry: int = 0

    @classmethod
    def of(cls, kind: int, values: Any) -> Tag:
        return cls(kind, np.array(values, _TYPES[kind]).ravel())

    @property
    def number(self) -> int | None:
        """The first value, if it is a whole number."""
        is_whole = self.kind not in (ASCII, RATIONAL, SIGNED_RATIONAL, 11, DOUBLE)
        return int(self.values[0]) if is_whole and self.values.size else None

    def detached(self) -> Tag:
        """A copy for another file."""
        return replace(self, values=np.array(self.values), at=None)

    def content(self, order: str) -> bytes:
        return self.values.astype(order + _TYPES[self.kind]).tobytes()

    def packed(self, code: int, order: str, at: int = 0) -> bytes:
        """The 12 bytes of the entry. Values that do not fit in it are said to lie at `at`."""
        count = self.values.size // _numbers(self.kind)
        field = self.content(order) if self.values.nbytes <= 4 else struct.pack(order + "I", at)
        return struct.pack(order + "HHI4s", code, self.kind, count, field)


# A directory, in which a link to another is replaced by that one.
Tree = dict[int, "Tag | Tree"]


class Directories:
    """The directories in a buffer that starts with a TIFF header."""

    def __init__(self, data: Any) -> None:
        self._data = np.frombuffer(data, np.uint8)
        self.order = ">" if bytes(data[:2]) == b"MM" else "<"
        is_big = self._unsigned(2, 2) == 43
        self._count_size, self._word = (8, 8) if is_big else (2, 4)
        self.first = self._unsigned(self._word, self._word)

    def tags(self, offset: int | None) -> dict[int, Tag]:
        """The tags of a directory, less any that cannot be read."""
        found: dict[int, Tag] = {}
        room, word = len(self._data), self._word
        for entry in self._entries(offset or room):
            code, kind = self._unsigned(entry, 2), self._unsigned(entry + 2, 2)
            if kind not in _TYPES:
                continue
            dtype, at = np.dtype(self.order + _TYPES[kind]), entry + 4 + word
            size = self._unsigned(entry + 4, word) * _numbers(kind) * dtype.itemsize
            at = at if size <= word else self._unsigned(at, word)
            # Tags that claim more than the whole file between them would multiply it when copied.
            if at >= 8 and size <= min(room, len(self._data) - at):
                found[code] = Tag(kind, self._data[at : at + size].view(dtype), at, entry)
                room -= size
        return found

    def entry(self, offset: int, code: int) -> int | None:
        """Where a tag lies, even if it cannot be read."""
        return next((at for at in self._entries(offset) if self._unsigned(at, 2) == code), None)

    def link(self, offset: int) -> int:
        """Where the directory keeps the offset of the next."""
        return self._entries(offset).stop

    def following(self, offset: int) -> int | None:
        """The offset of the next directory: 0 after the last, and None if this is cut short."""
        link, count = self.link(offset), self._unsigned(offset, self._count_size)
        is_whole = len(self._entries(offset)) == count and link + self._word <= len(self._data)
        return self._unsigned(link, self._word) if is_whole else None

    def _entries(self, offset: int) -> range:
        start, size = offset + self._count_size, 4 + 2 * self._word
        room = max(len(self._data) - start, 0) // size
        count = min(self._unsigned(offset, self._count_size), room, 2**16)
        return range(start, start + count * size, size)

    def _unsigned(self, at: int, size: int) -> int:
        content = self._data[min(at, len(self._data)) :][:size].tobytes()
        return int.from_bytes(content, "big" if self.order == ">" else "little")


def append(file: BinaryIO, order: str, tree: Tree) -> int:
    """Write a directory at the end of a TIFF, and return its offset. The file ends at its link."""
    entries = []
    for code, item in sorted(tree.items()):
        tag = item if isinstance(item, Tag) else Tag.of(LONG, append(file, order, item))
        is_placed = tag.at is not None or tag.values.nbytes <= 4
        at = (tag.at or 0) if is_placed else _add(file, tag.content(order))
        entries.append(tag.packed(code, order, at))
    return _add(file, struct.pack(order + "H", len(entries)) + b"".join(entries) + bytes(4))


def point(file: BinaryIO, order: str, link: int, offset: int) -> None:
    file.seek(link)
    file.write(struct.pack(order + "I", offset))


def _add(file: BinaryIO, content: bytes) -> int:
    end = file.seek(0, 2)
    file.write(bytes(end % 2) + content)
    return end + end % 2


def _numbers(kind: int) -> int:
    return 2 if kind in (RATIONAL, SIGNED_RATIONAL) else 1
