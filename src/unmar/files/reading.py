"""Reading image files."""

import warnings
from dataclasses import replace
from math import prod
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from unmar.blind.jpeg import Compression
from unmar.errors import InputError
from unmar.files.picture import Metadata, Picture

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".npy"})
MOST_PIXELS = 64_000_000
# Pillow opens more, but not all of them rightly: it reads FITS in the wrong byte order.
_PILLOW_FORMATS = "PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF"
_ORIENTATION = ExifTags.Base.Orientation
_SUBSAMPLINGS = {0: "4:4:4", 1: "4:2:2", 2: "4:2:0"}


def read(path: Path | str) -> Picture:
    """Decode a file. Any failure is an InputError whose message says what is wrong with it."""
    path = Path(path)
    reader = {".tif": _read_tiff, ".tiff": _read_tiff, ".npy": _read_npy}.get(path.suffix.lower())
    try:
        with warnings.catch_warnings(action="ignore"):
            return (reader or _read_other)(path)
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


def from_pillow(image: Image.Image) -> Picture:
    """The pixels of a Pillow image as grey or RGB, with alpha if it has any."""
    plain = image.mode in ("L", "RGB") and not image.has_transparency_data
    if plain or image.mode.startswith(("I", "F")):
        return _described(np.asarray(image), image)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return _described(np.asarray(image.convert(mode + "A" * image.has_transparency_data)), image)


def check_size(*sides: int) -> None:
    if prod(sides) > MOST_PIXELS:
        size = " x ".join(map(str, sides))
        raise InputError(f"{size} px is larger than the limit of {MOST_PIXELS // 10**6} megapixels")


def _read_other(path: Path) -> Picture:
    with Image.open(path, formats=_PILLOW_FORMATS) as image:
        if image.format == "TIFF":
            return _read_tiff(path)
        check_size(*image.size)
        # The extra frames of a camera's multi-picture JPEG are previews and gain maps.
        _check_single(1 if image.format == "MPO" else getattr(image, "n_frames", 1))
        picture = from_pillow(image)
        if image.format == "PNG":
            # Pillow, which has now checked the file, reduces 16-bit colour to 8 bits.
            deep = picture.pixels.ndim == 3 and _png_depth(path) == 16
            return _described(imagecodecs.png_decode(path.read_bytes()), image) if deep else picture
        return picture


def _png_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(25)[24]


def _read_tiff(path: Path) -> Picture:
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        check_size(page.imagewidth, page.imagelength)
        _check_single(sum(not other.aspage().is_reduced for other in file.pages) * page.imagedepth)
        if page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
            if page.dtype is not None and page.dtype.itemsize > 1:
                raise InputError(
                    "a TIFF of more than 8 bits must be RGB, or grey with black at zero"
                )
            with Image.open(path) as image:
                image.load()
                return from_pillow(image)
        pixels = page.asarray()
        pixels = np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels
        if page.extrasamples[:1] == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
            pixels = _straightened(pixels)
        in_inches = page.resolutionunit != tifffile.RESUNIT.NONE
        metadata = Metadata(page.iccprofile, dpi=page.get_resolution("inch") if in_inches else None)
        return Picture(_upright(pixels, page.tags.valueof(_ORIENTATION, 1)), metadata)


def _straightened(pixels: np.ndarray) -> np.ndarray:
    """Colours that were stored multiplied by alpha, divided by it again."""
    opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    alpha = pixels[..., -1:]
    colours = pixels[..., :-1] * (opaque / np.where(alpha > 0, alpha, opaque))
    colours = colours if opaque == 1 else colours.round().clip(0, opaque)
    return np.dstack([colours.astype(pixels.dtype), alpha])


def _read_npy(path: Path) -> Picture:
    mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    check_size(*sorted(mapped.shape)[-2:])
    return Picture(np.array(mapped))


def _described(pixels: np.ndarray, image: Image.Image) -> Picture:
    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))
    orientation = exif.pop(_ORIENTATION, 1)
    # A CMYK profile does not describe the RGB pixels that were made from it.
    profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
    metadata = Metadata(profile, exif.tobytes() if exif else None, image.info.get("dpi"))
    if isinstance(image, JpegImagePlugin.JpegImageFile) and image.mode in ("L", "RGB"):
        metadata = replace(metadata, compression=_compression(image, orientation))
    return Picture(_upright(pixels, orientation), metadata)


def _compression(image: JpegImagePlugin.JpegImageFile, orientation: int) -> Compression | None:
    """The file's tables and block grid as they lie in the upright image."""
    subsampling = (
        "4:4:4" if image.mode == "L" else _SUBSAMPLINGS.get(JpegImagePlugin.get_sampling(image))
    )
    tables = [image.quantization[layer[3]] for layer in image.layer]
    if (
        subsampling is None
        or tables[1:2] != tables[2:]
        or image.info.get("adobe_transform") == 0 < len(tables) - 1
    ):
        return None
    steps = np.reshape([tables[0], tables[-1]], (2, 8, 8)).clip(1)
    rows = -image.height % 16 if orientation in (3, 4, 6, 7) else 0
    columns = -image.width % 16 if orientation in (2, 3, 7, 8) else 0
    if orientation in (5, 6, 7, 8):
        return Compression(steps.swapaxes(1, 2), subsampling.replace("2:2", "4:0"), (columns, rows))
    return Compression(steps, subsampling, (rows, columns))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation: flip, then transpose."""
    pixels = pixels[::-1] if orientation in (3, 4, 6, 7) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 7, 8) else pixels
    return pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels


def _check_single(count: int) -> None:
    if count > 1:
        raise InputError(f"holds {count} pages or frames; save each as a file of its own")
