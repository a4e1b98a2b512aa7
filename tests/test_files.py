import struct
import zlib

import numpy as np
import pytest
import tifffile
from helpers import photo, psnr, tensor
from PIL import Image, ImageCms, ImageOps

from unmar import InputError, files
from unmar.methods.fast.observations import Quantised

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
@pytest.mark.parametrize(
    ("suffix", "dtype"), [(".png", "u1"), (".PNG", "u2"), (".tif", "u2"), (".tiff", "f4")]
)
def test_pixels_and_profile_survive_a_round_trip(tmp_path, channels, suffix, dtype):
    pixels = (60000 * np.random.default_rng(0).random((3, 7, *channels))).astype(int).astype(dtype)
    files.write(
        tmp_path / f"a{suffix}", files.Picture(pixels, files.Metadata(PROFILE, dpi=(300, 300)))
    )
    back = files.read(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(back.pixels, pixels, strict=True)
    assert back.metadata.icc_profile == PROFILE
    assert back.metadata.dpi == pytest.approx((300, 300), abs=0.1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_orientation_is_applied_once(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"a{suffix}"
    exif[0x0112], exif[0x013B] = orientation, "An artist"
    Image.fromarray(photo()[:75, :117]).save(
        path, exif=exif, quality=20
    ) if suffix == ".jpg" else Image.fromarray(photo()[:75, :117]).save(path, exif=exif)
    picture = files.read(path)
    files.write(tmp_path / "b.png", picture)
    expected = ImageOps.exif_transpose(Image.open(path))
    np.testing.assert_array_equal(ImageOps.exif_transpose(Image.open(tmp_path / "b.png")), expected)
    if suffix == ".jpg":
        assert Image.open(tmp_path / "b.png").getexif()[0x013B] == "An artist"
        y = tensor(picture.pixels)
        on_its_grid = Quantised(picture.metadata.compression.operator(y.shape[-2:]), y).start()
        assert psnr(on_its_grid[..., 16:-16, 16:-16], y[..., 16:-16, 16:-16], peak=1) > 45


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("P", ".png"), ("1", ".png"), ("CMYK", ".jpg"), ("CMYK", ".tif"), ("P", ".tif")],
)
def test_other_colour_modes_read_as_they_look(tmp_path, mode, suffix):
    Image.fromarray(photo(side=32)).convert(mode).save(tmp_path / f"a{suffix}")
    expected = Image.open(tmp_path / f"a{suffix}").convert("L" if mode == "1" else "RGB")
    np.testing.assert_array_equal(files.read(tmp_path / f"a{suffix}").pixels, expected)


def test_a_planar_tiff_reads_like_an_interleaved_one(tmp_path):
    pixels = photo(side=20)
    tifffile.imwrite(
        tmp_path / "a.tif", pixels.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    )
    np.testing.assert_array_equal(files.read(tmp_path / "a.tif").pixels, pixels)


def test_premultiplied_alpha_is_undone(tmp_path):
    stored = np.array([[[16, 8, 0, 16], [0, 0, 0, 0], [9, 90, 200, 255]]], "u1")
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    expected = [[[255, 128, 0, 16], [0, 0, 0, 0], [9, 90, 200, 255]]]
    np.testing.assert_allclose(files.read(tmp_path / "a.tif").pixels, expected, atol=1)


def test_broken_files_name_their_fault(tmp_path):
    Image.fromarray(photo()).save(tmp_path / "good.png")
    whole = (tmp_path / "good.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 13000, 13500) + whole[24:29]
    (tmp_path / "cut.png").write_bytes(whole[:2000])
    (tmp_path / "page.jpg").write_text("<html>")
    (tmp_path / "page.tif").write_text("<html>")
    (tmp_path / "vast.png").write_bytes(
        whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    )
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    causes = {
        "cut.png": "truncated",
        "page.jpg": "not an image",
        "page.tif": "not an image",
        "vast.png": "limit of 175 megapixels",
        "pickle.npy": "cannot be decoded",
        "absent.png": "no such file",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            files.read(tmp_path / name)


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "f4"), ("a.jpg", "u2"), ("a.xyz", "u1")])
def test_a_type_that_would_lose_data_is_refused(tmp_path, name, dtype):
    with pytest.raises(InputError):
        files.write(tmp_path / name, files.Picture(np.zeros((4, 4), dtype)))
    assert not list(tmp_path.iterdir())
