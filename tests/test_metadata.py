"""Metadata goes through the command, and is read back by Pillow, tifffile and astropy."""

import io
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pyjpegxl
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from helpers import photo, psnr, records, run
from PIL import Image, ImageCms, ImageOps, IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from unmar import files
from unmar.files.encoding import encode

pytestmark = pytest.mark.usefixtures("here")
CLEAN = photo(side=32)[:24]
AUTHOR, THUMBNAIL = "© José 写真".encode(), b"\xff\xd8an old, uncropped thumbnail\xff\xd9"
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF><rdf:Description {}>'
    "<dc:creator>José</dc:creator>{}</rdf:Description></rdf:RDF></x:xmpmeta>"
)
IPTC = b"\x1c\x02\x00\x00\x02\x00\x04\x1c\x02\x78\x00\x05Jos\xc3\xa9"
P3 = 0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06


def restored(line):
    (record,) = records(f"restore {line} --as none --noise 0")
    assert "error" not in record
    return record["output"]


def enlarged(source, target, scale):
    picture = files.read(source)
    size = [round(scale * side) for side in picture.pixels.shape[1::-1]]
    pixels = np.asarray(Image.fromarray(picture.pixels).resize(size))
    files.write(target, files.Picture(pixels, picture.metadata.restored(scale)))


def camera_exif(order=">", orientation=1, extra=()):
    """A block laid out as a camera does it, whose maker note points into the block."""

    def directory(entries, following=0):
        rows = (
            struct.pack(f"{order}HHI", *entry[:3])
            + (struct.pack(f"{order}H2x" if entry[1] == 3 else f"{order}I", entry[3]))
            for entry in sorted(entries)
        )
        count, link = struct.pack(f"{order}H", len(entries)), struct.pack(f"{order}I", following)
        return count + b"".join(rows) + link

    first = [(Base.Orientation, 3, 1, orientation), (Base.Artist, 2, len(AUTHOR) + 1, 200)]
    first += [(IFD.Exif, 4, 1, 300), (IFD.GPSInfo, 4, 1, 400), (Base.ResolutionUnit, 3, 1, 2)]
    first += [(Base.XResolution, 5, 1, 240), (Base.YResolution, 5, 1, 248)]
    first = [entry for entry in first if entry[0] not in {e[0] for e in extra}] + list(extra)
    sizes = [(Base.ExifImageWidth, 3, 1, 32), (Base.ExifImageHeight, 3, 1, 24)]
    parts = {
        0: (b"MM\0*" if order == ">" else b"II*\0") + struct.pack(f"{order}I", 8),
        8: directory(first, 600),
        200: AUTHOR,
        240: struct.pack(f"{order}4I", 300, 1, 300, 1),
        300: directory([*sizes, (IFD.MakerNote, 7, 40, 500)]),
        400: directory([(GPS.GPSAltitude, 5, 1, 240)]),
        500: directory([(6, 2, 12, 520)]),
        520: b"a lens name\0",
        600: directory([(0x201, 4, 1, 700), (0x202, 4, 1, len(THUMBNAIL))]),
        700: THUMBNAIL,
    }
    block = bytearray(700)
    for at, part in parts.items():
        block[at : at + len(part)] = part
    return b"Exif\0\0" + bytes(block)


def with_segment(path, marker, content):
    whole = Path(path).read_bytes()
    segment = struct.pack(">BBH", 255, marker, len(content) + 2) + content
    Path(path).write_bytes(whole[:2] + segment + whole[2:])


def stored(path):
    """The bytes that EXIF offsets count from, the EXIF, and the XMP."""
    if path.endswith(".jxl"):
        about = pyjpegxl.probe_file(path)
        block, packet = about.exif[4:], about.xmp
    else:
        image = Image.open(path)
        block = Path(path).read_bytes() if path.endswith(".tif") else image.info["exif"]
        packet = image.info.get("xmp")
    (exif := Image.Exif()).load(block)
    return block.removeprefix(b"Exif\0\0"), exif, packet


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "webp", "avif", "jxl"])
def test_text_and_maker_notes_are_kept_and_the_thumbnail_is_not(order, suffix):
    packet = XMP.format("", "").encode()
    Image.fromarray(CLEAN).save("a.jpg", exif=camera_exif(order, 6), xmp=packet)
    for source in "a.jpg", restored("a.jpg -o through.tif"):
        block, exif, xmp = stored(restored(f"{source} --format {suffix}"))
        assert exif[Base.Artist].encode("latin-1") == AUTHOR
        assert (exif.get(Base.Orientation, 1), xmp) == (1, packet)
        assert exif.get_ifd(IFD.GPSInfo)[GPS.GPSAltitude] == 300
        details = exif.get_ifd(IFD.Exif)
        assert (details[Base.ExifImageWidth], details[Base.ExifImageHeight]) == (24, 32)
        (at,) = struct.unpack_from(f"{order}I", details[IFD.MakerNote], 10)
        assert block[at : at + 11] == b"a lens name"
        assert THUMBNAIL[2:-2] not in block
        assert not exif.get_ifd(IFD.IFD1)


def test_a_heic_loses_its_old_thumbnail_and_keeps_its_xmp():
    old = "<xmp:Thumbnails><xmpGImg:image>/9j/old</xmpGImg:image></xmp:Thumbnails>"
    packet = XMP.format('hdrgm:Version="1.0"', old).encode()
    pillow_heif.from_pillow(Image.fromarray(CLEAN)).save("a.heic", exif=camera_exif(), xmp=packet)
    assert THUMBNAIL in Path("a.heic").read_bytes()
    block, _, xmp = stored(restored("a.heic"))
    assert AUTHOR in block
    assert THUMBNAIL[2:-2] not in block
    assert xmp == XMP.format("", "").replace(" >", ">").encode()


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_sizes_and_resolution_follow_the_scale(suffix):
    stated = 'exif:PixelXDimension="32" tiff:XResolution="300/1"'
    packet = XMP.format(stated, "<exif:PixelYDimension>24</exif:PixelYDimension>")
    Image.fromarray(CLEAN).save("a.jpg", exif=camera_exif(), xmp=packet.encode())
    enlarged("a.jpg", f"b.{suffix}", 1.5)
    _, exif, xmp = stored(f"b.{suffix}")
    details = exif.get_ifd(IFD.Exif)
    assert (details[Base.ExifImageWidth], details[Base.ExifImageHeight]) == (48, 36)
    assert exif[Base.XResolution] == exif[Base.YResolution] == 450
    assert xmp.decode() == packet.replace('"32"', '"48"').replace("24", "36").replace("300", "450")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(
    "form", [('tiff:Orientation="6"', ""), ("", "<tiff:Orientation>6</tiff:Orientation>")]
)
def test_an_orientation_in_xmp_is_applied_once(suffix, form):
    packet, texts = XMP.format(*form), PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", packet)
    options = {"xmp": packet.encode(), "pnginfo": texts, "tiffinfo": {700: packet.encode()}}
    Image.fromarray(CLEAN).save(f"a.{suffix}", quality=100, subsampling=0, lossless=True, **options)
    output = Image.open(restored(f"a.{suffix} -o b.png"))
    assert output.size == (24, 32)
    assert psnr(ImageOps.exif_transpose(output), np.rot90(CLEAN, -1)) > 35


def test_iptc_and_a_comment_go_through_png_and_tiff_back_to_jpeg():
    Image.fromarray(CLEAN).save("a.jpg", comment="née".encode("latin-1"))
    resource = b"8BIM\x04\x04\0\0" + struct.pack(">I", len(IPTC)) + IPTC + b"\0"
    with_segment("a.jpg", 0xED, b"Photoshop 3.0\0" + resource)
    png = restored("a.jpg")
    assert Image.open(png).text["Comment"] == "née"
    assert Image.open(restored("a.jpg -o c.jpg")).info["comment"] == b"n\xe9e"
    for path in restored(f"{png} -o b.tif"), restored("b.tif -o b.jpg"):
        assert IptcImagePlugin.getiptcinfo(Image.open(path))[2, 120] == "José".encode()
    said = run("restore a.jpg --format webp --as none --json").stderr
    assert "WebP has no place for the input's IPTC, comment" in said


def test_png_text_is_kept_even_after_the_pixels():
    texts = {"Author": "© José", "Title": "写真", "dpi": "high", "icc_profile": "none"}
    info = PngImagePlugin.PngInfo()
    for name, text in texts.items():
        info.add_text(name, text, zip=True)
    Image.fromarray(CLEAN).save("a.png", pnginfo=info)
    whole, late = Path("a.png").read_bytes(), io.BytesIO()
    PngImagePlugin.putchunk(late, b"tEXt", b"Late\0yes")
    Path("a.png").write_bytes(whole[:-12] + late.getvalue() + whole[-12:])
    expected = texts | {"Late": "yes", "Software": "unmar, format 1"}
    assert Image.open(restored("a.png")).text == expected


@pytest.mark.parametrize("kind", [1, 2, 3, 4, 5, 7, 10, 11, 99])
@pytest.mark.parametrize("code", [Base.XResolution, Base.Orientation, Base.Make, IFD.GPSInfo])
def test_one_irregular_exif_tag_costs_nothing_else(kind, code):
    for count, value in (0, 0), (1, 0), (1, 9999), (3, 240), (2**31, 240):
        Image.fromarray(CLEAN).save("a.jpg")
        with_segment("a.jpg", 0xE1, camera_exif("<", extra=[(code, kind, count, value)]))
        picture = files.read("a.jpg")
        assert picture.pixels.shape == CLEAN.shape
        for name in "b.png", "b.tif", "b.jpg", "b.webp":
            files.write(name, files.Picture(picture.pixels, picture.metadata.restored(2)))
            assert AUTHOR in Path(name).read_bytes()


def test_a_zeroed_exif_block_is_no_fault():
    Image.fromarray(CLEAN).save("a.jpg")
    with_segment("a.jpg", 0xE1, b"Exif\0\0" + bytes(300))
    assert Image.open(restored("a.jpg")).size == (32, 24)


def test_exif_of_over_64_kb_goes_into_a_jpeg_and_such_xmp_is_refused():
    exif = Image.Exif()
    exif[Base.ImageDescription], exif[Base.Artist] = "long " * 30_000, "An artist"
    Image.fromarray(CLEAN).save("a.png", exif=exif)
    assert dict(Image.open(restored("a.png -o b.jpg")).getexif()) == dict(exif)
    Image.fromarray(CLEAN).save("c.webp", xmp=XMP.format("", " " * 70_000).encode())
    assert "over 64 KB" in run("restore c.webp -o d.jpg").stderr


def on_screen(path):
    image = Image.open(path)
    profile, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    return np.asarray(ImageCms.profileToProfile(image, profile, screen, 1, outputMode="RGB"))


def srgb(light):
    light = light.clip(0, 1)
    return 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def from_p3(light):
    """The matrix is that of CSS Color 4."""
    matrix = [[1.22494, -0.22494, 0], [-0.04206, 1.04206, 0], [-0.01964, -0.07864, 1.09827]]
    return srgb(light @ np.transpose(matrix))


def png_chunks(path):
    whole, at, found = Path(path).read_bytes(), 8, {}
    while at < len(whole):
        (size,) = struct.unpack_from(">I", whole, at)
        found[whole[at + 4 : at + 8]], at = whole[at + 8 : at + 8 + size], at + size + 12
    return found


def test_colour_that_a_png_states_without_a_profile_looks_the_same():
    chunks = {b"gAMA": struct.pack(">I", 55556)}
    chunks[b"cHRM"] = struct.pack(">8I", *(round(1e5 * n) for n in P3))
    info = PngImagePlugin.PngInfo()
    for kind, content in chunks.items():
        info.add(kind, content)
    Image.fromarray(CLEAN).save("a.png", pnginfo=info)
    assert png_chunks(restored("a.png --strip-metadata")).items() >= chunks.items()
    for suffix in "tif", "webp":
        seen = on_screen(restored(f"a.png --format {suffix}"))
        assert np.abs(seen - from_p3((CLEAN / 255) ** 1.8)).max() < 2


def test_a_wide_gamut_heic_looks_the_same():
    points = {"color_primaries": 12, "transfer_characteristics": 4, "matrix_coefficients": 6}
    pillow_heif.from_pillow(Image.fromarray(CLEAN)).save("a.heic", quality=100, **points)
    output = restored("a.heic")
    assert png_chunks(output)[b"cICP"] == bytes([12, 4, 0, 1])
    light = (np.asarray(Image.open(output)) / 255) ** 2.2
    assert np.abs(on_screen(output) - from_p3(light)).max() < 2


@pytest.mark.parametrize("transfer", [16, 18])
def test_an_hdr_picture_stays_hdr_through_other_formats(transfer):
    deep = 4 * CLEAN.astype("u2")
    options = {"bitspersample": 10, "primaries": 9, "transfer": transfer, "speed": 10}
    Path("a.avif").write_bytes(imagecodecs.avif_encode(deep, 100, **options))
    for source in "a.avif", restored("a.avif -o b.tif"), restored("a.avif -o c.jxl"):
        output = restored(f"{source} --format png")
        assert png_chunks(output)[b"cICP"] == bytes([9, transfer, 0, 1])
        assert np.abs(imagecodecs.imread(output) / 65535 - deep / 1023).max() < 1e-4


def test_adobe_rgb_that_only_exif_states_gets_a_profile():
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.ColorSpace: 65535, IFD.Interop: {1: "R03"}}
    Image.new("RGB", (8, 8), (144, 128, 64)).save("a.jpg", exif=exif, quality=100)
    light = (np.array([144, 128, 64]) / 255) ** 2.2
    matrix = [[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]]
    assert np.abs(on_screen(restored("a.jpg")) - srgb(matrix @ light)).max() < 2


def test_a_grey_profile_becomes_an_rgb_one_in_webp():
    grey = CLEAN[..., 1]
    Image.fromarray(grey).save("a.png", icc_profile=imagecodecs.cms_profile("gray", gamma=1.5))
    seen = on_screen(restored("a.png -o b.webp"))
    assert np.abs(seen - srgb((grey[..., None] / 255) ** 1.5)).max() < 2


def geotiff(pixels, raster_type=1, **options):
    keys = 1, 1, 0, 2, 1025, 0, 1, raster_type, 3072, 0, 1, 32633
    tags = [(33550, "d", 3, (10, 20, 0)), (33922, "d", 6, (0, 0, 0, 5000, 9000, 0))]
    tags += [(34735, "H", 12, keys), (34737, "s", 0, "WGS 84|"), (42113, "s", 0, "-9999")]
    tags += [(Base.Copyright, "s", 0, AUTHOR), (42112, "s", 0, "<GDALMetadata/>")]
    tifffile.imwrite("a.tif", pixels, extratags=tags, **options)
    return [tag[0] for tag in tags]


@pytest.mark.parametrize("options", [{}, {"bigtiff": True}, {"byteorder": ">"}])
def test_geotiff_tags_are_kept(options):
    codes = geotiff(CLEAN[..., 0].astype("f4"), **options)
    with tifffile.TiffFile("a.tif") as old, tifffile.TiffFile(restored("a.tif")) as new:
        for code in codes:
            assert new.pages.first.tags[code].value == old.pages.first.tags[code].value


@pytest.mark.parametrize(("raster_type", "corner"), [(1, 0), (2, -0.5)])
def test_an_enlarged_geotiff_covers_the_same_ground(raster_type, corner):
    def corners(path):
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            step, tie = (np.array(page.tags[code].value) for code in (33550, 33922))
            places = np.array([[0, 0], page.shape[::-1]]) + corner
            return tie[3:5] + (places - tie[:2]) * step[:2] * [1, -1]

    geotiff(CLEAN[:23, :, 0], raster_type)
    enlarged("a.tif", "b.tif", 1.5)
    np.testing.assert_allclose(corners("b.tif"), corners("a.tif"))


def test_no_data_is_missing_to_the_methods_and_no_data_again_afterwards():
    heights = CLEAN[..., 0].astype("f4")
    heights[:5] = -9999
    geotiff(heights)
    picture = files.read("a.tif")
    tensor, encoding = encode(picture.pixels, picture.metadata)
    assert tensor.min() >= 0
    np.testing.assert_array_equal(encoding.invalid, heights == -9999)
    np.testing.assert_allclose(encoding.pixels(tensor), heights, atol=1e-4)


def test_an_imagej_stack_keeps_its_axes_calibration_and_labels():
    about = {"axes": "TZYX", "unit": "um", "Labels": list("abcdef")}
    stack = np.stack([CLEAN[..., 0]] * 6).reshape(2, 3, 24, 32)
    tifffile.imwrite("a.tif", stack, imagej=True, resolution=(4, 4), metadata=about)
    with tifffile.TiffFile(restored("a.tif")) as file:
        assert (file.series[0].axes, file.pages.first.resolution) == ("TZYX", (4, 4))
        assert file.imagej_metadata["Labels"] == about["Labels"]
        np.testing.assert_array_equal(file.asarray(), stack)


def test_a_rotated_fits_image_keeps_its_sky_at_a_fractional_scale():
    cards = {"CRPIX1": 7.0, "CRPIX2": 9.0, "CDELT1": 0.1, "CDELT2": 0.2}
    header = fits.Header(cards | {"PC1_1": 0.8, "PC1_2": -0.6, "PC2_1": 0.6, "PC2_2": 0.8})
    fits.writeto("a.fits", CLEAN[:23, :, 0], header)
    enlarged("a.fits", "b.fits", 1.5)
    np.testing.assert_allclose(
        *(WCS(fits.getheader(f"{name}.fits")).calc_footprint(center=False) for name in "ab")
    )


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.fits"])
def test_stripping_leaves_only_how_to_show_the_pixels(name):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    texts, packet = PngImagePlugin.PngInfo(), XMP.format("", "").encode()
    texts.add_text("Author", "José")
    options = {"exif": camera_exif(orientation=6), "icc_profile": profile, "pnginfo": texts}
    if name == "a.fits":
        fits.writeto(name, CLEAN[..., 0], fits.Header({"OBSERVER": "Jose"}))
    elif name == "a.tif":
        geotiff(CLEAN, iccprofile=profile)
    else:
        Image.fromarray(CLEAN).save(name, xmp=packet, comment="José", **options)
    assert b"Jos" in Path(restored(name)).read_bytes()
    output = restored(f"{name} --strip-metadata --draws 1")
    assert Path(output).suffix == Path(name.replace("jpg", "png")).suffix
    for path in Path().glob("a.restored*"):
        assert not any(secret in path.read_bytes() for secret in (b"Jos", b"WGS", b"eXIf"))
    if name != "a.fits":
        image = Image.open(output)
        assert image.info["icc_profile"] == profile
        assert image.size == ((32, 24) if name == "a.tif" else (24, 32))
