"""XMP packets, which are edited as text so that all else stays as it was written."""

import re
from collections.abc import Callable
from fractions import Fraction

# Old thumbnails, and descriptions of gain maps, videos and further packets that are not carried.
_STALE = rb"(?:(?:xmp|xap):Thumbnails|G?Container:Directory|hdrgm:\w+|xmpNote:HasExtendedXMP"
_STALE += rb"|G?Camera:(?:MotionPhoto|MicroVideo)\w*)"
_STALE_ATTRIBUTE = re.compile(rb"\s" + _STALE + rb"""\s*=\s*(?:"[^"<]*"|'[^'<]*')""")
_STALE_START = re.compile(rb"<(" + _STALE + rb")(?:\s[^<>]*)?>")


def orientation(packet: bytes | None) -> int | None:
    found = _property(b"tiff:Orientation").search(packet or b"")
    return int(Fraction(found[2].decode())) if found else None


def upright(packet: bytes) -> bytes:
    """The packet for pixels that have been turned upright, and have left their old file."""
    packet, kept, at = _STALE_ATTRIBUTE.sub(b"", packet), [], 0
    while found := _STALE_START.search(packet, at):
        closing = b"" if found[0].endswith(b"/>") else b"</%b>" % found[1]
        if (end := packet.find(closing, found.end())) < 0:
            break
        kept.append(packet[at : found.start()])
        at = end + len(closing)
    return _changed(b"".join([*kept, packet[at:]]), b"tiff:Orientation", lambda old: 1)


def resized(packet: bytes, shape: tuple[int, ...], scale: float) -> bytes:
    """The packet for pixels of that shape, which are `scale` times as dense."""
    packet = _changed(packet, b"tiff:ImageLength|exif:PixelYDimension", lambda old: shape[0])
    packet = _changed(packet, b"tiff:ImageWidth|exif:PixelXDimension", lambda old: shape[1])
    if scale == 1:
        return packet

    def denser(old: Fraction) -> str:
        return "{}/{}".format(*(old * Fraction(str(scale))).as_integer_ratio())

    return _changed(packet, b"tiff:[XY]Resolution|exif:FocalPlane[XY]Resolution", denser)


def _property(names: bytes) -> re.Pattern[bytes]:
    """A number or ratio, written as an attribute or as an element."""
    start = rb"""((?<=[<\s])(?:%b)(?:\s*=\s*["']|>\s*))""" % names
    return re.compile(start + rb"(\d{1,12}(?:/[1-9]\d{0,11})?)(?![\d./])")


def _changed(packet: bytes, names: bytes, new: Callable[[Fraction], object]) -> bytes:
    return _property(names).sub(
        lambda found: found[1] + str(new(Fraction(found[2].decode()))).encode(), packet
    )
