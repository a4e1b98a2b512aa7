"""Files to arrays and back, with their metadata."""

from unmar.files.picture import Metadata, Picture
from unmar.files.reading import MOST_PIXELS, SUFFIXES, from_pillow, read
from unmar.files.writing import check_writable, lossless_suffix, write

__all__ = [
    "MOST_PIXELS",
    "SUFFIXES",
    "Metadata",
    "Picture",
    "check_writable",
    "from_pillow",
    "lossless_suffix",
    "read",
    "write",
]
