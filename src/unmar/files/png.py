"""Writing PNG, and the chunks that Pillow does not interpret."""

import struct
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import PngImagePlugin

from unmar.files import colour, exif, jpeg
from unmar.files.picture import Metadata, Picture

_SIGNATURE_BYTES, _HEADER_BYTES = 8, 33
_COLOUR_CHUNKS = b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI"
# ImageMagick and ExifTool keep other metadata in texts of this name, in hexadecimal.
_RAW, _XMP = "Raw profile type ", "XML:com.adobe.xmp"


def depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(25)[24]


def colour_chunks(path: Path) -> dict[bytes, bytes]:
    found = {}
    with path.open("rb") as file:
        file.seek(_SIGNATURE_BYTES)
        chunks = PngImagePlugin.ChunkStream(file)
        while (chunk := chunks.read())[0] != b"IDAT":
            name, start, length = chunk
            if name in _COLOUR_CHUNKS:
                found[name] = file.read(length)
            file.seek(start + length + 4)
    return found


def with_texts(metadata: Metadata, texts: dict[str, str]) -> Metadata:
    """The metadata with a PNG's texts, less those that hold EXIF, XMP or IPTC, which are read."""
    texts, raw = dict(texts), {}
    for name in "exif", "APP1", "xmp", "iptc":
        with suppress(KeyError, ValueError, IndexError):
            raw[name] = bytes.fromhex(texts[_RAW + name].split("\n", 3)[3])
            del texts[_RAW + name]
    packet, iptc = texts.get(_XMP, "").encode(), raw.get("iptc", b"")
    if (start := iptc.find(jpeg.resource(b"")[:8])) >= 0:
        iptc = iptc[start + 12 :][: int.from_bytes(iptc[start + 8 : start + 12])]
    return replace(
        metadata,
        exif=metadata.exif or exif.block(raw.get("exif") or raw.get("APP1")),
        xmp=metadata.xmp or packet or raw.get("xmp"),
        iptc=iptc or None,
        texts={
            name: text for name, text in texts.items() if name not in (_XMP, "exif", "Software")
        },
    )


def write(file: BinaryIO, picture: Picture, software: str) -> None:
    """Pillow cannot write 16-bit colour and imagecodecs no metadata, so each does its part."""
    metadata, info = picture.metadata, PngImagePlugin.PngInfo()
    info.add_text("Software", software)
    chunks, icc = dict(metadata.colour), metadata.icc_profile
    if chunks.keys() <= {b"cICP", b"mDCV", b"cLLI"}:  # Older viewers know only profiles.
        icc = icc or colour.profile(metadata, picture.channels < 3)
    if (points := colour.code_points(icc)) and points[1] in (colour.PQ, colour.HLG):
        chunks.setdefault(b"cICP", points)
    if icc:
        chunks[b"iCCP"] = b"ICC profile\0\0" + zlib.compress(icc)
    if metadata.exif:
        chunks[b"eXIf"] = metadata.exif
    if dpi := metadata.dpi_below(2**31 * 0.0254):
        chunks[b"pHYs"] = struct.pack(">IIB", *(round(n / 0.0254) for n in dpi), 1)
    for kind, content in chunks.items():
        info.add(kind, content)
    if metadata.xmp:
        info.add_itxt(_XMP, metadata.xmp)
    if metadata.iptc:
        resource = jpeg.resource(metadata.iptc)
        digits = resource.hex("\n", -36)
        info.add_text(f"{_RAW}iptc", f"\niptc\n{len(resource):8}\n{digits}\n")
    for name, text in metadata.texts.items():
        # A JPEG's comment that was not UTF-8 keeps its bytes, which PNG takes for Latin-1.
        is_bytes = any("\udc80" <= letter <= "\udcff" for letter in text)
        info.add_text(name, text.encode(errors="surrogateescape") if is_bytes else text)
    pixels = np.ascontiguousarray(picture.pixels, picture.pixels.dtype.newbyteorder("="))
    encoded = imagecodecs.png_encode(pixels, level=1)
    file.write(encoded[:_HEADER_BYTES])
    for kind, content, _ in info.chunks:
        PngImagePlugin.putchunk(file, kind, content)
    file.write(encoded[_HEADER_BYTES:])
