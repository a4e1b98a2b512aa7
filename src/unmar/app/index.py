"""The index of a folder's reports, which lists the results and failures of every run."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unmar import atomic
from unmar.app import ledger, report
from unmar.app.batch import printable
from unmar.app.viewing import frames, templates, wording
from unmar.app.viewing.gallery import Gallery
from unmar.result import Result

FORMAT_VERSION = 1


def summary(result: Result) -> dict[str, str]:
    """A result's row, for the ledger to keep."""
    gallery = Gallery()
    return {
        "verdict": result.verdict,
        "certainty": wording.certainty(result),
        "marks": " ".join(wording.marks(result)),
        "thumbnail": gallery.data_url(frames.thumbnail(result.picture, result.content, gallery)),
    }


@dataclass
class Index:
    """The `folders` below `root` that hold reports, and why inputs failed.

    `failures` has the input's name and the reason, by the place of the note that it would have.
    Results are listed from the ledger, so that no row outlives its report.
    """

    root: Path
    folders: set[str] = field(default_factory=lambda: {"."})
    failures: dict[str, tuple[str, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, root: Path) -> Index:
        """What earlier runs left. If that is absent or damaged, the index starts again."""
        index = cls(root)
        try:
            stored = json.loads(index._place.read_bytes())
            if stored["format"] == FORMAT_VERSION:
                failures = {k: (str(name), str(why)) for k, (name, why) in stored["failures"]}
                return cls(root, set(map(str, stored["folders"])), failures)
        except OSError, ValueError, TypeError, LookupError:
            pass
        return index

    def note(self, note: Path, name: str, failure: str | None) -> None:
        """Record how the input with this note in the ledger fared."""
        place = note.relative_to(self.root)
        self.folders.add(place.parent.parent.as_posix())
        self.failures.pop(place.as_posix(), None)
        if failure is not None:
            self.failures[place.as_posix()] = printable(name), printable(failure)

    def save(self) -> None:
        stored = {"folders": sorted(self.folders), "failures": sorted(self.failures.items())}
        with atomic.replacing(self._place) as file:
            file.write(json.dumps({"format": FORMAT_VERSION, **stored}).encode())

    def reports(self) -> dict[Path, ledger.Entry]:
        return dict(sorted(self._reports(), key=lambda pair: pair[0]))

    def page(self, reports: dict[Path, ledger.Entry]) -> bytes:
        rows = [self._row(path, entry) for path, entry in reports.items()]
        failures = sorted(self.failures.values())
        return templates.render("index.html", rows=rows, failures=failures).encode()

    @property
    def _place(self) -> Path:
        return self.root / ledger.FOLDER / "index" / "contents.json"

    def _reports(self) -> Iterator[tuple[Path, ledger.Entry]]:
        for folder in (self.root / name for name in self.folders):
            for entry in ledger.entries(folder):
                name = entry.written.get("report")
                if isinstance(name, str) and (folder / name).is_file():
                    yield folder / name, entry

    def _row(self, path: Path, entry: ledger.Entry) -> dict[str, Any]:
        """A note from before summaries were kept has only the words that were printed."""
        place = path.relative_to(self.root)
        source = next((made.source for made in entry.made if made.name == path.name), path.name)
        return {
            "name": printable((place.parent / source).as_posix()),
            "link": report.link(place),
            "verdict": entry.summary.get("verdict", printable(entry.words)),
            "certainty": entry.summary.get("certainty"),
            "marks": entry.summary.get("marks", "").split(),
            "thumbnail": entry.summary.get("thumbnail"),
        }
