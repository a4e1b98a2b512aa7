"""`unmar restore`: reading each input, having it restored, and writing all that comes of it."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from unmar import atomic, files, pipeline
from unmar.app import ledger
from unmar.app.batch import Outcome
from unmar.app.outputs import Outputs
from unmar.app.products import Products
from unmar.app.request import Request
from unmar.errors import InputError
from unmar.files.operator import save_operator
from unmar.priors import load_prior
from unmar.result import Result

# Starts a restoration, and returns the function that waits for it.
Submit = Callable[[files.Picture, dict[str, Any]], Callable[[], Result]]

_INDEX = "unmar-index.html"

prior_named = cache(load_prior)


def compute(picture: files.Picture, options: dict[str, Any]) -> Result:
    """The part that may run on another machine. Each process loads a prior once."""
    options = options | {"prior": prior_named(options["prior"])}
    return pipeline.restore(picture, **options)


@dataclass
class Restorer:
    """`sources` has each input, with the folder whose tree its result mirrors."""

    sources: Mapping[Path, Path]
    target: str | None
    request: Request
    overwrite: bool
    operator_file: Path | None = None

    def __post_init__(self) -> None:
        self._began, request = time.time(), self.request
        self._outputs = Outputs(
            list(self.sources),
            self.target,
            "restored",
            self.overwrite,
            request.files,
            self.sources,
            request.suffix,
        )
        self._options, self._finished = request.options, list[tuple[Path, Outcome]]()
        if self.operator_file:
            if len(self.sources) > 1:
                raise InputError("an operator is saved from one input, not several")
            self._outputs.claim(self.operator_file)

    def start(self, source: Path, submit: Submit | None = None) -> Callable[[], Outcome]:
        """Check and read one input. The function returned does or awaits the rest."""
        fingerprint = (
            self._outputs.picture(source) + self.request.fingerprint + self._outputs.ending
        )
        entry, folder = ledger.read(self._outputs.note(source)), self._outputs.folder(source)
        if (
            entry.fingerprint == fingerprint
            and not (self.overwrite or self.operator_file)
            and all(entry.matches(folder / name) for name in entry.names)
        ):
            return partial(self._outcome, source, entry, "Already done:")
        picture = files.read(source)
        picture = picture.stripped() if self.request.strip_metadata else picture
        self._outputs.image(source, picture)  # Refuses a place that is taken before any work.
        wait = (
            submit(picture, self._options) if submit else partial(compute, picture, self._options)
        )
        return lambda: self._finish(source, wait(), fingerprint)

    def close(self) -> list[Path]:
        """Tidy up after any earlier, killed run. Returns the indexes of a batch's reports."""
        for notes in {self._outputs.note(source).parent for source in self.sources}:
            for folder in notes, notes.parent:
                atomic.sweep(folder, self._began)
        if not self.request.report or len(self._finished) < 2:
            return []
        from unmar.app import report

        trees = defaultdict[Path, list[tuple[Path, Outcome]]](list)
        for source, outcome in self._finished:
            trees[self._outputs.root(source)].append((source, outcome))
        for root, finished in trees.items():
            with atomic.restricted(*{atomic.Access.of(source) for source, _ in finished}):
                self._outputs.write({root / _INDEX: report.index(finished, root)})
        return [root / _INDEX for root in trees]

    def _finish(self, source: Path, result: Result, fingerprint: str) -> Outcome:
        path = self._outputs.image(source, result.picture)  # Counts may have become floats.
        operator = self.operator_file and result.operator
        products = Products.of(result, self.request, source, path)
        note, verb = self._outputs.note(source), "Replaced" if path.exists() else "Wrote"
        removed, kept = self._outputs.write(products.contents, source)
        if files.beside(path, ".html") in removed:
            self._outputs.discard(self._outputs.root(source) / _INDEX)
        entry = replace(
            ledger.read(note),
            fingerprint=fingerprint,
            written=products.names,
            record=result.record(),
            words=f"{result} Took {result.seconds:.1f} s.",
        )
        with atomic.restricted(atomic.Access.of(source)):
            if self.operator_file and operator:
                save_operator(self.operator_file, operator)
            ledger.write(note, entry)
        remarks = {
            "removed the earlier result's {}": [where.name for where in removed],
            "kept {}, which you edited and which describes the earlier result": [
                where.name for where in kept
            ],
            f"{files.format_of(path).name} has no place for the input's {{}}": files.left_out(
                path, result.picture
            ),
        }
        said = tuple(text.format(", ".join(names)) for text, names in remarks.items() if names)
        return replace(self._outcome(source, entry, verb), remarks=said)

    def _outcome(self, source: Path, entry: ledger.Entry, verb: str) -> Outcome:
        folder = self._outputs.folder(source)
        paths = {
            role: [str(folder / n) for n in name] if isinstance(name, list) else str(folder / name)
            for role, name in entry.written.items()
        }
        more = f" and {paths['report']}" if "report" in paths else ""
        outcome = Outcome(paths | entry.record, f"{entry.words} {verb} {paths['output']}{more}")
        self._finished.append((source, outcome))
        return outcome
