"""What the values mean as colour, restated for formats that say it in another way.

Code points are those of ITU-T H.273, which PNG's cICP chunk, HEIC and AVIF share.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

import imagecodecs
import numpy as np

from unmar.files.picture import Metadata

_D65, _C = (0.3127, 0.329), (0.31, 0.316)
_P3 = 0.68, 0.32, 0.265, 0.69, 0.15, 0.06
# x and y of white, red, green and blue.
_PRIMARIES = {
    1: (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    4: (*_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    **dict.fromkeys([6, 7], (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    8: (*_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
    22: (*_D65, 0.63, 0.34, 0.295, 0.605, 0.155, 0.077),
}
BT709, BT2020, UNSPECIFIED, LINEAR, SRGB, PQ, HLG = 1, 9, 2, 8, 13, 16, 18
_RAMP = np.linspace(0, 1, 1024)


def _srgb(x: np.ndarray) -> np.ndarray:
    return np.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4)


def _pq(x: np.ndarray) -> np.ndarray:
    """Light, where 1 is the reference white of 203 cd/m²."""
    root = x ** (32 / 2523)
    light = ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    return light * 10_000 / 203


def _hlg(x: np.ndarray) -> np.ndarray:
    scene = np.where(x <= 0.5, x**2 / 3, (np.exp((x - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return scene**1.2 * 1000 / 203


# Viewers show still pictures that name one of the curves of video as sRGB.
_CURVES: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    4: lambda x: x**2.2,
    5: lambda x: x**2.8,
    LINEAR: lambda x: x,
    PQ: _pq,
    17: lambda x: x**2.6,
    HLG: _hlg,
}


def from_code_points(primaries: int, transfer: int) -> dict[bytes, bytes]:
    """As PNG chunks. sRGB needs none."""
    primaries = BT709 if primaries == UNSPECIFIED else primaries
    transfer = SRGB if transfer == UNSPECIFIED else transfer
    is_srgb = (primaries, transfer) == (BT709, SRGB)
    return {} if is_srgb else {b"cICP": bytes([primaries, transfer, 0, 1])}


def code_points(icc: bytes | None) -> bytes | None:
    """The content of a profile's cicp tag, by which it can describe HDR."""
    places = (at for name, at, _ in _table(icc or b"") if name == b"cicp")
    return next((found for at in places if len(found := (icc or b"")[at + 8 : at + 12]) == 4), None)


def profile(metadata: Metadata, is_grey: bool) -> bytes | None:
    """An ICC profile for grey or RGB pixels, however the file stated their colour."""
    chunks, icc = metadata.colour, metadata.icc_profile
    # A profile or chunk that makes no sense is one that viewers ignore too.
    with suppress(imagecodecs.CmsError):
        if len(points := chunks.get(b"cICP", b"")) == 4 and points != code_points(icc):
            light = _CURVES.get(points[1], _srgb)(_RAMP).clip(0, 1)
            made = _made(_PRIMARIES.get(points[0], _PRIMARIES[BT709]), light, is_grey)
            return made if is_grey else _with_code_points(made, points)
        if icc and icc[16:20] == b"GRAY" and not is_grey:
            linear = _made(_PRIMARIES[BT709], _RAMP, is_grey=True)
            light = converted(_RAMP[None].astype(np.float32), icc, linear, np.float32)
            return _made(_PRIMARIES[BT709], light.ravel().clip(0, 1), is_grey)
        gamma, places = chunks.get(b"gAMA", b""), chunks.get(b"cHRM", b"")
        if not icc and b"sRGB" not in chunks and (any(gamma) or len(places) == 32):
            light = _RAMP ** (1e5 / int.from_bytes(gamma[:4])) if any(gamma[:4]) else _srgb(_RAMP)
            xy = np.frombuffer(places, ">u4") / 1e5 if len(places) == 32 else _PRIMARIES[BT709]
            return _made(tuple(xy), light, is_grey)
    return icc


def converted(pixels: np.ndarray, source: bytes, target: bytes, dtype: type) -> np.ndarray:
    space = "gray" if pixels.ndim == 2 else "rgb"
    return imagecodecs.cms_transform(
        pixels, source, target, colorspace=space, outcolorspace=space, outdtype=dtype, intent=1
    )


def named(name: Literal["srgb", "adobergb"]) -> bytes:
    return _undated(imagecodecs.cms_profile(name))


def _made(xy: tuple[float, ...], light: np.ndarray, is_grey: bool) -> bytes:
    primaries = [n for start in (2, 4, 6) for n in (*xy[start : start + 2], 1.0)]
    made = imagecodecs.cms_profile(
        "gray" if is_grey else "rgb",
        whitepoint=(*xy[:2], 1.0),
        primaries=None if is_grey else primaries,
        transferfunction=(65535 * light).round().astype(np.uint16),
    )
    return _undated(made)


def _undated(icc: bytes) -> bytes:
    """So that the same picture gives the same file."""
    return icc[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + icc[36:]


def _table(icc: bytes) -> Iterator[tuple[bytes, int, int]]:
    count = min(int.from_bytes(icc[128:132]), max(len(icc) - 132, 0) // 12)
    return struct.iter_unpack(">4sII", icc[132 : 132 + 12 * count])


def _with_code_points(icc: bytes, points: bytes) -> bytes:
    icc += bytes(-len(icc) % 4)
    old = [(name, at + 12, size) for name, at, size in _table(icc)]
    table = b"".join(struct.pack(">4sII", *tag) for tag in [*old, (b"cicp", len(icc) + 12, 12)])
    head = (len(icc) + 24).to_bytes(4) + icc[4:128] + (len(old) + 1).to_bytes(4)
    return head + table + icc[132 + 12 * len(old) :] + b"cicp" + bytes(4) + points
