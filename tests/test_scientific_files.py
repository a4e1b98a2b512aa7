"""FITS, OME-TIFF and ImageJ files keep their meaning, as astropy and tifffile read it."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from helpers import records, run
from PIL import Image
from specimens import beads, cell, counted, gaussian, rms

pytestmark = pytest.mark.usefixtures("here")
TRUTH = cell(side=48)[:37]
COUNTS = counted(TRUTH).astype("f4")
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 30.0, "CRVAL2": 50.0}
CENTRE = {"CRPIX1": 7.0, "CRPIX2": 20.0}
STEPS = {"CDELT1": -1e-3, "CDELT2": 2e-3}
MATRIX = {"1_1": -8e-4, "1_2": 6e-4, "2_1": 6e-4, "2_2": 8e-4}
PC, CD = ({kind + key: x for key, x in MATRIX.items()} for kind in ("PC", "CD"))
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2}
SIP |= {"A_2_0": 1e-3, "A_1_1": 2e-3, "B_0_2": -2e-3, "B_2_0": 1e-3}
HYPERSTACK = counted(np.broadcast_to(cell(900, 24)[:20], (2, 3, 2, 20, 24))).astype("u2")


def restored(line):
    (record,) = records(f"restore {line}")
    assert "error" not in record, record
    return record


def test_the_command_takes_the_content_the_detector_and_the_method():
    tifffile.imwrite("a.tif", (COUNTS // 2 + 100).astype("u1"))
    np.save("psf.npy", gaussian(1, 1))
    for content in "photo", "measurement":
        assert records(f"identify a.tif --content {content}")[0]["content"] == content
    detector = "--gain 2 --read-noise 0.5 --offset 100"
    record = restored(f"a.tif {detector} --psf psf.npy --method richardson-lucy")
    assert (record["content"], record["details"]["plain"]) == ("measurement", True)
    (channel,) = record["channels"]
    assert channel["gain"] == pytest.approx(2)
    assert channel["noise"] ** 2 == pytest.approx((channel["level"] - 100) / 2 + 0.25**2)


def test_companion_planes_are_never_restored():
    names = "VAR_POISSON VAR_RNOISE VARIANCE ERROR ERR IVAR STAT CON WHT DQ MASK weight SCI_ERR"
    planes = [fits.ImageHDU(COUNTS + n, name=name) for n, name in enumerate(names.split())]
    planes.append(fits.ImageHDU(COUNTS, fits.Header({"HDUCLAS2": "QUALITY"}), name="CHIP1.Q"))
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(COUNTS, name="SCI"), *planes]).writeto("a.fits")
    with fits.open(restored("a.fits")["output"]) as units:
        assert rms(units["SCI"].data - TRUTH) < 0.5 * rms(COUNTS - TRUTH)
        for old, new in zip(planes, units[2:], strict=True):
            np.testing.assert_array_equal(new.data, old.data)


@pytest.mark.parametrize(("name", "power"), [("VAR", 1), ("ERR", 0.5), ("IVAR", -1)])
def test_a_variance_plane_gives_the_noise_of_each_pixel(name, power):
    std = np.where(np.arange(48) < 30, 2.0, 12.0) * np.ones_like(TRUTH)
    values = TRUTH + std * np.random.default_rng(0).standard_normal(std.shape)
    plane = fits.ImageHDU(std ** (2 * power), name=name)
    fits.HDUList([fits.PrimaryHDU(values), plane]).writeto("a.fits")
    record = restored("a.fits --uncertainty")
    assert record["noise"] == pytest.approx(2)
    error, found = (
        fits.getdata(record["output"]) - TRUTH,
        fits.getdata(record["output"], "UNMAR_STD"),
    )
    assert rms(error[:, :28]) < 1.4
    assert rms(error[:, 32:]) < 5
    assert found[:, 34:].mean() > 1.5 * found[:, :26].mean()


def test_each_chip_takes_the_errors_of_its_own_version():
    chips = [fits.ImageHDU(COUNTS, name="SCI", ver=n) for n in (1, 2)]
    errors = [fits.ImageHDU(0 * COUNTS + 5 * n, name="ERR", ver=n) for n in (1, 2)]
    fits.HDUList([fits.PrimaryHDU(), *chips, *errors]).writeto("a.fits")
    assert [one["noise"] for one in restored("a.fits")["channels"]] == [5, 10]


def test_uncertainty_and_settings_go_into_the_fits_result():
    fits.writeto("a.fits", (10 * COUNTS).astype("i2"), fits.Header({"BUNIT": "adu"}))
    np.save("psf.npy", gaussian(1, 1))
    record = restored("a.fits --psf psf.npy --uncertainty --seed 4 --report")
    with fits.open(record["output"], checksum=True) as units:
        expected = 65535 * tifffile.imread(record["std"])
        np.testing.assert_allclose(units["UNMAR_STD"].data, expected, rtol=1e-5)
        assert units["UNMAR_STD"].header["BUNIT"] == "adu"
        history = "".join(units[0].header["HISTORY"])
    for words in "method=fast", "seed=4", f"iterations={record['details']['iterations']}", "noise":
        assert words in history
    with fits.open(restored(record["output"])["output"]) as units:
        assert len(units) == 1


@pytest.mark.parametrize("scale", [2, 1.5])
@pytest.mark.parametrize(
    ("cards", "key"),
    [
        (SKY | CENTRE | STEPS, " "),
        (SKY | CENTRE | PC, " "),
        (SKY | PC, " "),
        (SKY | CENTRE | CD, " "),
        (SKY | CENTRE | STEPS | {"PC1_2": 0.3}, " "),
        (SKY | CENTRE | STEPS | {"CROTA2": 25.0}, " "),
        (SKY | CENTRE | CD | SIP, " "),
        ({f"{key}B": x for key, x in (SKY | CENTRE | PC).items()} | STEPS, "B"),
    ],
    ids=["CDELT", "PC", "no CRPIX", "CD", "part of PC", "CROTA", "SIP", "alternate"],
)
def test_every_form_of_wcs_follows_the_scale(cards, key, scale):
    fits.writeto("a.fits", COUNTS, fits.Header(cards))
    output = restored(f"a.fits --scale {scale} --noise 0")["output"]
    before, after = (
        WCS(fits.getheader(name), key=key).calc_footprint(center=False)
        for name in ("a.fits", output)
    )
    np.testing.assert_allclose(after, before, atol=1e-9, rtol=0)


@pytest.mark.parametrize(("unit", "area"), [("electron/s", 4), ("MJy/sr", 1), ("Jy/beam", 1)])
def test_flux_and_companion_planes_follow_the_scale(unit, area):
    header, flags = fits.Header(SKY | PC | {"BUNIT": unit}), (COUNTS > 99).astype("u2")
    planes = {"SCI": COUNTS.astype("i2"), "ERR": TRUTH**0.5, "VAR_POISSON": TRUTH, "DQ": flags}
    units = [fits.ImageHDU(x, header, name) for name, x in planes.items()]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto("a.fits")
    with fits.open(restored("a.fits --scale 2")["output"]) as found:
        assert found["SCI"].data.sum(dtype=float) * area / 4 == pytest.approx(COUNTS.sum(), 1e-4)
        for variance in found["ERR"].data ** 2, found["VAR_POISSON"].data:
            assert variance.sum() * (area / 4) ** 2 == pytest.approx(TRUTH.sum())
        np.testing.assert_array_equal(found["DQ"].data, flags.repeat(2, 0).repeat(2, 1))
        assert found["DQ"].header["CRPIX1"] == found["SCI"].header["CRPIX1"]


@pytest.mark.parametrize("cards", [{"CPDIS1": "Lookup"}, {"D2IMDIS1": "Lookup"}, {"AMDX1": 1.0}])
def test_coordinates_that_cannot_follow_the_scale_are_refused(cards):
    fits.writeto("a.fits", COUNTS, fits.Header(cards))
    assert "cannot follow a change of scale" in run("restore a.fits --scale 2").stderr
    assert not Path("a.restored.fits").exists()


def test_a_fits_cube_takes_a_psf_from_a_tiff_stack():
    psf = gaussian(1.5, 1, 1)
    fits.writeto("a.fits", counts := counted(truth := beads((10, 32, 32), 300, 5), psf))
    tifffile.imwrite("psf.tif", psf)
    record = restored("a.fits --psf psf.tif --report")
    assert rms(fits.getdata(record["output"]) - truth) < 0.6 * rms(counts - truth)
    assert "3-D" in run("restore a.fits --psf psf.tif --save-operator a.npz -o b.fits").stderr


@pytest.mark.parametrize("options", ["", "--scale 2", "--scale 2 --strip-metadata"])
def test_ome_keeps_its_axes_and_pixel_size(options):
    about = {"axes": "TZCYX", "PhysicalSizeZ": 0.5, "Channel": {"Name": ["Jos\u00e9", "GFP"]}}
    about |= {"PhysicalSizeX": 0.2, "PhysicalSizeXUnit": "\u00b5m", "PhysicalSizeY": 0.2}
    tifffile.imwrite("a.ome.tif", HYPERSTACK, metadata=about)
    record, scale = restored(f"a.ome.tif --uncertainty {options}"), 1 + ("scale" in options)
    assert len(record["channels"]) == 2
    for name in "output", "std":
        with tifffile.TiffFile(record[name]) as file:
            series, pixels = (
                file.series[0],
                tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"],
            )
            assert (series.axes, series.shape) == ("TZCYX", (2, 3, 2, 20 * scale, 24 * scale))
            assert pixels["Type"] == series.asarray().dtype.name.replace("32", "")
        assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeZ"]) == (0.2 / scale, 0.5)
        assert pixels["PhysicalSizeXUnit"] == "\u00b5m"
        is_named = name == "output" and "strip" not in options
        assert pixels["Channel"][0].get("Name") == ("Jos\u00e9" if is_named else None)


@pytest.mark.parametrize("axes", ["TZCYX", "CTZYX", "ZCTYX"])
@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif"])
def test_pages_are_grouped_by_the_files_own_axes(name, axes):
    light = np.broadcast_to(np.array([100.0, 2500])[:, None, None], (2, 3, 2, 24, 24))
    light = light.transpose(["TZCYX".index(axis) for axis in axes])
    tifffile.imwrite(
        name, counted(light).astype("f4"), photometric="minisblack", metadata={"axes": axes}
    )
    record = restored(name)
    assert [one["noise"] for one in record["channels"]] == pytest.approx([10, 50], rel=0.1)
    with tifffile.TiffFile(record["output"]) as file:
        assert file.series[0].axes == axes
        np.testing.assert_allclose(file.asarray(), light, rtol=0.1)


def test_a_part_of_a_multi_file_set_points_at_no_other_file():
    data = "".join(
        f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="{z}" PlaneCount="1">'
        f'<UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
        for z in range(3)
    )
    for c in range(2):
        xml = (
            f'<?xml version="1.0" encoding="UTF-8"?><OME UUID="urn:uuid:{c}" '
            'xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">'
            '<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="24" SizeY="20" '
            'SizeZ="3" SizeC="2" SizeT="1" PhysicalSizeX="0.2" PhysicalSizeXUnit="\u00b5m">'
            '<Channel ID="Channel:0" Name="DAPI"/><Channel ID="Channel:1" Name="GFP"/>'
            f"{data}</Pixels></Image></OME>"
        )
        options = {"description": xml.encode(), "metadata": None, "photometric": "minisblack"}
        tifffile.imwrite(f"c{c}.ome.tif", HYPERSTACK[0, :, c], **options)
    with tifffile.TiffFile(restored("c1.ome.tif")["output"]) as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert (file.series[0].axes, "FileName" in file.ome_metadata) == ("ZYX", False)
        assert (pixels["Channel"]["Name"], pixels["PhysicalSizeXUnit"]) == ("GFP", "\u00b5m")
        truth = cell(900, 24)[:20]
        assert rms(file.asarray() - truth) < 0.7 * rms(HYPERSTACK[0, :, 1] - truth)


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("options", ["", "--scale 1.5 --strip-metadata"])
def test_imagej_keeps_its_axes_and_pixel_size(options, truncate):
    about = {"axes": "TZCYX", "unit": "\\u00B5m", "spacing": 0.5}
    tifffile.imwrite(
        "a.tif", HYPERSTACK, imagej=True, resolution=(5, 5), metadata=about, truncate=truncate
    )
    record, scale = restored(f"a.tif --uncertainty {options}"), 1.5 if options else 1
    for name in "output", "lower":
        with tifffile.TiffFile(record[name]) as file:
            assert file.series[0].axes == "TZCYX"
            assert file.asarray().shape == (2, 3, 2, 20 * scale, 24 * scale)
            assert file.pages.first.resolution == (5 * scale, 5 * scale)
            assert file.imagej_metadata.items() >= {"unit": "\\u00B5m", "spacing": 0.5}.items()


def test_a_tiff_of_six_samples_with_a_psf_for_each():
    values = np.dstack([counted(TRUTH, seed=n) for n in range(6)]).astype("f4")
    tifffile.imwrite("a.tif", values, photometric="minisblack", planarconfig="contig")
    np.save("psf.npy", gaussian(0.5, 0.5))
    record = restored("a.tif --report --method richardson-lucy" + 6 * " --psf psf.npy")
    image = tifffile.imread(record["output"])
    np.testing.assert_allclose(image.sum((0, 1)), values.sum((0, 1)), rtol=1e-3)


def test_few_counts_in_a_png_become_a_tiff_of_floats():
    Image.fromarray(counts := counted(cell(5, 48)).astype("u2")).save("a.png")
    assert tifffile.imread(restored("a.png")["output"]).sum() == pytest.approx(counts.sum(), 1e-3)
    assert "cannot hold float32" in run("restore a.png -o b.png").stderr
