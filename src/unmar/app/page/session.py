"""The pictures of one browser tab. Their pixels wait on disk, so that memory stays small."""

import pickle
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any

from unmar.app.page.settings import Settings
from unmar.app.request import Request
from unmar.app.viewing.findings import Findings
from unmar.app.viewing.frames import Frame
from unmar.app.viewing.gallery import Gallery
from unmar.result import Result


@dataclass(frozen=True)
class Preview:
    """A restored part, and its left, top, right and bottom as shares of the whole picture."""

    picture: str
    box: list[float]


@dataclass
class Job:
    """One restoration, from when it is asked for. `task` is None while it waits its turn."""

    settings: Settings
    stop: Event = field(default_factory=Event)
    task: str | None = None
    share: float = 0
    preview: Preview | None = None


@dataclass(frozen=True)
class Version:
    """A finished restoration, whose `folder` holds the result and the files of its `gallery`."""

    folder: Path
    settings: Settings
    request: Request
    frames: Sequence[Frame]
    findings: Findings
    gallery: Sequence[str]
    thumbnail: str
    offers: dict[str, Any]

    def keep(self, result: Result) -> None:
        with (self.folder / "result.pickle").open("wb") as file:
            pickle.dump(result, file)

    def result(self) -> Result:
        with (self.folder / "result.pickle").open("rb") as file:
            return pickle.load(file)


@dataclass
class Item:
    """One dropped file. `stem` starts the names of its downloads, and is unique in its session.

    `frames` are empty until the file has been read. `found` is the damage that unmar named by
    itself, and `asked` are the last settings that were sent.
    """

    name: str
    stem: str
    folder: Path
    file: Path
    content: str = "photo"
    frames: Sequence[Frame] = ()
    thumbnail: str | None = None
    found: Sequence[str] = ()
    asked: Settings = field(default_factory=Settings)
    job: Job | None = None
    version: Version | None = None
    error: str | None = None

    def show(self, gallery: Gallery) -> None:
        """Put pictures where the browser can ask for them."""
        for name, content in gallery.files.items():
            if not (path := self.shown / name).exists():
                path.write_bytes(content)

    @property
    def shown(self) -> Path:
        return self.folder / "shown"

    def tidy(self) -> None:
        """Delete what earlier and abandoned restorations left."""
        version = self.version
        needed = {self.thumbnail, *(frame.before for frame in self.frames)}
        needed |= {version.folder.name, *version.gallery} if version else set()
        for folder in self.folder.glob("version*"):
            if folder.name not in needed:
                shutil.rmtree(folder, ignore_errors=True)
        for path in self.shown.glob("*"):
            if path.name not in needed:
                with suppress(OSError):  # Windows keeps a file that is being sent.
                    path.unlink()

    def stop(self) -> None:
        if job := self.job:
            job.stop.set()
        self.job = None

    def state(self) -> dict[str, Any]:
        """What changes often, and is small."""
        job, version = self.job, self.version
        progress = job and {"task": job.task, "share": round(job.share, 2)}
        return {
            "id": self.folder.name,
            "name": self.name,
            "isRead": bool(self.frames),
            "isPhoto": self.content == "photo",
            "thumbnail": version.thumbnail if version else self.thumbnail,
            "found": self.found,
            "progress": progress,
            "preview": job and job.preview and asdict(job.preview),
            "version": version and version.folder.name,
            "error": self.error,
        }


@dataclass
class Session:
    """`listeners` counts the open pages, and `left` is when the last one closed."""

    folder: Path
    items: dict[str, Item] = field(default_factory=dict)
    listeners: int = 0
    left: float = field(default_factory=time.monotonic)

    def add(self, name: str, stem: str, suffix: str) -> Item:
        taken = {item.stem.casefold() for item in self.items.values()}
        stems = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        stem = next(stem for stem in stems if stem.casefold() not in taken)
        item = self.items[folder.name] = Item(name, stem, folder, folder / f"input{suffix}")
        item.shown.mkdir()
        return item

    def remove(self, item: Item) -> None:
        item.stop()
        self.items.pop(item.folder.name, None)
        shutil.rmtree(item.folder, ignore_errors=True)

    def stop(self) -> None:
        for item in list(self.items.values()):
            item.stop()
