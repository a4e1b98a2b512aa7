"""Choosing where results go, so that nothing of the user's is lost."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from unmar import files
from unmar.app import ledger
from unmar.errors import InputError
from unmar.files.writing import written_by_unmar


class Outputs:
    """The output paths of one command.

    `target` is what -o said: nothing, a folder, or a file if it has a suffix and is no folder.
    An input is never replaced, nor is an output of the same command. Other files are replaced
    only if they are unmar's own and unchanged, or with `overwrite`.
    """

    def __init__(
        self,
        sources: Sequence[Path],
        target: str | None,
        label: str,
        overwrite: bool,
        also_read: Iterable[Path | None] = (),
    ) -> None:
        self._target = Path(target) if target else None
        self._label, self._overwrite = label, overwrite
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
        self._taken: dict[Path, Path | None] = {}

    def note(self, source: Path) -> Path:
        """Where the ledger keeps its entry for the result of `source`."""
        path = self._path(source, "")
        return path.parent / ledger.FOLDER / f"{path.name}.json"

    def image(self, source: Path, picture: files.Picture) -> Path:
        """Where the result for `source` goes, checked to be free and able to hold the picture."""
        path = self._path(source, files.lossless_suffix(source, picture))
        files.check_writable(path, picture)
        return self.claim(path, source)

    def claim(self, path: Path, source: Path | None = None) -> Path:
        """The path, if this command may write there."""
        if self._taken.setdefault(path.resolve(), source) != source:
            raise InputError(f"{path} is already the output of another input")
        if path.exists() and _identity(path) in self._inputs:
            raise InputError(f"{path} is an input, and inputs are never overwritten")
        if path.exists() and not self._overwrite and (reason := self._why_kept(path, source)):
            raise InputError(f"{path} {reason}; pass --overwrite to replace it")
        return path

    def _why_kept(self, path: Path, source: Path | None) -> str | None:
        entry = ledger.read(self.note(source)) if source else ledger.Entry()
        if source is None or path.name not in entry.files:
            return None if written_by_unmar(path) else "exists"
        if not entry.owns(path):
            return "was changed after unmar wrote it"
        earlier = path.parent / entry.source
        if not self._is_file and earlier.exists() and not earlier.samefile(source):
            return f"is the result of {earlier.resolve()}"
        return None

    def _path(self, source: Path, suffix: str) -> Path:
        name = self._stems[source]
        if self._target is None:
            return source.with_name(f"{name}.{self._label}{suffix}")
        return self._target if self._is_file else self._target / f"{name}{suffix}"

    def _distinct_stems(self, sources: Sequence[Path]) -> dict[Path, str]:
        """a.jpg and a.png keep their suffixes, and one name in two folders gets a number."""

        def key(source: Path, name: str) -> tuple[Path, str]:
            return self._target or source.parent, name.casefold()

        shared = Counter(key(source, source.stem) for source in sources)
        used, stems = set[tuple[Path, str]](), {}
        for source in sources:
            base = source.name if shared[key(source, source.stem)] > 1 else source.stem
            names = (base if number == 1 else f"{base}-{number}" for number in count(1))
            stems[source] = next(name for name in names if key(source, name) not in used)
            used.add(key(source, stems[source]))
        return stems


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name, link and spelling of one file."""
    status = path.stat()
    return status.st_dev, status.st_ino
