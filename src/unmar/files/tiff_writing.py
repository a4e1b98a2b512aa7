"""Writing TIFF files: tifffile writes the samples, and each directory is then completed."""

import io
from typing import Any, BinaryIO

import tifffile

from unmar.files import colour, exif, tiff_tags
from unmar.files.directories import Directories, Tree, append, point
from unmar.files.picture import Picture


def write(file: BinaryIO, picture: Picture, software: str) -> None:
    block = picture.metadata.exif or b""
    order, stream, trees = Directories(block).order, io.BytesIO(), list[Tree]()
    with tifffile.TiffWriter(stream, byteorder=">" if order == ">" else "<") as writer:
        for page in picture.pages:
            trees.append(tiff_tags.to_write(page, is_first=not trees))
            if len(trees) == 1 and (stack := picture.metadata.tiff.hyperstack):
                trees[0] |= stack.tags(picture.pages)
            if exif.maker_note(trees[-1]):  # Its offsets hold if its block starts the file.
                writer.filehandle.write(block[8:])
            options: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}}
            options |= {"software": software, "metadata": None}
            pixels = (
                page.pixels.reshape(page.pixels.shape[:2]) if page.channels == 1 else page.pixels
            )
            writer.write(pixels, **_labels(page), **options)
            if (mask := page.metadata.tiff.mask_for(page.pixels.shape)) is not None:
                writer.write(
                    mask, photometric="mask", subfiletype=tifffile.FILETYPE.MASK, **options
                )
                trees.append({})
    file.write(stream.getbuffer())
    written, link = Directories(stream.getbuffer()), 4
    offset = written.first
    for tree in trees:
        completed = append(file, order, {**written.tags(offset), **tree})
        following = file.tell() - 4
        point(file, order, link, completed)
        link, offset = following, written.following(offset) or 0


def _labels(page: Picture) -> dict[str, Any]:
    metadata, layout = page.metadata, page.metadata.tiff
    photometric = layout.photometric or ("rgb" if page.channels in (3, 4) else "minisblack")
    extras = [0] * (page.channels - 1) if page.channels > 4 else [2] * (1 - page.channels % 2)
    return {
        "photometric": photometric,
        "planarconfig": "contig" if page.channels > 1 else None,
        "extrasamples": layout.extra_samples or extras or None,
        "iccprofile": colour.profile(metadata, photometric != "rgb"),
        "resolution": metadata.dpi_below(2**32 - 1),
    }
