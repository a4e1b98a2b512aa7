"""HEIC and AVIF files. libheif reads the container of both; 10 or 12 bits are scaled to 16."""

import struct
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from unmar.files import colour
from unmar.files.picture import Metadata, Picture, check_pages, check_size, stacked, turned, widened


def read_heic(path: Path) -> Picture:
    """libheif turns each image upright."""
    file = _opened(path)
    check_size(sum(image.size[0] * image.size[1] for image in file))
    images = sorted(file, key=lambda image: not image.info["primary"])
    return stacked([turned(_straight(image), _metadata(image.info), 1) for image in images])


def read_avif(path: Path) -> Picture:
    """Pillow gives only 8 bits, so it only counts the frames and says how they are turned."""
    with Image.open(path, formats=["AVIF"]) as image:
        check_pages(count := getattr(image, "n_frames", 1))
        check_size(count, *image.size)
        turns = Image.Exif()
        turns.load(image.info.get("exif", b""))
    info, pixels = _opened(path).info, imagecodecs.avif_decode(path.read_bytes())
    pixels = widened(pixels, info["bit_depth"]) if pixels.dtype == np.uint16 else pixels
    orientation, metadata = turns.get(ExifTags.Base.Orientation, 1), _metadata(info)
    return stacked([turned(x, metadata, orientation) for x in (pixels if count > 1 else [pixels])])


def _opened(path: Path) -> Any:
    import pillow_heif

    return pillow_heif.open_heif(path, convert_hdr_to_8bit=False)


def _straight(image: Any) -> np.ndarray:
    """The pixels, not multiplied by alpha."""
    pixels = np.array(image)
    if image.premultiplied_alpha:
        full = np.iinfo(pixels.dtype).max
        colours = pixels[..., :-1] * (full / pixels[..., -1:].clip(1))
        pixels[..., :-1] = colours.round().clip(0, full)
    return pixels


def _metadata(info: dict[str, Any]) -> Metadata:
    chunks = {}
    if points := info.get("nclx_profile"):
        stated = points["color_primaries"], points["transfer_characteristics"]
        chunks = colour.from_code_points(*stated)
    if light := info.get("content_light_level"):
        levels = light["max_content_light_level"], light["max_pic_average_light_level"]
        chunks[b"cLLI"] = struct.pack(">II", *(10_000 * level for level in levels))
    return Metadata(info.get("icc_profile"), info.get("exif"), xmp=info.get("xmp"), colour=chunks)
