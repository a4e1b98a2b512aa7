"""PNG, JPEG, WebP, BMP and GIF files, and images that Pillow holds."""

import io
import re
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageCms, JpegImagePlugin, UnidentifiedImageError

from unmar.damage import Compression
from unmar.files import colour, exif, jpeg, png
from unmar.files.picture import (
    Metadata,
    Picture,
    check_pages,
    check_size,
    stacked,
    stated_orientation,
    turned,
    widened,
)

_FORMATS = "PNG", "JPEG", "WEBP", "BMP", "GIF"
_SUBSAMPLINGS = {0: "4:4:4", 1: "4:2:2", 2: "4:2:0"}
# The header of a JPEG frame of one or three components, up to its precision of 12 bits.
_TWELVE_BITS = re.compile(rb"(\xff[\xc1\xc2\xc9\xca]\x00[\x0b\x11])\x0c")


def read(path: Path) -> Picture:
    with path.open("rb") as file:
        content = jpeg.mended(file.read()) if file.peek(2).startswith(jpeg.SIGNATURE) else b""
    try:
        image = Image.open(io.BytesIO(content) if content else path, formats=_FORMATS)
    except UnidentifiedImageError:
        return _read_twelve_bit_jpeg(content)
    with image:
        check_pages(count := getattr(image, "n_frames", 1))
        frames = jpeg.views(content) if image.format == "MPO" else range(count)
        check_size(len(frames), *image.size)
        pages = []
        for frame in frames:
            image.seek(frame)
            check_size(len(frames), *image.size)
            pages.append(from_pillow(image))
        if image.format != "PNG":
            return stacked(pages)
        chunks = png.colour_chunks(path)
        # Pillow, which has now checked the file, reduces 16-bit colour to 8 bits.
        if pages[0].pixels.ndim == 3 and png.depth(path) == 16:
            decode = imagecodecs.apng_decode if count > 1 else imagecodecs.png_decode
            deep = decode(path.read_bytes())
            pages = [_described(pixels, image) for pixels in deep.reshape(-1, *deep.shape[-3:])]
    return stacked(pages).with_metadata(lambda page: replace(page.metadata, colour=chunks))


def from_pillow(image: Image.Image) -> Picture:
    return _described(pixels_of(image), image)


def pixels_of(image: Image.Image) -> np.ndarray:
    """The pixels of a Pillow image as grey or RGB, with alpha if it has any."""
    plain = image.mode in ("L", "RGB") and not image.has_transparency_data
    if plain or image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.mode == "CMYK" and _profile(image)[16:20] == b"CMYK":
        inks, screen = io.BytesIO(_profile(image)), ImageCms.createProfile("sRGB")
        return np.asarray(ImageCms.profileToProfile(image, inks, screen, outputMode="RGB"))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.asarray(image.convert(mode + "A" * image.has_transparency_data))


def _read_twelve_bit_jpeg(content: bytes) -> Picture:
    """Pillow reads the header once it claims 8 bits. White becomes 65535, as PNG needs."""
    header = Image.open(io.BytesIO(_TWELVE_BITS.sub(b"\\g<1>\x08", content)), formats=["JPEG"])
    check_size(*header.size)
    picture = _described(widened(imagecodecs.jpeg8_decode(content), 12), header)
    return replace(picture, metadata=replace(picture.metadata, compression=None))


def _profile(image: Image.Image) -> bytes:
    return _bytes(image.info.get("icc_profile")) or b""


def _bytes(value: object) -> bytes | None:
    """A PNG's texts share `info` with its metadata, and can have the same names."""
    return value if isinstance(value, bytes) else None


def _described(pixels: np.ndarray, image: Image.Image) -> Picture:
    info, comment = image.info, _bytes(image.info.get("comment"))
    metadata = Metadata(
        # A CMYK profile does not describe the RGB pixels that were made from it.
        None if image.mode == "CMYK" else _profile(image) or None,
        exif.block(_bytes(info.get("exif"))),
        (float(dpi[0]), float(dpi[1])) if isinstance(dpi := info.get("dpi"), tuple) else None,
        xmp=_bytes(info.get("xmp")),
        texts={"Comment": comment.decode(errors="surrogateescape")} if comment else {},
    )
    if image.format == "PNG":
        metadata = png.with_texts(metadata, getattr(image, "text", {}))
    orientation = stated_orientation(metadata)
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        metadata = replace(metadata, iptc=info.get("photoshop", {}).get(jpeg.IPTC))
        if image.mode == "RGB" and not metadata.icc_profile and exif.is_adobe_rgb(metadata.exif):
            metadata = replace(metadata, icc_profile=colour.named("adobergb"))
        if image.mode in ("L", "RGB"):
            metadata = replace(metadata, compression=_compression(image, orientation))
    return turned(pixels, metadata, orientation)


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
