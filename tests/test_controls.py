"""The region, the strength, the amounts of noise, shapes of PSF, added kinds and painted masks."""

import html
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import blurred, compressed, photo, psnr, read, recorded, records, resized, run
from PIL import Image
from scipy import ndimage

import unmar
from unmar.app.request import Request
from unmar.operators import psf

CLEAN = photo(side=64)
NOISY = recorded(CLEAN, 0.05)


@cache
def denoised():
    return unmar.restore(NOISY, damage="none", uncertainty=True, draws=1)


def coverage(result, truth, where=np.s_[:]):
    return np.mean(((result.lower <= truth / 255) & (truth / 255 <= result.upper))[where])


def test_strength_is_a_plain_blend_and_the_intervals_still_cover():
    half = unmar.restore(NOISY, damage="none", uncertainty=True, draws=1, strength=0.5)
    full = denoised()
    assert np.abs(half.image - (NOISY / 2 + full.image / 2)).max() <= 1
    assert np.abs(half.draws[0] - (NOISY / 2 + full.draws[0] / 2)).max() <= 1
    assert coverage(half, CLEAN) >= max(coverage(full, CLEAN), 0.9)
    assert (
        np.abs(half.image / 255 - (half.lower + half.upper) / 2)
        <= (half.upper - half.lower) / 2 + 0.002
    ).all()
    assert np.mean(np.abs(half.image / 255 - CLEAN / 255) <= 1.96 * half.std) > 0.93


@pytest.mark.parametrize("dtype", ["u1", ">u2", "f8"])
def test_strength_zero_gives_exactly_the_input(dtype):
    y = (NOISY[:32, :32] * {"u1": 1, ">u2": 257.0, "f8": 1 / 255}[dtype]).astype(dtype)
    if dtype == "f8":
        y[5, 5] = np.nan
    result = unmar.restore(y, content="photo", damage="none", noise=0.05, strength=0)
    np.testing.assert_array_equal(result.image, y)
    assert "removed" not in str(result)


@pytest.mark.parametrize("scale", [1.5, 2])
def test_strength_zero_with_a_scale_is_bicubic(scale):
    y = CLEAN[:32, :32] // 2 + 64
    result = unmar.restore(y, damage="none", scale=scale, strength=0)
    assert np.abs(result.image - resized(y, round(32 * scale)).astype(int)).max() <= 1


def test_brightness_noise_and_colour_noise_have_their_own_amounts():
    def ycbcr(pixels):
        return np.asarray(Image.fromarray(pixels).convert("YCbCr"), float)

    given, full = ycbcr(NOISY), ycbcr(denoised().image)
    grainy = ycbcr(unmar.restore(NOISY, damage="none", denoise_brightness=0).image)
    blotchy = ycbcr(unmar.restore(NOISY, damage="none", denoise_colour=0).image)
    for result, brightness, colour in (grainy, given, full), (blotchy, full, given):
        assert psnr(result[..., 0], brightness[..., 0]) > 44 > psnr(given, full) + 10
        assert psnr(result[..., 1:], colour[..., 1:]) > 44


def test_keeping_the_noise_brings_no_blur_back():
    soft = blurred(CLEAN, psf.disc(2))
    y = recorded(soft, 0.03)
    full, kept = (
        unmar.restore(y, damage="blur", psf="disc:2", denoise_brightness=n, denoise_colour=n).image
        for n in (1, 0)
    )
    difference = (kept.astype(float) - full).ravel()
    assert np.corrcoef(difference, (y - soft).ravel())[0, 1] > 0.8
    assert abs(np.corrcoef(difference, (soft - CLEAN).ravel())[0, 1]) < 0.1


@pytest.mark.parametrize("content", ["photo", "measurement"])
def test_a_psf_may_be_a_shape(content):
    result = unmar.restore(NOISY[:32, :32, 0], psf="line:7,90", content=content, damage="blur")
    assert result.psf.shape[0] >= 7
    assert result.psf[:, result.psf.shape[1] // 2].sum() == pytest.approx(1)
    assert result.record()["controls"]["psf"] == ["line:7,90"]


def test_a_shape_of_shake_is_the_one_that_degrade_draws(here):
    Image.fromarray(CLEAN).save("a.png")
    (made,) = records("degrade a.png --blur shake:9,0.8 --seed 4")
    result = unmar.restore(CLEAN, damage="blur", psf="shake:9,0.8", seed=4)
    np.testing.assert_allclose(result.psf, read(made["psf"]), atol=1e-6)


def test_adding_a_kind_keeps_those_that_were_found():
    y = compressed(CLEAN, quality=30)
    added = unmar.restore(y, add="blur")
    assert unmar.identify(y).damage == ["jpeg"]
    assert added.damage == ["blur", "jpeg"]
    assert added.record()["stated"] == ["blur"]


def test_strokes_change_nothing_far_from_them():
    clean, stroke = photo(side=160), np.zeros((160, 160), bool)
    stroke[20:23, 15:40] = True
    y = recorded(blurred(clean, psf.disc(2)), 0.004)
    y[stroke] = np.random.default_rng(0).integers(0, 256, (75, 3))
    plain, painted = (unmar.restore(y, damage="blur", mask=mask) for mask in (None, stroke))
    far = ndimage.distance_transform_edt(~stroke) >= 2 * (max(plain.psf.shape) + 8)
    assert far.mean() > 0.5
    np.testing.assert_array_equal(painted.image[far], plain.image[far])
    assert psnr(painted.image[stroke], clean[stroke]) > psnr(plain.image[stroke], clean[stroke]) + 8


@pytest.mark.parametrize("share", [0.0002, 0.1])
def test_a_mask_adds_to_what_was_found(share):
    clean = photo("chelsea", 128)
    painted, y = np.random.default_rng(1).random((128, 128)) < share, clean.copy()
    painted[80, 80] = True
    scratch = np.abs(np.subtract(*np.indices((128, 128))) - 20) < 2
    y[scratch] = 255
    result = unmar.restore(y, mask=painted)
    assert result.mask[painted].all()
    assert result.mask[scratch].mean() > 0.9
    assert psnr(result.image[scratch], clean[scratch]) > 25
    (reused,) = result.operator.stages.only({"missing"})
    np.testing.assert_array_equal(reused.mask, painted)
    np.testing.assert_array_equal(unmar.restore(y, damage="none", mask=painted).mask, painted)


def test_a_region_is_restored_and_the_rest_keeps_its_own_values():
    y, inside = NOISY / 255 + 1e-11, np.zeros((64, 64), bool)
    y[0, 0], inside[20:, 10:40] = np.nan, True
    result = unmar.restore(y, content="photo", region=(10, 20, 30, 99), uncertainty=True, draws=1)
    for image in result.image, *result.draws:
        np.testing.assert_array_equal(image[~inside], y[~inside])
    assert psnr(255 * result.image[inside], CLEAN[inside]) > psnr(NOISY, CLEAN) + 2
    assert min(coverage(result, CLEAN, inside), coverage(result, CLEAN, ~inside)) > 0.88
    assert not result.residual()[~inside].any()
    assert result.record()["region"] == [10, 20, 30, 44]


def test_a_jpeg_grid_in_a_region_is_given_for_the_whole_image():
    y = compressed(photo(side=112), quality=20)[3:, 5:]
    found = unmar.identify(y, region="11,22,80,80")
    assert [n % 8 for n in found.parameters["jpeg"]["offset"]] == [3, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": 1.5}, "strength must be from 0 to 1"),
        ({"denoise_colour": np.nan}, "colour noise to remove must be from 0 to 1"),
        ({"add": "fog"}, "unknown damage 'fog'"),
        ({"psf": "disk:4"}, "cannot read the shape disk:4; use disc:RADIUS"),
        ({"region": "1,2,3"}, "give X,Y,W,H"),
        ({"region": (0, 0, 0, 5)}, "give X,Y,W,H"),
        ({"region": (64, 0, 5, 5)}, "lies outside the image, which is 64 x 64 px"),
        ({"region": np.eye(9)}, "the region is 9 x 9 px but the image is 64 x 64 px"),
        ({"region": np.zeros((64, 64))}, "the region is empty"),
        ({"region": "0,0,9,9", "method": "ufodm"}, "the ufodm method has no region"),
    ],
)
def test_bad_controls_are_named(options, message):
    with pytest.raises(unmar.InputError, match=message):
        unmar.restore(CLEAN, **options)


@pytest.mark.parametrize(
    "options", [{"region": (0, 0, 9, 9)}, {"strength": 0.5}, {"denoise_colour": 0}, {"add": "jpeg"}]
)
def test_a_control_of_taste_does_not_turn_a_measurement_into_a_photograph(options):
    counts = np.random.default_rng(0).poisson(900, (32, 32)).astype(np.uint16)
    with pytest.raises(unmar.InputError, match="only for photographs"):
        unmar.restore(counts, **options)


def test_mps_is_a_device_where_pytorch_has_it(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(unmar.InputError, match="no MPS device"):
        unmar.identify(CLEAN, device="mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert unmar.inputs.device("mps").type == "mps"


def test_the_controls_are_recorded_and_a_changed_region_file_is_done_again(here):
    Image.fromarray(NOISY).save("a.png")
    Image.fromarray(np.tri(64, dtype=bool)).save("r.png")
    controls = (
        "--as none --add blur --psf disc:1 --region r.png --strength 0.5 --denoise-colour 0.8"
    )
    line = f"restore a.png {controls} --report -o out/"
    (record,) = records(line)
    assert record["controls"] == {
        "strength": 0.5,
        "denoise_brightness": 1,
        "denoise_colour": 0.8,
        "add": ["blur"],
        "psf": ["disc:1"],
    }
    shown = re.search("unmar restore [^<]*", html.unescape(Path(record["report"]).read_text()))
    assert shown[0] == f"unmar restore {controls} --report -o out/a.png a.png"
    assert "Already done" in run(line).stdout
    Image.fromarray(~np.tri(64, dtype=bool)).save("r.png")
    assert "Replaced" in run(line).stdout


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["at 9.41\u202fAM.png", "写\u3000真's \\n $HOME.png", "a\nb.png"])
def test_a_shell_reads_the_command_back_as_it_was_meant(name):
    command = Request(output="out").command(name, Path("out", name))
    assert command.isprintable()
    script = 'unmar() { printf "%s\\0" "$@"; }; ' + command
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert words.decode().split("\0") == ["restore", "-o", f"out/{name}", name, ""]


def test_a_file_that_is_named_like_a_shape_or_a_box_stays_a_file():
    command = Request(psf=("./disc:4",), region="./1,2,3,4").command("a.png")
    assert command == "unmar restore --psf ./disc:4 --region ./1,2,3,4 a.png"
