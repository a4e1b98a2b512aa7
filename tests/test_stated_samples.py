"""What a TIFF states about its samples reaches the methods."""

import numpy as np
import pytest
import tifffile
from helpers import photo, psnr, records, run
from PIL import Image

import unmar

pytestmark = pytest.mark.usefixtures("here")
GREY = photo("camera", 48)


def test_no_data_stays_no_data_and_does_not_leak_into_its_neighbours():
    heights = GREY.astype("f4")
    heights[:9] = -9999
    tifffile.imwrite("a.tif", heights, extratags=[(42113, "s", 0, "-9999")])
    (record,) = records("restore a.tif --scale 2 --report")
    larger = tifffile.imread(record["output"])
    assert (larger[:18] == -9999).all()
    assert psnr(larger[18:].reshape(39, 2, 48, 2).mean((1, 3)), GREY[9:]) > 25


def test_a_stated_depth_of_twelve_bits_is_not_exceeded():
    star = np.full((32, 32), 100, "u2")
    star[15:18, 15:18] = 3000
    tifffile.imwrite("a.tif", star, extratags=[(281, "H", 1, 4095)])
    result = unmar.restore("a.tif", psf=np.ones((3, 3)), method="tikhonov", noise=1e-5)
    assert result.image.max() == 4095


def test_save_can_strip_metadata():
    Image.fromarray(GREY).save("a.jpg", comment="private")
    unmar.restore("a.jpg", damage="none").save("b.png", strip_metadata=True)
    assert "Comment" not in Image.open("b.png").text


def test_degrade_replaces_its_own_result():
    Image.fromarray(GREY).save("a.png")
    assert [run(f"degrade a.png --drop 0.1 --seed {n}").exit_code for n in (1, 2)] == [0, 0]
