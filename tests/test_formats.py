"""Files made by other libraries go through the command, and are read back by those libraries."""

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from helpers import photo, psnr, read, recorded, records, run
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

import unmar
from unmar import files

pytestmark = pytest.mark.usefixtures("here")
CLEAN = photo(side=96)[:80]
GREY = photo("camera", 96)[:80]


def restored(line):
    (record,) = records(f"restore {line}")
    return record["output"]


def test_a_twelve_bit_jpeg_keeps_its_depth_and_its_brightness(here):
    (here / "a.jpg").write_bytes(
        imagecodecs.jpeg8_encode(16 * CLEAN.astype("u2"), 98, bitspersample=12)
    )
    pixels = imagecodecs.imread(restored("a.jpg"))
    assert pixels.dtype == np.uint16
    assert psnr(pixels / 257, CLEAN) > 30


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic_comes_out_upright_once(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, "An artist"
    pillow_heif.from_pillow(Image.fromarray(CLEAN)).save("a.HEIC", quality=95, exif=exif.tobytes())
    output = Image.open(restored("a.HEIC"))
    assert output.getexif()[ExifTags.Base.Artist] == "An artist"
    assert psnr(ImageOps.exif_transpose(output), np.rot90(CLEAN, -(orientation == 6))) > 28


def test_the_content_decides_the_format_and_not_the_name():
    Image.fromarray(CLEAN).save("a.jpg", "TIFF")
    Image.fromarray(CLEAN).save("no suffix", "WEBP", lossless=True)
    Image.fromarray(CLEAN).save("b.tif", "BMP")
    for name in "a.jpg", "no suffix", "b.tif":
        np.testing.assert_array_equal(files.read(name).pixels, CLEAN)


def test_exif_survives_in_a_tiff():
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = "A camera"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2001:02:03 04:05:06"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    Image.fromarray(CLEAN).save("a.png", exif=exif)
    with tifffile.TiffFile(restored(restored("a.png -o b.tif"))) as file:
        tags = file.pages.first.tags
        assert tags["Model"].value == "A camera"
        assert tags["ExifTag"].value["DateTimeOriginal"] == "2001:02:03 04:05:06"
        assert tags["GPSTag"].value["GPSLatitudeRef"] == "N"


@pytest.mark.parametrize("photometric", ["miniswhite", "separated"])
def test_deep_tiffs_of_ink_read_as_they_look(photometric):
    light = 257 * (GREY if photometric == "miniswhite" else CLEAN).astype("u2")
    ink = 65535 - light if light.ndim == 2 else np.dstack([65535 - light, 0 * light[..., 0]])
    tifffile.imwrite("a.tif", ink, photometric=photometric)
    np.testing.assert_array_equal(files.read("a.tif").pixels, light, strict=True)


def test_twelve_bits_in_a_sixteen_bit_file_keep_their_range():
    noisy = 16 * recorded(GREY, 0.06).astype("u2")
    tifffile.imwrite("a.tif", noisy)
    pixels = tifffile.imread(restored("a.tif"))
    assert pixels.dtype == np.uint16
    assert psnr(pixels / 16, GREY) > psnr(noisy / 16, GREY) + 5


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}])
def test_a_stack_is_restored_page_by_page(options):
    stack = np.stack([GREY, recorded(GREY, 0.08), *[GREY[::-1]] * 3])
    tifffile.imwrite("a.tif", stack, **options)
    (record,) = records("restore a.tif --uncertainty")
    expected = [unmar.restore(page).image for page in stack]
    np.testing.assert_array_equal(tifffile.imread(record["output"]), expected)
    assert tifffile.imread(record["std"]).shape == stack.shape
    assert [page["noise"] > 0.05 for page in record["pages"]] == [False, True, False, False, False]
    np.testing.assert_array_equal(unmar.restore(stack).image, expected)
    assert "5 pages" in run("restore a.tif -o a.png").stderr


def test_no_frame_of_an_animation_is_lost():
    first, *rest = (Image.fromarray(np.roll(GREY, n, 0)) for n in range(3))
    first.save("a.gif", save_all=True, append_images=rest)
    with tifffile.TiffFile(restored("a.gif")) as file:
        frames = [np.atleast_3d(page.asarray())[..., 0] for page in file.pages]
    np.testing.assert_array_equal(frames, [first, *rest])


def test_fits_keeps_its_units_header_and_tables_and_nan_is_filled():
    flux = (GREY * 1e-17 - 4e-16).astype(">f4")
    holed = np.where(np.random.default_rng(0).random(flux.shape) < 0.1, np.nan, flux)
    header = WCS({"CRPIX1": 7.0, "CRPIX2": 9.0, "CDELT1": 0.1, "CDELT2": 0.2}).to_header()
    header["OBJECT"] = "M 0"
    table = fits.BinTableHDU.from_columns([fits.Column("time", "E", array=[1.0, 2.0])])
    fits.HDUList([fits.PrimaryHDU(holed, header), table]).writeto("a.FITS")
    (record,) = records("restore a.FITS")
    assert record["damage"] == ["missing"]
    with fits.open(record["output"], checksum=True) as units:
        assert (units[0].header["OBJECT"], units[0].data.dtype) == ("M 0", flux.dtype)
        assert psnr((units[0].data + 4e-16) * 1e17, GREY) > 33
        assert units[1].data["time"].tolist() == [1, 2]
    larger = WCS(fits.getheader(restored("a.FITS --scale 2 -o b.fits")))
    corner = [[-0.5, -0.5]]
    np.testing.assert_allclose(
        larger.wcs_pix2world(corner, 0), WCS(header).wcs_pix2world(corner, 0)
    )


@pytest.mark.parametrize("scaled", [False, True])
def test_a_fits_cube_of_integers_keeps_its_physical_values(scaled):
    cube = 200 * np.stack([GREY, GREY[::-1]]).astype("u2")
    unit = fits.PrimaryHDU(cube.astype("f8") if scaled else cube)
    if scaled:
        unit.scale("int16", bscale=2, bzero=30000)
    unit.writeto("a.fits")
    np.testing.assert_array_equal(fits.getdata(restored("a.fits")), cube)


def test_colour_under_transparency_is_not_damage():
    alpha = np.full(CLEAN.shape[:2], 255, "u1")
    alpha[20:26, 10:80] = alpha[10:70, 40:45] = 0
    pixels = np.dstack([np.where(alpha[..., None] > 0, CLEAN // 2 + 90, 0), alpha])
    Image.fromarray(pixels).save("a.png")
    np.testing.assert_array_equal(read(restored("a.png")), pixels)


@settings(max_examples=15)
@given(
    shape=st.tuples(st.integers(24, 70), st.integers(24, 70)),
    channels=st.sampled_from([1, 2, 3, 4]),
    black=st.integers(0, 20),
)
def test_copies_of_one_image_in_three_types_agree(shape, channels, black):
    pixels = recorded(np.dstack([CLEAN, GREY]), 0.06)[: shape[0], : shape[1], :channels].copy()
    pixels[:black], pixels[-1, -1] = 0, 255
    copies = (pixels, 255), (257 * pixels.astype("u2"), 65535), (pixels.astype("f4") / 255, 1)
    first, *others = (unmar.restore(copy).image / white for copy, white in copies)
    for other in others:
        assert other.shape == pixels.shape
        assert np.abs(other.clip(0, 1) - first).max() < 1 / 255
