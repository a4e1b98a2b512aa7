"""PNG, JPEG, WebP, BMP and GIF files, and images that Pillow holds."""

import io
import re
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageSequence, JpegImagePlugin, UnidentifiedImageError

from unmar.blind.jpeg import Compression
from unmar.files.picture import Metadata, Picture, check_size, stacked, upright

_FORMATS = "PNG", "JPEG", "WEBP", "BMP", "GIF"
_SUBSAMPLINGS = {0: "4:4:4", 1: "4:2:2", 2: "4:2:0"}
# The header of a JPEG frame of one or three components, up to its precision of 12 bits.
_TWELVE_BITS = re.compile(rb"(\xff[\xc1\xc2\xc9\xca]\x00[\x0b\x11])\x0c")


def read(path: Path) -> Picture:
    try:
        image = Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        return _read_twelve_bit_jpeg(path)
    with image:
        # The extra frames of a camera's multi-picture JPEG are previews and gain maps.
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        check_size(count, *image.size)
        if count > 1:
            return stacked([from_pillow(frame) for frame in ImageSequence.Iterator(image)])
        picture = from_pillow(image)
        # Pillow, which has now checked the file, reduces 16-bit colour to 8 bits.
        if image.format == "PNG" and picture.pixels.ndim == 3 and _png_depth(path) == 16:
            return _described(imagecodecs.png_decode(path.read_bytes()), image)
        return picture


def from_pillow(image: Image.Image) -> Picture:
    """The pixels of a Pillow image as grey or RGB, with alpha if it has any."""
    plain = image.mode in ("L", "RGB") and not image.has_transparency_data
    if plain or image.mode.startswith(("I", "F")):
        return _described(np.asarray(image), image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile", b""))[16:20] == b"CMYK":
        screen = ImageCms.createProfile("sRGB")
        shown = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
        return _described(np.asarray(shown), image)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return _described(np.asarray(image.convert(mode + "A" * image.has_transparency_data)), image)


def _read_twelve_bit_jpeg(path: Path) -> Picture:
    """Pillow reads the header once it claims 8 bits. White becomes 65535, as PNG needs."""
    with path.open("rb") as file:
        content = file.read() if file.peek(2).startswith(b"\xff\xd8") else b""
    header = Image.open(io.BytesIO(_TWELVE_BITS.sub(b"\\g<1>\x08", content)), formats=["JPEG"])
    check_size(*header.size)
    pixels = imagecodecs.jpeg8_decode(content)
    picture = _described(pixels << 4 | pixels >> 8, header)
    return replace(picture, metadata=replace(picture.metadata, compression=None))


def _png_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(25)[24]


def _described(pixels: np.ndarray, image: Image.Image) -> Picture:
    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))
    orientation = exif.pop(ExifTags.Base.Orientation, 1)
    # A CMYK profile does not describe the RGB pixels that were made from it.
    profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
    metadata = Metadata(profile, exif.tobytes() if exif else None, image.info.get("dpi"))
    if isinstance(image, JpegImagePlugin.JpegImageFile) and image.mode in ("L", "RGB"):
        metadata = replace(metadata, compression=_compression(image, orientation))
    return Picture(upright(pixels, orientation), metadata)


def _compression(image: JpegImagePlugin.JpegImageFile, orientation: int) -> Compression | None:
    """The file's tables and block grid as they lie in the upright image."""
    subsampling = (
        "4:4:4" if image.mode == "L" else _SUBSAMPLINGS.get(JpegImagePlugin.get_sampling(image))
    )
    tables = [image.quantization[layer[3]] for layer in image.layer]
    if (
        subsampling is None
        or tables[1:2] != tables[2:]
        or image.info.get("adobe_transform") == 0 < len(tables) - 1
    ):
        return None
    steps = np.reshape([tables[0], tables[-1]], (2, 8, 8)).clip(1)
    rows = -image.height % 16 if orientation in (3, 4, 6, 7) else 0
    columns = -image.width % 16 if orientation in (2, 3, 7, 8) else 0
    if orientation in (5, 6, 7, 8):
        return Compression(steps.swapaxes(1, 2), subsampling.replace("2:2", "4:0"), (columns, rows))
    return Compression(steps, subsampling, (rows, columns))
