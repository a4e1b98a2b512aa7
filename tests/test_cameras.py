"""RAW, AVIF, JPEG XL, MPO and the rarer kinds of TIFF and FITS."""

import gzip
import pickle
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from astropy.io import fits
from helpers import photo, psnr, read, records, run
from PIL import ExifTags, Image

from unmar import InputError, files
from unmar.files.encoding import encode

pytestmark = pytest.mark.usefixtures("here")
CLEAN = photo(side=48)[:40]
GREY = CLEAN[..., 1]


def restored(line):
    (record,) = records(f"restore {line} --as none --noise 0")
    assert "error" not in record
    return record["output"]


def dng(path, light, orientation=1):
    """A sensor with sRGB's primaries behind an RGGB mosaic, under a preview as cameras save it."""
    rows, columns = np.indices(light.shape[:2])
    mosaic = (4095 * light[rows, columns, rows % 2 + columns % 2]).round().astype("u2")
    matrix = [32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570]
    first = [(50706, "B", 4, (1, 4, 0, 0)), (271, "s", 0, "A maker"), (272, "s", 0, "A camera")]
    first += [(50721, "2i", 9, [n for value in matrix for n in (value, 10_000)])]
    first += [(50728, "2I", 3, [1] * 6), (274, "H", 1, orientation)]
    sensor = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    with tifffile.TiffWriter(path) as file:
        file.write(CLEAN[:8, :8], subfiletype=1, subifds=1, extratags=first, metadata=None)
        file.write(mosaic, photometric="cfa", extratags=sensor, metadata=None)


@pytest.mark.parametrize(("name", "orientation"), [("a.DNG", 1), ("a.tif", 6)])
def test_raw_is_developed_to_sixteen_bits_of_srgb(name, orientation):
    rows, columns = np.indices((40, 48))
    light = np.dstack([0.1 + columns / 80, 0.2 + rows / 100, 0.3 + 0 * rows])
    dng(name, light, orientation)
    pixels = imagecodecs.imread(output := restored(f"{name} --format png"))
    expected = np.rot90(1.055 * light ** (1 / 2.4) - 0.055, -(orientation == 6))
    assert pixels.dtype == np.uint16
    assert np.abs(pixels / 65535 - expected)[4:-4, 4:-4].max() < 0.01
    exif = Image.open(output).getexif()
    assert (exif[ExifTags.Base.Model], exif.get(ExifTags.Base.Orientation, 1)) == ("A camera", 1)
    Path(name).write_bytes(Path(name).read_bytes()[:-1000])
    with pytest.raises(InputError, match="RAW file that is damaged"):
        files.read(name)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_avif_comes_out_upright_once(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, "An artist"
    Image.fromarray(CLEAN).save("a.png", exif=exif)
    Image.fromarray(CLEAN).save("a.avif", exif=exif, quality=100, subsampling="4:4:4", speed=10)
    assert psnr(files.read("a.avif").pixels, files.read("a.png").pixels) > 45


def test_an_avif_sequence_is_a_stack():
    frames = [Image.fromarray(np.roll(CLEAN, 9 * n, 0)) for n in range(3)]
    options = {"quality": 100, "subsampling": "4:4:4", "speed": 10}
    frames[0].save("a.avif", save_all=True, append_images=frames[1:], **options)
    assert psnr(tifffile.imread(restored("a.avif")), frames) > 45


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_avif_is_written_with_little_loss(channels):
    image = Image.fromarray(np.dstack([CLEAN, GREY])[..., :channels].squeeze())
    image.save("a.png")
    output = Image.open(restored("a.png --format avif"))
    assert psnr(output.convert("RGBA"), image.convert("RGBA")) > 38


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_jpeg_xl_goes_in_and_out_without_loss(channels, dtype, white):
    pixels = (white * np.random.default_rng(0).random((9, 7, channels))).astype(dtype).squeeze()
    Path("a.jxl").write_bytes(imagecodecs.jpegxl_encode(pixels, lossless=True, effort=1))
    files.write("b.jxl", picture := files.read("a.jxl"))
    np.testing.assert_array_equal(picture.pixels, pixels, strict=True)
    np.testing.assert_array_equal(imagecodecs.imread("b.jxl"), pixels, strict=True)


def test_a_ten_bit_jpeg_xl_keeps_its_brightness_and_frames_are_not_dropped():
    options = {"lossless": True, "effort": 1}
    deep = imagecodecs.jpegxl_encode(4 * CLEAN.astype("u2"), bitspersample=10, **options)
    Path("a.jxl").write_bytes(deep)
    assert np.abs(files.read("a.jxl").pixels / 65535 - CLEAN / 255.75).max() < 1e-4
    Path("b.jxl").write_bytes(imagecodecs.jpegxl_encode(np.stack([CLEAN, CLEAN]), **options))
    assert "several frames" in run("restore b.jxl").stderr


def test_both_views_of_an_mpo_are_restored_and_a_preview_is_not(here):
    (here / "in").mkdir()
    left, right = Image.fromarray(CLEAN), Image.fromarray(CLEAN[::-1])
    others = [right, left.resize((12, 10))]
    left.save("in/a.MPO", save_all=True, append_images=others, quality=100, subsampling=0)
    pages = tifffile.imread(restored("in"))
    assert pages.shape == (2, *CLEAN.shape)
    assert psnr(pages[1], CLEAN[::-1]) > 25


def test_a_jpeg_whose_gain_map_was_removed_is_read():
    image = Image.fromarray(CLEAN)
    image.save("a.jpg", "MPO", save_all=True, append_images=[image.convert("L")])
    whole = Path("a.jpg").read_bytes()
    Path("a.jpg").write_bytes(whole[: whole.rindex(b"\xff\xd8")])
    assert [page.pixels.shape for page in files.read("a.jpg").pages] == [CLEAN.shape]


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(250)])
def test_an_animated_png_keeps_its_frames_and_depth(gain):
    frames = np.stack([CLEAN, CLEAN[::-1], CLEAN[:, ::-1]]) * gain
    Path("a.png").write_bytes(imagecodecs.apng_encode(frames))
    np.testing.assert_array_equal([page.pixels for page in files.read("a.png").pages], frames)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_min_is_white_with_no_white_keeps_its_values_and_its_label(dtype):
    tifffile.imwrite("a.tif", values := 3 * GREY.astype(dtype) - 7, photometric="miniswhite")
    with tifffile.TiffFile(restored("a.tif")) as file:
        assert file.pages.first.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        np.testing.assert_array_equal(file.asarray(), values, strict=True)


@pytest.mark.parametrize(
    ("photometric", "extras"),
    [("rgb", (0,)), ("minisblack", (0,)), ("minisblack", (0, 0)), ("minisblack", (0, 0, 2))],
)
def test_extra_samples_keep_their_meaning(photometric, extras):
    pixels = np.dstack([CLEAN, GREY // 64])[..., : len(extras) + (3 if photometric == "rgb" else 1)]
    options = {"photometric": photometric, "extrasamples": extras, "planarconfig": "contig"}
    tifffile.imwrite("a.tif", pixels, **options)
    with tifffile.TiffFile(restored("a.tif")) as file:
        page = file.pages.first
        assert (page.photometric.name.lower(), page.extrasamples) == (photometric, extras)
        np.testing.assert_array_equal(page.asarray(), pixels)
    assert "neither colour nor alpha" in run("restore a.tif -o b.png").stderr
    assert encode(pixels, files.read("a.tif").metadata)[1].hidden is None


def test_a_mask_page_is_kept():
    with tifffile.TiffWriter("a.tif") as file:
        file.write(CLEAN, metadata=None)
        file.write(GREY > 90, photometric="mask", subfiletype=4, metadata=None)
    with tifffile.TiffFile(restored("a.tif")) as file:
        picture, mask = file.pages
        assert mask.is_mask
        np.testing.assert_array_equal(picture.asarray(), CLEAN)
        np.testing.assert_array_equal(mask.asarray(), GREY > 90)
    assert "mask page" in run("restore a.tif -o b.png").stderr


@pytest.mark.parametrize(
    ("peak", "stated", "most"), [(4095, None, 4095), (3000, 4095, 4095), (3000, None, 6000)]
)
def test_twelve_bits_stay_twelve_but_dim_stars_may_grow(peak, stated, most):
    pixels = (GREY / GREY.max() * peak).round().astype("u2")
    tifffile.imwrite("a.tif", pixels, extratags=[(281, "H", 1, stated)] if stated else [])
    tensor, encoding = encode(pixels, files.read("a.tif").metadata)
    assert encoding.pixels(2 * tensor).max() == most
    assert encoding.measure(torch.full_like(tensor, most / 4095), True) == pytest.approx(
        most / 65535
    )


def ragged_table():
    rows = np.array([np.arange(2), np.arange(5)], object)
    return fits.BinTableHDU.from_columns([fits.Column("spectrum", "PJ()", array=rows)])


def test_compressed_fits_stays_compressed(here):
    (here / "in").mkdir()
    fits.HDUList([fits.PrimaryHDU(GREY), ragged_table()]).writeto("in/m.31.fits.gz")
    (record,) = records("restore in -o out --as none --noise 0 --draws 1")
    assert (record["output"], record["draws"]) == ("out/m.31.fits.gz", ["out/m.31.draw1.fits.gz"])
    assert gzip.decompress(Path(record["output"]).read_bytes()).startswith(b"SIMPLE")
    np.testing.assert_array_equal(fits.getdata(record["output"]), GREY)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
def test_a_fits_file_survives_the_trip_to_a_worker(kind):
    deep = 200 * GREY.astype("u2")
    units = [fits.PrimaryHDU(), kind(deep, name="SCI"), ragged_table(), kind(deep + 1, name="DQ")]
    fits.HDUList(units).writeto("a.fits")
    files.write("b.fits", pickle.loads(pickle.dumps(files.read("a.fits"))))
    with fits.open("b.fits") as found:
        assert [row.tolist() for row in found[2].data["spectrum"]] == [[0, 1], [0, 1, 2, 3, 4]]
        np.testing.assert_array_equal(found["SCI"].data, deep)
        np.testing.assert_array_equal(found["DQ"].data, deep + 1)


def test_a_folder_can_be_written_in_another_format(here):
    (here / "in").mkdir()
    for name in "a.jpg", "b.png":
        Image.fromarray(CLEAN).save(f"in/{name}")
    found = records("restore in -o out --as none --format .JPG")
    assert [record["output"] for record in found] == ["out/a.jpg", "out/b.jpg"]
    assert psnr(read("out/b.jpg"), CLEAN) > 28
    for options, cause in ("--format doc", "use one of"), ("--format png -o c.tif", "contradicts"):
        assert cause in run(f"restore in/a.jpg {options}").stderr
