"""`unmar restore`: reading each input, having it restored, and writing all that comes of it."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from unmar import atomic, files, pipeline
from unmar.app import ledger
from unmar.app.batch import Outcome
from unmar.app.outputs import Outputs
from unmar.app.products import Products, write
from unmar.app.request import Request
from unmar.errors import InputError
from unmar.priors import load_prior
from unmar.result import Result

# Starts a restoration, and returns the function that waits for it.
Submit = Callable[[files.Picture, dict[str, Any]], Callable[[], Result]]

prior_named = cache(load_prior)


def compute(picture: files.Picture, options: dict[str, Any]) -> Result:
    """The part that may run on another machine. Each process loads a prior once."""
    options = options | {"prior": prior_named(options["prior"])}
    return pipeline.restore(picture, **options)


@dataclass
class Restorer:
    sources: Sequence[Path]
    target: str | None
    request: Request
    overwrite: bool
    operator_file: Path | None = None

    def __post_init__(self) -> None:
        self._began = time.time()
        self._outputs = Outputs(
            self.sources, self.target, "restored", self.overwrite, self.request.files
        )
        self._options, self._finished = self.request.options, list[tuple[Path, Outcome]]()
        if self.operator_file:
            if len(self.sources) > 1:
                raise InputError("an operator is saved from one input, not several")
            self._outputs.claim(self.operator_file)

    def start(self, source: Path, submit: Submit | None = None) -> Callable[[], Outcome]:
        """Check and read one input. The function returned does or awaits the rest."""
        if not source.exists():
            raise InputError("no such file")
        fingerprint = ledger.digest(source) + self.request.fingerprint
        note = self._outputs.note(source)
        entry, folder = ledger.read(note), note.parent.parent
        if (
            entry.fingerprint == fingerprint
            and not (self.overwrite or self.operator_file)
            and all(entry.owns(folder / name) for name in _names(entry.written))
        ):
            return partial(self._outcome, source, entry, "Already done:")
        picture = files.read(source)
        path = self._outputs.image(source, picture)
        wait = (
            submit(picture, self._options) if submit else partial(compute, picture, self._options)
        )
        return lambda: self._finish(source, path, wait(), fingerprint)

    def close(self) -> Path | None:
        """Tidy up after any earlier, killed run. Returns the index of a batch's reports."""
        for notes in {self._outputs.note(source).parent for source in self.sources}:
            for folder in notes, notes.parent:
                atomic.sweep(folder, self._began)
        if not self.request.report or len(self._finished) < 2:
            return None
        from unmar.app import report

        folder = Path(self._finished[0][1].record["output"]).parent
        index = self._outputs.claim(folder / "unmar-index.html")
        write(index, report.index(self._finished, folder))
        return index

    def _finish(self, source: Path, path: Path, result: Result, fingerprint: str) -> Outcome:
        products = Products.of(result, self.request, source, path)
        for where in products.contents:
            self._outputs.claim(where, source)
        note, verb = self._outputs.note(source), "Replaced" if path.exists() else "Wrote"
        origin = os.path.relpath(source.resolve(), path.parent.resolve())
        pending = ledger.read(note).files | {where.name: None for where in products.contents}
        ledger.write(note, entry := ledger.Entry(origin, files=pending))
        products.write()
        if self.operator_file:
            result.save_operator(self.operator_file)
        entry = replace(
            entry,
            fingerprint=fingerprint,
            files=pending | {where.name: ledger.digest(where) for where in products.contents},
            written=products.names,
            record=result.record(),
            words=f"{result} Took {result.seconds:.1f} s.",
        )
        ledger.write(note, entry)
        return self._outcome(source, entry, verb)

    def _outcome(self, source: Path, entry: ledger.Entry, verb: str) -> Outcome:
        folder = self._outputs.note(source).parent.parent
        paths = {
            role: [str(folder / n) for n in name] if isinstance(name, list) else str(folder / name)
            for role, name in entry.written.items()
        }
        more = f" and {paths['report']}" if "report" in paths else ""
        outcome = Outcome(paths | entry.record, f"{entry.words} {verb} {paths['output']}{more}")
        self._finished.append((source, outcome))
        return outcome


def _names(written: dict[str, Any]) -> list[str]:
    return [n for name in written.values() for n in (name if isinstance(name, list) else [name])]
