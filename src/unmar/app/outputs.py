"""Choosing where results go and putting them there, so that nothing of the user's is lost."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path

from unmar import atomic, files
from unmar.app import ledger
from unmar.app.products import Content, write_to
from unmar.errors import InputError


class Outputs:
    """The output paths of one command.

    `target` is what -o said: nothing, a folder, or a file if it has a suffix and is no folder.
    Each input keeps its place below its folder in `roots`, and `suffix` overrules the default one.
    An input is never replaced, nor is an output of the same command. Another file is replaced only
    if the ledger proves it an unedited result of the very same picture, or with `overwrite`.
    """

    def __init__(
        self,
        sources: Sequence[Path],
        target: str | None,
        label: str,
        overwrite: bool,
        also_read: Iterable[Path | None] = (),
        roots: Mapping[Path, Path] | None = None,
        suffix: str | None = None,
    ) -> None:
        self._target = Path(target) if target else None
        self._label, self._overwrite = label, overwrite
        self._roots = roots or {source: source.parent for source in sources}
        # A trailing slash leaves no suffix, so it names a folder.
        is_file = target and os.path.splitext(target)[1] and not os.path.isdir(target)
        self._file = self._target if is_file else None
        if self._file and len(sources) > 1:
            raise InputError(
                f"{len(sources)} inputs need a folder for output, not the file {target}"
            )
        if (
            self._file
            and suffix
            and files.format_of(self._file) != files.format_of(Path(f"a{suffix}"))
        ):
            raise InputError(f"--format {suffix[1:]} contradicts the name {target}")
        # The suffix that was asked for, if any.
        self.ending = files.suffix_of(self._file) if self._file else suffix or ""
        self._inputs = {_identity(path) for path in (*sources, *also_read) if path} - {None}
        self._stems = self._distinct_stems(sources)
        self._taken: dict[str, Path | None] = {}
        self._pictures: dict[Path | None, str] = {None: label}

    def picture(self, source: Path | None) -> str:
        """What tells one input from all others: the digest of its content, whatever its name."""
        if source is not None and source not in self._pictures:
            files.check_regular(source)
            self._pictures[source] = ledger.digest(source)
        return self._pictures[source]

    def root(self, source: Path) -> Path:
        """The top of the tree of results that holds the one for `source`."""
        return self._file.parent if self._file else self._target or self._roots[source]

    def folder(self, source: Path) -> Path:
        if self._file:
            return self._file.parent
        return self.root(source) / source.parent.relative_to(self._roots[source])

    def note(self, source: Path) -> Path:
        """Where the ledger keeps its entry for the result of `source`."""
        return ledger.place(self.folder(source), self._stem(source))

    def image(self, source: Path, picture: files.Picture) -> Path:
        """Where the result for `source` goes, checked to be free and able to hold the picture."""
        suffix = self.ending or files.lossless_suffix(source, picture)
        path = self.folder(source) / f"{self._stem(source)}{suffix}"
        files.check_writable(path, picture)
        return self.claim(path, source)

    def claim(self, path: Path, source: Path | None = None) -> Path:
        """The path, if this command may write there."""
        if self._taken.setdefault(os.path.realpath(path), source) != source:
            raise InputError(f"{path} is already the output of another input")
        if _identity(path) in self._inputs:
            raise InputError(f"{path} is an input, and inputs are never overwritten")
        if os.path.lexists(path) and not self._overwrite and (why := self._why_kept(path, source)):
            raise InputError(f"{path} {why}, so it is kept; pass --overwrite to replace it")
        return path

    def write(
        self, contents: Mapping[Path, Content], source: Path | None = None
    ) -> tuple[list[Path], list[Path]]:
        """Write a result, which comes first, and the files beside it, and note them in the ledger.

        What described the result that this replaces is removed, unless it was edited. Returns the
        files that were removed, and those that were kept.
        """
        result, *_ = [self.claim(path, source) for path in contents]
        note, earlier = self._note_for(result, source), self._entry(result, source)
        origin = self.picture(source), source.name if source else "", result.name
        with atomic.restricted(atomic.Access.of(source) if source else None):
            with ExitStack() as stack:
                made = []
                for path, content in contents.items():
                    partial = stack.enter_context(atomic.staged(path))
                    with partial.open("w+b") as file:
                        write_to(file, path, content)
                    made.append(ledger.Made(path.name, ledger.digest(partial), *origin))
                # Whenever this is interrupted, each file is one that the ledger has the digest of.
                ledger.write(note, ledger.Entry((*earlier.made, *made)))
            others = [old for old in earlier.made if result.with_name(old.name) not in contents]
            stale = {result.with_name(old.name) for old in others if old.result == result.name}
            stale = {path for path in stale if _identity(path) not in {None, *self._inputs}}
            removed = sorted(path for path in stale if earlier.matches(path))
            for path in removed:
                path.unlink()
            others = [old for old in others if os.path.lexists(result.with_name(old.name))]
            ledger.write(note, ledger.Entry((*others, *made)))
        return removed, sorted(stale.difference(removed))

    def is_unedited(self, path: Path) -> bool:
        """Whether a file is just as `write` made it, for no one input."""
        return bool(self._entry(path, None).matches(path))

    def _note_for(self, path: Path, source: Path | None) -> Path:
        return self.note(source) if source else ledger.place(path.parent, files.stem_of(path))

    def _entry(self, path: Path, source: Path | None) -> ledger.Entry:
        note = self._note_for(path, source)
        entry = ledger.read(note)
        if self._file:  # Version 1 named the note of a file that -o gave after its whole name.
            older = ledger.read(ledger.place(self._file.parent, self._file.name)).made
            names = {made.name for made in entry.made}
            entry = replace(entry, made=(*entry.made, *(x for x in older if x.name not in names)))
        return entry

    def _why_kept(self, path: Path, source: Path | None) -> str | None:
        entry = self._entry(path, source)
        matches = [made for made in entry.matches(path) if made.picture]
        if any(made.picture == self.picture(source) for made in matches):
            return None
        if matches:
            return f"is the result of another picture, which was named {matches[-1].source}"
        if any(made.name == path.name and made.picture for made in entry.made):
            return "was changed after unmar wrote it"
        return "exists and is not known to be this picture's result"

    def _stem(self, source: Path) -> str:
        if self._file:
            return files.stem_of(self._file)
        return self._stems[source] if self._target else f"{self._stems[source]}.{self._label}"

    def _distinct_stems(self, sources: Sequence[Path]) -> dict[Path, str]:
        """a.jpg and a.png keep their suffixes, and one name in two folders gets a number."""

        def key(source: Path, name: str) -> tuple[Path, str]:
            return self.folder(source), name.casefold()

        shared = Counter(key(source, files.stem_of(source)) for source in sources)
        used, stems = set[tuple[Path, str]](), {}
        for source in sources:
            stem = files.stem_of(source)
            base = source.name if shared[key(source, stem)] > 1 else stem
            names = (base if number == 1 else f"{base}-{number}" for number in count(1))
            stems[source] = next(name for name in names if key(source, name) not in used)
            used.add(key(source, stems[source]))
        return stems


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name, link and spelling of one file, and None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
