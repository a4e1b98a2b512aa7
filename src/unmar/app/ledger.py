"""A note of what was made from each input, so that a command can be run again to finish."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from unmar.atomic import replacing

FORMAT_VERSION = 1
FOLDER = ".unmar"


@dataclass(frozen=True)
class Entry:
    """`files` has the digest of each file by name, or None while it is being written.

    `fingerprint` covers the input and the settings, and is empty until all files are written.
    """

    source: str = ""
    fingerprint: str = ""
    files: dict[str, str | None] = field(default_factory=dict)
    written: dict[str, Any] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)
    words: str = ""
    format: int = FORMAT_VERSION

    def owns(self, path: Path) -> bool:
        """Whether the file is as this entry's command left it."""
        listed = path.name in self.files and path.is_file()
        return listed and self.files[path.name] in (None, digest(path))


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read(place: Path) -> Entry:
    """A note that is absent or unreadable only means that the work is done again."""
    try:
        return Entry(**json.loads(place.read_text()))
    except (OSError, ValueError, TypeError):
        return Entry()


def write(place: Path, entry: Entry) -> None:
    with replacing(place) as file:
        file.write(json.dumps(asdict(entry)).encode())


def products(folder: Path) -> set[Path]:
    """Every file in a folder that unmar noted as a result."""
    entries = map(read, (folder / FOLDER).glob("*.json"))
    return {(folder / name).resolve() for entry in entries for name in entry.files}
