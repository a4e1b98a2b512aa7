"""Reading image files, by their content and not their name."""

import stat
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from unmar.atomic import Access
from unmar.errors import InputError
from unmar.files import fits, heif, jpegxl, pillow, raw, tiff
from unmar.files.picture import MOST_PIXELS, Picture, from_array


def read(path: Path | str) -> Picture:
    """Decode a file. Any failure is an InputError whose message says what is wrong with it."""
    path = Path(path)
    check_regular(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            picture, access = (reader := _reader(path))(path), Access.of(path)
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise InputError(f"larger than the limit of {MOST_PIXELS // 10**6} megapixels") from None
    except Exception as error:  # Each decoder has its own exceptions for a broken file.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"cannot be decoded: {cause}") from None
    is_camera = reader in (raw.read, heif.read_avif, heif.read_heic, jpegxl.read)
    content = "photo" if is_camera or picture.metadata.compression else picture.metadata.content
    return picture.with_metadata(
        lambda page: replace(page.metadata, access=access, content=content)
    )


def check_regular(path: Path) -> None:
    """Refuse a pipe or a device, which could be read for ever, and a link that leads nowhere."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        raise InputError("no such file") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be opened: {getattr(error, 'strerror', error)}") from None
    if not stat.S_ISREG(mode):
        raise InputError("not a regular file")


def _reader(path: Path) -> Callable[[Path], Picture]:
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(tiff.SIGNATURES):
        # Some RAW files show nothing but a preview until their maker note is read.
        is_raw = path.suffix.lower() in raw.SUFFIXES or raw.holds_sensor_data(path)
        return raw.read if is_raw else tiff.read
    if start[4:8] == b"ftyp":
        brands = {start[at : at + 4] for at in range(8, int.from_bytes(start[:4]) % 256, 4)}
        if brands & {b"avif", b"avis"}:
            return heif.read_avif
        return raw.read if b"crx " in brands else heif.read_heic
    readers = (reader for marks, reader in _READERS.items() if start.startswith(marks))
    return next(readers, pillow.read)


def _read_npy(path: Path) -> Picture:
    from_array(np.load(path, mmap_mode="r", allow_pickle=False))  # Refuses it before it is read.
    return from_array(np.load(path, allow_pickle=False))


_READERS: dict[tuple[bytes, ...], Callable[[Path], Picture]] = {
    (b"\x93NUM",): _read_npy,
    (fits.SIGNATURE, fits.GZIP): fits.read,
    jpegxl.SIGNATURES: jpegxl.read,
    raw.SIGNATURES: raw.read,
}
