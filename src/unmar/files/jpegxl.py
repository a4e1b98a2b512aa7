"""JPEG XL files. libjxl turns the picture upright, and scales 9 to 15 bits to 16."""

from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np

from unmar.errors import InputError
from unmar.extras import require
from unmar.files import colour
from unmar.files.picture import Metadata, Picture, check_size, turned

SIGNATURES = b"\xff\x0a", b"\0\0\0\x0cJXL "


def read(path: Path) -> Picture:
    codec, content = require("pyjpegxl", "jxl"), path.read_bytes()
    if content.startswith(SIGNATURES[1]):
        _check_boxes(content)
    header = codec.probe(content)
    check_size(header.height, header.width)
    about, pixels = codec.decode_to_numpy(content)
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    try:  # pyjpegxl would drop them in silence, and imagecodecs reads no metadata.
        imagecodecs.jpegxl_decode(content, out=_room(pixels, about.bits_per_sample))
    except ValueError:
        raise InputError("a JPEG XL with several frames or spot colours cannot be read") from None
    metadata = Metadata(about.icc, about.exif, xmp=about.xmp)
    if pixels.dtype.kind == "u" and _is_linear(about.icc):
        # A lossy file with a profile of its own decodes to linear sRGB, which integers would spoil.
        light = codec.decode_to_numpy(content, dtype="float32")[1].reshape(pixels.shape)
        if not np.allclose(light, pixels / np.iinfo(pixels.dtype).max, rtol=0, atol=1e-4):
            pixels, metadata = _in_wide_gamut(light, metadata)
    return turned(pixels, metadata, 1)


def write(file: BinaryIO, picture: Picture) -> None:
    codec, metadata = require("pyjpegxl", "jxl"), picture.metadata
    encoded = codec.encode_from_numpy(
        np.array(picture.pixels, picture.pixels.dtype.newbyteorder("="), order="C"),
        lossless=True,
        speed=codec.EncoderSpeed.Falcon,
        icc=colour.profile(metadata, picture.channels < 3),
        exif=metadata.exif and bytes(4) + metadata.exif,
        xmp=metadata.xmp,
    )
    file.write(encoded)


def _check_boxes(content: bytes) -> None:
    """pyjpegxl allocates whatever length a box claims, and aborts the process if it cannot."""
    at = 0
    while at < len(content):
        size = int.from_bytes(content[at : at + 4]) or len(content) - at
        size = int.from_bytes(content[at + 8 : at + 16]) if size == 1 else size
        if not 8 <= size <= len(content) - at:
            raise InputError("the file is cut short or damaged: a box runs past its end")
        at += size


def _room(pixels: np.ndarray, bits: int) -> np.ndarray:
    return np.empty_like(pixels, np.float16 if pixels.dtype.kind == "f" and bits == 16 else None)


def _is_linear(icc: bytes | None) -> bool:
    return (colour.code_points(icc) or bytes(4))[1] == colour.LINEAR


def _in_wide_gamut(light: np.ndarray, old: Metadata) -> tuple[np.ndarray, Metadata]:
    wide = Metadata(colour=colour.from_code_points(colour.BT2020, colour.SRGB))
    icc = colour.profile(wide, is_grey=False) or b""
    colours = colour.converted(light[..., :3].copy(), old.icc_profile or b"", icc, np.uint16)
    alpha = (65535 * light[..., 3:].clip(0, 1)).round().astype(np.uint16)
    return np.dstack([colours, alpha]), Metadata(icc, old.exif, xmp=old.xmp)
