"""Choosing where results go, so that nothing of the user's is lost."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from unmar import files
from unmar.errors import InputError
from unmar.files.writing import written_by_unmar


class Outputs:
    """The output paths of one command.

    `target` is what -o said: nothing, a folder, or a file if it has a suffix and is no folder.
    An input is never replaced, nor is an output of the same command. Other files are replaced
    only if unmar wrote them, or with `overwrite`.
    """

    def __init__(
        self,
        sources: Sequence[Path],
        target: str | None,
        label: str,
        overwrite: bool,
        also_read: Iterable[Path | None] = (),
    ) -> None:
        self._target, self._label, self._overwrite = (
            Path(target) if target else None,
            label,
            overwrite,
        )
        # A trailing slash leaves no suffix, so it names a folder.
        self._is_file = bool(target and os.path.splitext(target)[1] and not os.path.isdir(target))
        if self._is_file and len(sources) > 1:
            raise InputError(
                f"{len(sources)} inputs need a folder for output, not the file {target}"
            )
        self._inputs = {
            _identity(path) for path in (*sources, *also_read) if path and path.exists()
        }
        self._stems = self._distinct_stems(sources)
        self._taken: set[Path] = set()

    def image(self, source: Path, pixels: np.ndarray) -> Path:
        """Where the result for `source` goes, checked to be free and able to hold the pixels."""
        name, suffix = self._stems[source], files.lossless_suffix(source, pixels)
        if self._target is None:
            path = source.with_name(f"{name}.{self._label}{suffix}")
        else:
            path = self._target if self._is_file else self._target / f"{name}{suffix}"
        files.check_writable(path, pixels)
        return self.claim(path)

    def write(
        self, path: Path, picture: files.Picture, **companions: np.ndarray | None
    ) -> dict[str, str]:
        """Write a result, and beside it NAME.psf.tif and the like. Returns the paths by name."""
        planned = {"output": (path, picture)}
        for name, values in companions.items():
            if values is not None:
                is_mask = values.dtype == bool
                pixels = 255 * values.astype(np.uint8) if is_mask else values.astype(np.float32)
                where = path.with_suffix(f".{name}.{'png' if is_mask else 'tif'}")
                planned[name] = self.claim(where), files.Picture(pixels)
        for where, content in planned.values():
            files.write(where, content)
        return {name: str(where) for name, (where, _) in planned.items()}

    def claim(self, path: Path) -> Path:
        """The path, if this command may write there."""
        if path.resolve() in self._taken:
            raise InputError(f"{path} is already the output of another input")
        if path.exists():
            if _identity(path) in self._inputs:
                raise InputError(f"{path} is an input, and inputs are never overwritten")
            if not (self._overwrite or written_by_unmar(path)):
                raise InputError(f"{path} exists; pass --overwrite to replace it")
        self._taken.add(path.resolve())
        return path

    def _distinct_stems(self, sources: Sequence[Path]) -> dict[Path, str]:
        """a.jpg and a.png keep their suffixes, and one name in two folders gets a number."""

        def key(source: Path, name: str) -> tuple[Path, str]:
            return self._target or source.parent, name.casefold()

        shared = Counter(key(source, source.stem) for source in sources)
        seen: Counter[tuple[Path, str]] = Counter()
        stems = {}
        for source in sources:
            name = source.name if shared[key(source, source.stem)] > 1 else source.stem
            seen[key(source, name)] += 1
            count = seen[key(source, name)]
            stems[source] = name if count == 1 else f"{name}-{count}"
        return stems


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name, link and spelling of one file."""
    status = path.stat()
    return status.st_dev, status.st_ino
