"""The report on one result: an HTML file that holds all that it shows."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import PurePath
from urllib.parse import quote

from unmar.app.batch import printable
from unmar.app.viewing import frames, templates
from unmar.app.viewing.findings import Findings
from unmar.app.viewing.gallery import Gallery
from unmar.result import Result


@dataclass(frozen=True)
class Subject:
    """The input's name, the command that restores it, and the files that the report links to.

    Links are relative to the report. `strength` is how much of the result the viewer blends in.
    """

    name: str
    command: str
    output: PurePath | None = None
    index: PurePath | None = None
    strength: float = 1


def page(result: Result, subject: Subject) -> bytes:
    gallery = Gallery()
    shown = frames.of_result(result, gallery)
    return assembled(shown, Findings.of(result, gallery), gallery, subject)


def assembled(
    shown: Sequence[frames.Frame], findings: Findings, gallery: Gallery, subject: Subject
) -> bytes:
    maps = [frame.uncertainty for frame in shown if frame.uncertainty]
    names = [name for frame in shown for name in (frame.before, frame.after) if name]
    names += [name for one in maps for name in (one.picture, one.bar)]
    return templates.render(
        "report.html",
        name=printable(subject.name),
        command=printable(subject.command),
        output=subject.output and (printable(subject.output.name), link(subject.output)),
        index=subject.index and link(subject.index),
        findings=findings,
        address=gallery.data_url,
        contents={
            "frames": [asdict(frame) for frame in shown],
            "strength": subject.strength,
            "pictures": {name: gallery.data_url(name) for name in dict.fromkeys(names)},
        },
    ).encode()


def link(path: PurePath) -> str:
    """A relative address that cannot be mistaken for one with a scheme."""
    return f"./{quote(os.fsencode(path.as_posix()))}"
