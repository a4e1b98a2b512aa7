"""Writing JPEG, and the parts of its container that Pillow leaves to the caller."""

import io
import struct
from contextlib import suppress
from typing import Any, BinaryIO

from PIL import Image
from PIL.ExifTags import Base

from unmar.files import colour, exif
from unmar.files.directories import Directories
from unmar.files.picture import Metadata, Picture

SIGNATURE, IPTC = b"\xff\xd8", 0x0404
_MOST_BYTES = 65_533
_EXIF, _PHOTOSHOP, _COMMENT = 0xE1, 0xED, 0xFE


def mended(content: bytes) -> bytes:
    """Pillow refuses a JPEG if it trips over the resolution in its EXIF, which an irregular tag
    anywhere can cause. The resolution is then emptied."""
    start = content.find(exif.PREFIX) + len(exif.PREFIX)
    block = content[start : start + _MOST_BYTES]
    source = Directories(block if exif.block(block) == block else b"")
    if (entry := source.entry(source.first, Base.XResolution)) is None:
        return content
    with suppress(IndexError, SyntaxError, ValueError, struct.error):
        (tags := Image.Exif()).load(block[: int.from_bytes(content[start - 8 : start - 6]) - 8])
        tags.get(Base.XResolution)
        return content
    return content[: start + entry + 4] + bytes(4) + content[start + entry + 8 :]


def views(content: bytes) -> list[int]:
    """The frames of a multi-picture file that are photographs, and not previews or gain maps."""

    def opened(frame: int) -> Any:
        image = Image.open(io.BytesIO(content), formats=["JPEG"])
        image.seek(frame)
        return image

    found, first = [], opened(0)
    for frame, entry in enumerate(first.mpinfo[0xB002]):
        kind = entry["Attribute"]["MPType"]
        if frame == 0 or "Multi-Frame" in kind:
            found.append(frame)
        elif "Thumbnail" not in kind:
            # Editors remove a gain map and leave its entry.
            with suppress(OSError, ValueError, SyntaxError, struct.error):
                other = opened(frame)
                found += [frame] * ((other.size, other.mode) == (first.size, first.mode))
    return found


def resource(iptc: bytes) -> bytes:
    """IPTC as a Photoshop resource, which is how JPEG and PNG hold it."""
    return struct.pack(">4sHHI", b"8BIM", IPTC, 0, len(iptc)) + iptc + bytes(len(iptc) % 2)


def fits(metadata: Metadata) -> bool:
    """Whether XMP and IPTC each fit in the one segment that readers look at."""
    return all(len(part or b"") <= _MOST_BYTES - 29 for part in (metadata.xmp, metadata.iptc))


def write(file: BinaryIO, picture: Picture) -> None:
    metadata = picture.metadata
    comment = metadata.texts.get("Comment", "").encode(errors="surrogateescape")
    segments = [
        _segments(_EXIF, exif.PREFIX, metadata.exif or b""),
        _segments(_EXIF, b"http://ns.adobe.com/xap/1.0/\0", metadata.xmp or b""),
        _segments(
            _PHOTOSHOP, b"Photoshop 3.0\0", resource(metadata.iptc) if metadata.iptc else b""
        ),
        _segments(_COMMENT, b"", comment),
    ]
    Image.fromarray(picture.pixels).save(
        file,
        "JPEG",
        quality=95,
        subsampling="4:4:4",
        icc_profile=colour.profile(metadata, picture.channels == 1),
        dpi=metadata.dpi_below(65_535) or (0, 0),
        extra=b"".join(segments),
    )


def _segments(marker: int, name: bytes, content: bytes) -> bytes:
    """Long content goes on in further segments, which Pillow and ExifTool join for EXIF."""
    step = _MOST_BYTES - len(name)
    parts = (name + content[start : start + step] for start in range(0, len(content), step))
    return b"".join(struct.pack(">BBH", 0xFF, marker, len(part) + 2) + part for part in parts)
