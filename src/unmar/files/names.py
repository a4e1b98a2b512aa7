"""The names of image files."""

from pathlib import Path

from unmar.files import fits, raw

_DOUBLE = (*fits.COMPRESSED_SUFFIXES, ".fits.fz")
SUFFIXES = frozenset(
    {".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".tif", ".tiff", ".webp", ".bmp"}
    | {".heic", ".heif", ".hif", ".avif", ".jxl", ".gif", ".npy"}
    | {*fits.SUFFIXES, *_DOUBLE, *raw.SUFFIXES}
)


def suffix_of(path: Path) -> str:
    """The suffix, which is two for a compressed FITS file."""
    double = "".join(path.suffixes[-2:])
    return double if double.lower() in _DOUBLE else path.suffix


def stem_of(path: Path) -> str:
    return path.name.removesuffix(suffix_of(path))


def beside(path: Path, ending: str) -> Path:
    """The path with `ending` in place of its suffix."""
    return path.with_name(stem_of(path) + ending)
