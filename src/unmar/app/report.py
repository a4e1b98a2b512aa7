"""Self-contained HTML pages: one for each result, and an index for a batch."""

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np
from matplotlib import colormaps
from PIL import Image

from unmar import files, views
from unmar.app.batch import Outcome, printable
from unmar.app.request import discreet
from unmar.files import colour
from unmar.files.writing import SOFTWARE
from unmar.result import Result

_MOST_PIXELS, _MAP_SIDE = 4_000_000, 1024
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("unmar.app"), autoescape=True, undefined=jinja2.StrictUndefined
)


def page(result: Result, name: str, command: str, pages: int = 1) -> bytes:
    after = views.shown(result.picture.pixels, result.source.pixels)
    size, shrink = after.size, min((_MOST_PIXELS / (after.width * after.height)) ** 0.5, 1)
    after.thumbnail((max(shrink * after.width, 1), max(shrink * after.height, 1)))
    before = views.shown(result.source.pixels)
    before.thumbnail(after.size)
    profile, mask = colour.profile(result.picture.metadata, result.picture.channels < 3), None
    if result.mask is not None:
        mask = Image.fromarray(255 * result.mask.astype(np.uint8))
        mask.thumbnail((_MAP_SIDE, _MAP_SIDE))
    return _render(
        "report.html",
        result=replace(result, prior=discreet(result.prior)),
        name=printable(name),
        command=printable(command),
        pages=pages,
        size=size,
        shown=after.size,
        before=_address(before, profile),
        after=_address(after, profile),
        kernel=None if result.psf is None else _address(views.kernel_picture(result.psf)),
        mask=mask and _address(mask),
        doubt=None if result.std is None else heat_map(np.asarray(result.std), "inferno", 0),
        residual=heat_map(result.residual(_MAP_SIDE), "RdBu_r", -1),
    )


def index(finished: Sequence[tuple[Path, Outcome]], folder: Path) -> bytes:
    rows = [
        {
            "name": printable(discreet(source)),
            "link": quote(
                os.fsencode(Path(outcome.record["report"]).relative_to(folder).as_posix())
            ),
            "thumbnail": _thumbnail(outcome.record["output"]),
            "record": outcome.record,
        }
        for source, outcome in finished
    ]
    return _render("index.html", rows=rows)


def heat_map(values: np.ndarray, colours: str, lowest: float) -> dict[str, Any]:
    """The mean of the colour channels on a scale from `lowest` times its top, and that scale."""
    planes = np.atleast_3d(values)
    plane = Image.fromarray(planes[..., : 3 if planes.shape[2] > 2 else 1].mean(2, np.float32))
    plane.thumbnail((_MAP_SIDE, _MAP_SIDE), Image.Resampling.BOX)
    top = float(np.quantile(np.abs(np.asarray(plane)), 0.995)) or 1.0
    scale = colormaps[colours]
    picture = scale((np.asarray(plane) / top - lowest) / (1 - lowest), bytes=True)[..., :3]
    bar = scale(np.linspace(0, 1, 128)[None], bytes=True)[..., :3]
    pictures = {
        "picture": _address(Image.fromarray(picture)),
        "bar": _address(Image.fromarray(bar)),
    }
    return pictures | {"low": lowest * top, "high": top}


def _thumbnail(path: str) -> str:
    picture = views.shown(files.read(path).pixels)
    picture.thumbnail((160, 160))
    return _address(picture)


def _address(picture: Image.Image, profile: bytes | None = None) -> str:
    stream = io.BytesIO()
    picture.save(stream, "PNG", compress_level=3, icc_profile=profile)
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _render(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(software=SOFTWARE, **values).encode()
