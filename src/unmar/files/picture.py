"""An image in memory."""

from dataclasses import dataclass, field

import numpy as np

from unmar.blind.jpeg import Compression


@dataclass(frozen=True)
class Metadata:
    """What a file says about its pixels. `compression` is set for JPEG files only."""

    icc_profile: bytes | None = None
    exif: bytes | None = None
    dpi: tuple[float, float] | None = None
    compression: Compression | None = None


@dataclass(frozen=True)
class Picture:
    """Upright pixels, (height, width) or (height, width, channels), in the file's own type."""

    pixels: np.ndarray
    metadata: Metadata = field(default_factory=Metadata)
