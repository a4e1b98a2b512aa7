"""Notes of what was made from each picture, by which work resumes and files are replaced."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from unmar.atomic import replacing

FORMAT_VERSION = 3
FOLDER = ".unmar"
_DIGEST_LENGTH = 64


@dataclass(frozen=True)
class Made:
    """One file as unmar wrote it.

    `picture` is the digest of the input and `source` its name. `result` names the restored image
    that the file is or describes.
    """

    name: str
    digest: str
    picture: str
    source: str
    result: str


@dataclass(frozen=True)
class Entry:
    """The files of one name stem. While they are replaced, `made` lists both old and new.

    `fingerprint` covers the input and the settings, and is empty until all files are written.
    `summary` is the row of a report in its folder's index.
    """

    made: tuple[Made, ...] = ()
    fingerprint: str = ""
    written: dict[str, Any] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)
    words: str = ""
    summary: dict[str, str] = field(default_factory=dict)

    def matches(self, path: Path) -> list[Made]:
        """What is noted about exactly this content. There is nothing for a file that was edited."""
        listed = [made for made in self.made if made.name == path.name]
        content = digest(path) if listed and path.is_file() else None
        return [made for made in listed if made.digest == content]

    @property
    def names(self) -> list[str]:
        """The files of the last finished run."""
        roles = self.written.values()
        return [name for role in roles for name in (role if isinstance(role, list) else [role])]


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def place(folder: Path, stem: str) -> Path:
    return folder / FOLDER / f"{stem}.json"


def read(note: Path) -> Entry:
    """A note that is absent, damaged or from a later unmar proves nothing, so it is empty."""
    try:
        stored = json.loads(note.read_bytes()) if note.is_file() else {}
        version = stored.pop("format")
        entry = _READERS[version](**stored)
        return entry if _is_sound(entry) else Entry()
    except OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError:
        return Entry()


def write(note: Path, entry: Entry) -> None:
    with replacing(note) as file:
        file.write(json.dumps({"format": FORMAT_VERSION, **asdict(entry)}).encode())


def entries(folder: Path) -> Iterator[Entry]:
    return map(read, (folder / FOLDER).glob("*.json"))


def products(folder: Path) -> dict[str, Made]:
    """Every file in a folder that unmar noted, by name."""
    return {made.name: made for entry in entries(folder) for made in entry.made}


def _from_version_2(made: list[dict[str, str]], **rest: Any) -> Entry:
    """Version 3 only adds the summary."""
    return Entry(tuple(Made(**file) for file in made), **rest)


def _from_version_1(source: str, files: dict[str, str | None], **rest: Any) -> Entry:
    """Its fingerprint starts with the input's digest, which holds only for the last run."""
    last = Entry(**rest)
    picture, result = last.fingerprint[:_DIGEST_LENGTH], last.written.get("output", "")
    made = [
        Made(name, content or "", picture, Path(source).name, result)
        if name in last.names
        else Made(name, content or "", "", "", "")
        for name, content in files.items()
    ]
    return Entry(tuple(made), **rest)


_READERS: dict[int, Callable[..., Entry]] = {
    1: _from_version_1,
    2: _from_version_2,
    FORMAT_VERSION: _from_version_2,
}


def _is_sound(entry: Entry) -> bool:
    names = [*entry.names, *(made.name for made in entry.made)]
    texts = [
        entry.fingerprint,
        entry.words,
        *entry.summary.values(),
        *(x for made in entry.made for x in vars(made).values()),
    ]
    if not all(isinstance(text, str) for text in texts) or any(Path(n).name != n for n in names):
        return False
    match entry.written, entry.record:
        case {"output": str()}, {"damage": list(), "probability": int() | float()}:
            return True
    return not entry.fingerprint
