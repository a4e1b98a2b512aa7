"""Finding the images in the files and folders that a command names."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unmar import files
from unmar.app import ledger
from unmar.app.batch import printable
from unmar.errors import InputError

# The default names of results and of what goes beside them, which need no ledger to be known.
_BESIDE = r"\.(page\d+\.)?(psf|mask|strokes|lower|upper|std|history|draw\d+)"
_OWN_NAME = re.compile(rf".*\.(restored({_BESIDE})?|degraded{_BESIDE})", re.DOTALL)
_MOST_NAMED = 10


def find(
    inputs: Sequence[Path],
    recursive: bool = False,
    target: str | None = None,
    also_read: Iterable[Path] = (),
) -> dict[Path, Path]:
    """Each image, with the folder that was named for it or else its own. Says what is left out.

    `target` is where results go, and `also_read` are files such as a mask, which are not restored.
    """
    search = _Search(recursive, _real(Path(target)) if target else None, set(map(_real, also_read)))
    found: dict[Path, Path] = {}
    try:
        for path in inputs:
            is_folder = os.path.isdir(path)
            if not (images := search.within(path) if is_folder else [path]):
                raise InputError(f"{path} holds no images")
            for image in images:
                found.setdefault(image, path if is_folder else path.parent)
    finally:
        for reason, paths in search.left_out.items():
            if names := [str(path) for path in paths if path not in found]:
                more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
                line = f"unmar: left out {', '.join(names[:_MOST_NAMED])}{more}: {reason}"
                print(printable(line), file=sys.stderr)
    return found


@dataclass
class _Search:
    recursive: bool
    target: Path | None
    also_read: set[Path]
    left_out: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))

    def within(self, root: Path) -> list[Path]:
        images, folders = list[Path](), [root]
        is_in_place = _real(root) == self.target
        while folders:
            folder = folders.pop()
            try:
                entries, made = sorted(folder.iterdir()), ledger.products(folder)
            except OSError as error:
                if folder == root:
                    raise
                self.left_out[str(error.strerror)].append(folder)
                continue
            for path in (entry for entry in entries if entry.name != ledger.FOLDER):
                if reason := self._why_not(path, made.get(path.name), is_in_place):
                    self.left_out[reason].append(path)
                else:
                    (folders if os.path.isdir(path) else images).append(path)
        return sorted(images)

    def _why_not(self, path: Path, made: ledger.Made | None, is_in_place: bool) -> str | None:
        if path.name.startswith("."):
            return "hidden"
        if os.path.isdir(path):
            if _real(path) == self.target:
                return "the folder for results"
            if not self.recursive:
                return "subfolders are read only with --recursive"
            return "links to folders are not followed" if path.is_symlink() else None
        is_noted = made and (is_in_place or made.result != made.name)
        if is_noted or _OWN_NAME.fullmatch(files.stem_of(path)):
            return "made by unmar"
        if files.suffix_of(path).lower() not in files.SUFFIXES:
            return "not named like an image"
        return "given as an option" if _real(path) in self.also_read else None


def _real(path: Path) -> Path:
    """`Path.resolve` raises at a loop of links."""
    return Path(os.path.realpath(path))
