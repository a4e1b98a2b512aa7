"""Files to arrays and back, with their metadata."""

from unmar.files.picture import MOST_PIXELS, Metadata, Picture, check_size, from_array, stacked
from unmar.files.pillow import from_pillow
from unmar.files.reading import SUFFIXES, read
from unmar.files.writing import check_writable, lossless_suffix, write

__all__ = [
    "MOST_PIXELS",
    "SUFFIXES",
    "Metadata",
    "Picture",
    "check_size",
    "check_writable",
    "from_array",
    "from_pillow",
    "lossless_suffix",
    "read",
    "stacked",
    "write",
]
