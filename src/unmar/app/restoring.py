"""`unmar restore`: reading each input, having it restored, and writing all that comes of it."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from unmar import atomic, files, pipeline
from unmar.app import batch, ledger
from unmar.app.batch import Outcome
from unmar.app.outputs import Outputs
from unmar.app.products import Products
from unmar.app.request import Request, discreet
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
        self._options = request.options
        # Why each input that was tried failed, or None.
        self._fates: dict[Path, str | None] = {}
        if self.operator_file:
            if len(self.sources) > 1:
                raise InputError("an operator is saved from one input, not several")
            self._outputs.claim(self.operator_file)

    def start(self, source: Path, submit: Submit) -> Callable[[], Outcome]:
        """Check, read and submit one input. The function returned awaits and writes it."""
        with self._noting_failure(source):
            finish = self._start(source, submit)
        return self._noting_failure(source)(finish)

    def close(self) -> list[Path]:
        """Tidy up after any earlier, killed run. Returns the indexes of a batch's reports."""
        for notes in {self._outputs.note(source).parent for source in self.sources}:
            for folder in notes, notes.parent:
                atomic.sweep(folder, self._began)
        trees = defaultdict[Path, list[Path]](list)
        for source in self._fates:
            trees[self._outputs.root(source)].append(source)
        for root, sources in trees.items():
            if self._wants_index(root) or self._outputs.is_unedited(root / _INDEX):
                self._update_index(root, sources)
        return [root / _INDEX for root in trees if self._wants_index(root)]

    def _wants_index(self, root: Path) -> bool:
        return self.request.report and (len(self.sources) > 1 or (root / _INDEX).exists())

    def _update_index(self, root: Path, sources: list[Path]) -> None:
        from unmar.app.index import Index

        index = Index.read(root)
        for source in sources:
            index.note(self._outputs.note(source), discreet(source), self._fates[source])
        reports = index.reports()
        listed = [path for path in (*sources, *reports) if os.path.exists(path)]
        with atomic.restricted(*set(map(atomic.Access.of, listed))):
            if reports or self.request.report:
                self._outputs.write({root / _INDEX: index.page(reports)})
            else:
                (root / _INDEX).unlink()
            index.save()

    @contextmanager
    def _noting_failure(self, source: Path) -> Iterator[None]:
        """An index may be shared, so the reason loses any folders that could name their owner."""
        try:
            yield
        except batch.FAULTS as error:
            reason = batch.reason(error)
            paths = self._outputs.folder(source) / source.name, source, *self.request.files
            folders = {str(path.parent / "_")[:-1] for path in paths if discreet(path) != str(path)}
            for folder in sorted(folders, key=len, reverse=True):
                reason = reason.replace(folder, "")
            self._fates[source] = reason
            raise

    def _start(self, source: Path, submit: Submit) -> Callable[[], Outcome]:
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
        wait = submit(picture, self._options)
        return lambda: self._finish(source, wait(), fingerprint)

    def _finish(self, source: Path, result: Result, fingerprint: str) -> Outcome:
        path = self._outputs.image(source, result.picture)  # Counts may have become floats.
        operator = self.operator_file and result.operator
        root = self._outputs.root(source)
        way_back = Path(*[".."] * len(path.parent.relative_to(root).parts), _INDEX)
        index = way_back if self._wants_index(root) else None
        products = Products.of(result, self.request, source, path, index)
        note, verb = self._outputs.note(source), "Replaced" if path.exists() else "Wrote"
        removed, kept = self._outputs.write(products.contents, source)
        entry = replace(
            ledger.read(note),
            fingerprint=fingerprint,
            written=products.names,
            record=result.record(),
            words=f"{result} Took {result.seconds:.1f} s.",
        )
        if self.request.report:
            from unmar.app.index import summary

            entry = replace(entry, summary=summary(result))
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
        self._fates[source] = None
        return Outcome(paths | entry.record, f"{entry.words} {verb} {paths['output']}{more}")
