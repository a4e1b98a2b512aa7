"""What the page's controls ask for. Places are shares of the width and height, as shown."""

from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, ConfigDict, Field

from unmar import files
from unmar.app.request import Request
from unmar.app.viewing import frames, wording

Share = Annotated[float, Field(ge=0, le=1)]
# A stroke may begin or end beside the picture.
Place = Annotated[float, Field(ge=-1, le=2)]
Kind = Literal["blur", "jpeg", "lowres", "missing"]


class Message(BaseModel):
    """Checked JSON from the page."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Stroke(Message):
    """`width` is a share of the picture's width."""

    width: Annotated[float, Field(gt=0, le=2)]
    points: Annotated[tuple[tuple[Place, Place], ...], Field(min_length=1)]


class Settings(Message):
    """The `kinds` are repaired besides those that are found or, if `only`, in place of them.

    `region` is the left, top, right and bottom of a box.
    """

    kinds: tuple[Kind, ...] = ()
    only: bool = False
    scale: Literal[1, 2, 3, 4] = 1
    denoise_brightness: Share = 1
    denoise_colour: Share = 1
    region: tuple[Share, Share, Share, Share] | None = None
    strokes: tuple[Stroke, ...] = ()

    def request(self, picture: files.Picture, prior: str) -> Request:
        """All but the strokes, which a command takes as a file."""
        return Request(
            damage="+".join(self.kinds) or "none" if self.only else None,
            add=() if self.only else self.kinds,
            region=self._box(picture),
            scale=self.scale,
            denoise_brightness=self.denoise_brightness,
            denoise_colour=self.denoise_colour,
            prior=prior,
            report=True,
        )

    def mask(self, picture: files.Picture) -> np.ndarray | None:
        """True under the strokes."""
        if not self.strokes:
            return None
        height, width = picture.pixels.shape[:2]
        pen = ImageDraw.Draw(canvas := Image.new("1", (width, height)))
        for stroke in self.strokes:
            points = [(x * width - 0.5, y * height - 0.5) for x, y in stroke.points]
            thickness = max(round(stroke.width * width), 1)
            pen.line(points, 1, thickness)
            for point in points:
                pen.circle(point, thickness / 2, 1)
        return frames.upright(np.array(canvas), picture).copy()

    def words(self) -> str:
        named: dict[str, Any] = {
            f"only {wording.kinds(self.kinds) if self.kinds else 'noise'} repaired": self.only,
            f"{wording.kinds(self.kinds)} added": self.kinds and not self.only,
            f"{self.scale} times larger": self.scale > 1,
            f"{self.denoise_brightness:.0%} of the grain removed": self.denoise_brightness < 1,
            f"{self.denoise_colour:.0%} of the colour noise removed": self.denoise_colour < 1,
            "one marked area": self.region,
            wording.counted(len(self.strokes), "painted stroke"): self.strokes,
        }
        return ", ".join(filter(named.get, named)) or "automatic settings"

    def _box(self, picture: files.Picture) -> str | None:
        if self.region is None:
            return None
        height, width = picture.pixels.shape[:2]
        left, top, right, bottom = np.multiply(self.region, [width, height] * 2).round().astype(int)
        return f"{left},{top},{right - left},{bottom - top}"
