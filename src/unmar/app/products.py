"""The files that come of one restoration."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from unmar import atomic, files, views
from unmar.app.request import Request
from unmar.result import Result

Content = files.Picture | bytes


@dataclass(frozen=True)
class Products:
    """The name of each file by its role, and its content by its path."""

    names: dict[str, Any]
    contents: dict[Path, Content]

    @classmethod
    def of(
        cls, result: Result, request: Request, source: Path, path: Path, index: Path | None = None
    ) -> Products:
        """The restored image goes to `path`, and the rest beside it.

        `index` is the way from there to the index of reports, if there is one.
        """
        pages = result.pages or (result,)
        planned: dict[str, tuple[Path, Content]] = {"output": (path, result.picture)}
        for number, page in enumerate(pages, 1):
            for name in (("mask",) if page.channels else ("psf", "mask")) * (
                request.operator is None
            ):
                if getattr(page, name) is not None and not getattr(request, name):
                    role = f"page{number}.{name}" if number > 1 else name
                    planned[role] = companion(path, role, getattr(page, name))
        for number, channel in enumerate(result.channels, 1):
            if channel.psf is not None and channel.psf_is_estimated:
                role = f"channel{number}.psf" if number > 1 else "psf"
                planned[role] = companion(
                    path, role, *channel.psf.reshape(-1, *channel.psf.shape[-2:])
                )
        for name in ("lower", "upper", "std") * request.uncertainty:
            values = result.picture.map_of([getattr(page, name) for page in pages])
            planned[name] = files.beside(path, f".{name}.tif"), values
        if result.history:
            sheet = np.asarray(views.history_sheet(result.history))
            planned["history"] = files.beside(path, ".history.png"), files.Picture(sheet)
        if request.report:
            from unmar.app import report

            command = request.command(source, path)
            subject = report.Subject(source.name, command, Path(path.name), index)
            planned["report"] = files.beside(path, ".html"), report.page(result, subject)
        names: dict[str, Any] = {role: where.name for role, (where, _) in planned.items()}
        contents = dict(planned.values())
        for draw in range(request.draws):
            where = files.beside(path, f".draw{draw + 1}{files.suffix_of(path)}")
            draws = [replace(page.picture, pixels=page.draws[draw]) for page in pages]
            contents[where] = files.stacked(draws)
            names.setdefault("draws", []).append(where.name)
        return cls(names, contents)

    def write(self) -> None:
        for path, content in self.contents.items():
            with atomic.replacing(path) as file:
                write_to(file, path, content)


def companion(path: Path, name: str, *pages: np.ndarray) -> tuple[Path, files.Picture]:
    """NAME.psf.tif and the like, beside a result: a mask as a PNG, numbers as a float32 TIFF."""
    is_mask = pages[0].dtype == bool
    pixels = (255 * x.astype(np.uint8) if is_mask else np.asarray(x, np.float32) for x in pages)
    where = files.beside(path, f".{name}.{'png' if is_mask else 'tif'}")
    return where, files.stacked([files.Picture(values) for values in pixels])


def write_to(file: BinaryIO, path: Path, content: Content) -> None:
    if isinstance(content, files.Picture):
        files.write_to(file, path, content)
    else:
        file.write(content)
