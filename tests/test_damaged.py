"""Files that are cut short, too long, or not files at all."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from helpers import photo, records, run
from PIL import Image
from safetensors.torch import load_file, save_file

from unmar import InputError, files
from unmar.bayes import Posterior
from unmar.networks import weights
from unmar.priors import load_prior

pytestmark = pytest.mark.usefixtures("here")
STACK = np.stack([np.roll(photo("camera", 16), n, 0) for n in range(5)])


def assert_whole_or_refused(name, cuts):
    whole = Path(name).read_bytes()
    for cut in cuts(len(whole)):
        Path("cut").write_bytes(whole[:cut])
        try:
            pages = [page.pixels for page in files.read("cut").pages]
        except InputError:
            continue
        np.testing.assert_array_equal(pages, STACK, err_msg=f"cut at {cut}")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zlib"},
        {"bigtiff": True, "tile": (16, 16)},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"truncate": True},
    ],
)
def test_a_tiff_that_was_cut_short_never_gives_fewer_pages(options):
    tifffile.imwrite("a.tif", STACK, **options)
    assert_whole_or_refused("a.tif", lambda size: range(0, size, 13))


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
def test_a_fits_file_that_was_cut_short_never_gives_fewer_pages(name, kind):
    fits.HDUList([fits.PrimaryHDU(STACK[:3]), kind(STACK[3]), kind(STACK[4])]).writeto(name)
    # A cut in the padding between two units leaves a whole, shorter file.
    plain = [100, 3000, 5764, 5800, 8000, 8640, 8700, 11523, 13000, 14400, 14500, 17000]
    assert_whole_or_refused(
        name, lambda size: range(1, size, size // 12) if "gz" in name else plain
    )


def test_a_fits_table_that_was_cut_short_is_an_error():
    table = fits.BinTableHDU.from_columns([fits.Column("time", "D", array=np.arange(999.0))])
    fits.HDUList([fits.PrimaryHDU(STACK[0]), table]).writeto("a.fits")
    os.truncate("a.fits", 12_000)
    assert "cut short" in run("restore a.fits").stderr


@pytest.mark.parametrize("value", ["T", "1"])
def test_a_fits_table_with_a_damaged_header_is_refused_before_the_work(value):
    table = fits.BinTableHDU.from_columns([fits.Column("time", "D", array=[1.0])])
    fits.HDUList([fits.PrimaryHDU(STACK[0]), table]).writeto("a.fits")
    head, _, tail = Path("a.fits").read_bytes().rpartition(b"NAXIS   = " + b"2".rjust(20))
    Path("a.fits").write_bytes(head + b"NAXIS   = " + value.encode().rjust(20) + tail)
    with pytest.raises(InputError):
        files.read("a.fits")


@pytest.mark.parametrize("length", [0, 1, 2**31, 2**32 - 1])
def test_a_jpeg_xl_box_of_a_wrong_length_is_refused(length):
    files.write("a.jxl", files.Picture(STACK[0], files.Metadata(xmp=b"<x/>")))
    whole = Path("a.jxl").read_bytes()
    at = whole.index(b"brob")
    Path("a.jxl").write_bytes(whole[: at - 4] + length.to_bytes(4) + whole[at:])
    with pytest.raises(InputError):
        files.read("a.jxl")


def test_too_many_pages_are_refused_from_the_header():
    header = fits.PrimaryHDU(np.zeros((1, 1, 1), "u1")).header
    header["NAXIS3"] = 20_000_000
    Path("a.fits").write_text(header.tostring())
    os.truncate("a.fits", 20_006_000)
    np.save("a.npy", np.zeros((70_000, 1, 1, 1), "u1"))
    tifffile.imwrite("a.tif", np.zeros((70_000, 2, 5), "u1"), imagej=True, truncate=True)
    for name in "a.fits", "a.npy", "a.tif":
        with pytest.raises(InputError, match="limit of 65,535"):
            files.read(name)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX")
@pytest.mark.parametrize("line", ["restore in -o out", "restore in -o in", "identify in"])
def test_a_loop_of_links_or_a_pipe_costs_one_line(here, line):
    (here / "in").mkdir()
    Image.fromarray(STACK[0]).save("in/good.bmp")
    Path("in/loop.png").symlink_to("loop.png")
    Path("in/up").symlink_to(".")
    os.mkfifo("in/pipe.png")
    good, loop, pipe = records(f"{line} --recursive")
    assert "damage" in good
    assert "symbolic links" in loop["error"]
    assert pipe["error"] == "not a regular file"


def test_a_name_that_the_terminal_cannot_show_is_escaped():
    Image.fromarray(STACK[0]).save("写真.png")
    command = [sys.executable, "-m", "unmar", "restore", "写真.png", "--as", "none"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, env=environment, capture_output=True)
    assert (done.returncode, done.stdout[:16]) == (0, rb"\u5199\u771f.png")


@pytest.mark.parametrize(
    "about",
    [
        "{",
        "[1]",
        '{"network": "Denoiser"}',
        '{"network": "Denoiser", "version": 1, "arguments": {"colour": 1}}',
        '{"network": "Denoiser", "version": 1, "arguments": {"widths": [8, -8]}}',
        '{"network": "Denoiser", "version": 1, "arguments": {"widths": [8, 8]}}',
    ],
)
def test_a_prior_with_a_damaged_description_is_refused(about):
    tensors = load_file(weights.SHIPPED / "prior.safetensors")
    save_file(tensors, "prior.safetensors", {"unmar": about})
    with pytest.raises(InputError, match="weights in"):
        load_prior("prior.safetensors")


def test_a_prior_with_damaged_weights_is_refused():
    whole = (weights.SHIPPED / "prior.safetensors").read_bytes()
    for damaged in whole[:-100], whole[:-100] + b"\xff" * 100:
        Path("prior.safetensors").write_bytes(damaged)
        with pytest.raises(InputError, match="weights in"):
            load_prior("prior.safetensors")


@pytest.mark.parametrize("about", ["[]", "{}", '{"version": "1"}', '{"version": 1}'])
def test_a_damaged_posterior_is_refused(about):
    np.savez("a.npz", unmar_posterior=about)
    with pytest.raises(InputError, match="not a readable"):
        Posterior.load("a.npz")
