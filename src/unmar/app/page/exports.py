"""The files that the page offers for download."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from unmar import files
from unmar.app import report
from unmar.app.page.session import Item, Version
from unmar.app.page.settings import Message, Settings, Share
from unmar.app.products import Content, Products, companion, write_to
from unmar.app.request import Request
from unmar.app.viewing import frames
from unmar.app.viewing.gallery import Gallery
from unmar.errors import InputError
from unmar.result import Result

_FORMATS = {
    ".png": "loses nothing",
    ".jpg": "small, for sharing",
    ".tif": "loses nothing",
    ".webp": "loses nothing",
    ".avif": "small, for the web",
    ".jxl": "loses nothing",
    ".fits": "for astronomy",
    ".npy": "values only, for Python",
}
_EXTRAS = {
    "report": ("Report", "A web page that compares before and after. It holds both pictures."),
    "psf": ("Blur kernel", "The blur that was measured, for the unmar command to use again."),
    "mask": ("Repaired places", "A picture that is white where pixels were filled in."),
    "strokes": ("Your strokes", "White where you painted. The report's command needs this file."),
}


class Export(Message):
    """Which items to export, each at its strength. Several make a ZIP file of their pictures.

    A picture that `suffix` cannot hold gets its own lossless format.
    """

    strengths: dict[str, Share]
    what: Literal["picture", "report", "psf", "mask", "strokes"] = "picture"
    suffix: str | None = None
    strip_metadata: bool = False


def offers(item: Item, result: Result, settings: Settings) -> dict[str, Any]:
    """The formats that can hold a result, the default first, and the files that go with it."""
    formats = []
    for suffix in _suffixes(item, result):
        kind = files.format_of(path := _path(item, suffix))
        words = next(words for known, words in _FORMATS.items() if _name(known) == kind.name)
        lost = files.left_out(path, result.picture)
        formats.append({"suffix": suffix, "label": f"{kind.name}: {words}", "lost": lost})
    paths = {name: path for name, (path, _) in _companions(item, result, settings).items()}
    paths = {"report": _path(item, ".html"), **paths}
    extras = [
        {"what": what, "file": paths[what].name, "title": title, "words": words}
        for what, (title, words) in _EXTRAS.items()
        if what in paths
    ]
    return {"stem": _path(item, "").name, "formats": formats, "extras": extras}


def write(export: Export, items: Sequence[Item], target: Path) -> str:
    """Write the download to `target`. Returns the name that it should be saved under."""
    if len(items) == 1:
        path, content = _file(export, items[0])
        with target.open("w+b") as file:
            write_to(file, path, content)
        return path.name
    with zipfile.ZipFile(target, "w") as archive:
        part = target.with_suffix(".part")
        for item in items:
            archive.write(part, arcname=write(export, [item], part))
        part.unlink()
    return f"{len(items)} restored pictures.zip"


def _file(export: Export, item: Item) -> tuple[Path, Content]:
    if not (version := item.version):
        raise InputError(f"{item.name} has not been restored yet")
    result, strength = version.result(), export.strengths[item.folder.name]
    suffixes = _suffixes(item, result)
    suffix = next((s for s in suffixes if _name(s) == _name(export.suffix or s)), suffixes[0])
    if export.what == "report":
        return _path(item, ".html"), _report(item, version, strength)
    if export.what != "picture":
        if not (found := _companions(item, result, version.settings).get(export.what)):
            raise InputError("this result has no such file")
        return found
    picture = files.stacked([_blended(page, strength) for page in result.pages or (result,)])
    return _path(item, suffix), picture.stripped() if export.strip_metadata else picture


def _blended(page: Result, strength: float) -> files.Picture:
    """As the viewer shows it."""
    if strength == 1 or page.content != "photo":
        return page.picture
    before, after = frames.unrestored(page), page.picture.pixels
    start = before.astype(np.result_type(after.dtype, np.float32))
    values = np.where(np.isfinite(start), start + strength * (after - start), after)
    values = values if after.dtype.kind == "f" else values.round()
    return replace(page.picture, pixels=values.astype(after.dtype))


def _report(item: Item, version: Version, strength: float) -> bytes:
    strokes = Path(f"{item.stem}.restored.strokes.png") if version.settings.strokes else None
    command = replace(version.request, mask=strokes, strength=strength).command(item.name)
    gallery = Gallery({name: (item.shown / name).read_bytes() for name in version.gallery})
    subject = report.Subject(item.name, command, strength=strength)
    return report.assembled(version.frames, version.findings, gallery, subject)


def _companions(item: Item, result: Result, settings: Settings) -> dict[str, tuple[Path, Content]]:
    path = _path(item, ".tif")
    products = Products.of(result, Request(), Path(item.name), path)
    places = {what: Path(products.names[what]) for what in _EXTRAS if what in products.names}
    found = {what: (place, products.contents[place]) for what, place in places.items()}
    if (mask := settings.mask(result.source)) is not None:
        found["strokes"] = companion(path, "strokes", mask)
    return found


def _suffixes(item: Item, result: Result) -> list[str]:
    """One for each format that suits the result."""
    default = files.lossless_suffix(item.file, result.picture)
    suffixes = {_name(default): default}
    for suffix in _FORMATS:
        with suppress(InputError):
            files.check_writable(_path(item, suffix), result.picture)
            if result.content != "photo" or suffix not in (".fits", ".npy"):
                suffixes.setdefault(_name(suffix), suffix)
    return list(suffixes.values())


def _name(suffix: str) -> str:
    return files.format_of(Path(f"a{suffix}")).name


def _path(item: Item, suffix: str) -> Path:
    return Path(f"{item.stem}.restored{suffix}")
