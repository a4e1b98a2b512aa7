"""Reading image files, by their content and not their name."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from unmar.errors import InputError
from unmar.files import fits, pillow, tiff
from unmar.files.picture import MOST_PIXELS, Metadata, Picture, check_size, from_array, stacked

SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".heic", ".heif", ".bmp", ".gif"}
    | {".npy", *fits.SUFFIXES}
)


def read(path: Path | str) -> Picture:
    """Decode a file. Any failure is an InputError whose message says what is wrong with it."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            start = file.read(8)
        readers = (r for mark, r in _READERS.items() if mark in (start[:4], start[4:]))
        with warnings.catch_warnings(action="ignore"):
            return next(readers, pillow.read)(path)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError("no such file") from None
    except UnidentifiedImageError:
        raise InputError("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise InputError(f"larger than the limit of {MOST_PIXELS // 10**6} megapixels") from None
    except Exception as error:  # Each decoder has its own exceptions for a broken file.
        raise InputError(
            f"cannot be decoded: {getattr(error, 'strerror', None) or error}"
        ) from None


def _read_npy(path: Path) -> Picture:
    from_array(np.load(path, mmap_mode="r", allow_pickle=False))  # Refuses it before it is read.
    return from_array(np.load(path, allow_pickle=False))


def _read_heif(path: Path) -> Picture:
    """libheif turns each image upright, and scales 10 or 12 bits to 16."""
    import pi_heif

    file = pi_heif.open_heif(path, convert_hdr_to_8bit=False)
    check_size(sum(image.size[0] * image.size[1] for image in file))
    pages = []
    for image in file:
        pi_heif.set_orientation(image.info)
        metadata = Metadata(image.info.get("icc_profile"), image.info.get("exif"))
        pages.append(Picture(np.array(image), metadata))
    return stacked(pages)


_READERS = {
    **dict.fromkeys([b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"], tiff.read),
    b"\x93NUM": _read_npy,
    b"SIMP": fits.read,
    b"ftyp": _read_heif,
}
