"""Files to arrays and back, with their metadata."""

from unmar.files.names import SUFFIXES, beside, stem_of, suffix_of
from unmar.files.picture import (
    MOST_PAGES,
    MOST_PIXELS,
    Metadata,
    Picture,
    Place,
    check_size,
    from_array,
    places_of,
    stacked,
)
from unmar.files.pillow import from_pillow
from unmar.files.reading import check_regular, read
from unmar.files.writing import (
    check_writable,
    format_of,
    left_out,
    lossless_suffix,
    write,
    write_to,
)

__all__ = [
    "MOST_PAGES",
    "MOST_PIXELS",
    "SUFFIXES",
    "Metadata",
    "Picture",
    "Place",
    "beside",
    "check_regular",
    "check_size",
    "check_writable",
    "format_of",
    "from_array",
    "from_pillow",
    "left_out",
    "lossless_suffix",
    "places_of",
    "read",
    "stacked",
    "stem_of",
    "suffix_of",
    "write",
    "write_to",
]
