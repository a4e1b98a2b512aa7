import json
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from helpers import blurred, compressed, hook, photo, psnr, read, recorded, records, run
from PIL import Image

CLEAN = photo(side=128)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(CLEAN).save("clean.png")
    Image.fromarray(CLEAN).save("photo.jpg", quality=15)
    return tmp_path


def test_one_command_with_no_options():
    done = run("restore photo.jpg")
    assert done.exit_code == 0
    assert "JPEG near quality 15" in done.stdout
    assert psnr(read("photo.restored.png"), CLEAN) > psnr(read("photo.jpg"), CLEAN) + 1


def test_identify_writes_nothing(folder):
    assert [record["damage"] for record in records("identify .")] == [[], ["jpeg"]]
    assert len(list(folder.iterdir())) == 2


def test_a_bad_file_gets_one_line_and_the_rest_go_on(folder):
    (folder / "bad.png").write_text("no")
    done = run("restore bad.png photo.jpg -o out --json")
    bad, good = map(json.loads, done.stdout.splitlines())
    assert done.exit_code == 1
    assert done.stderr == "unmar: bad.png: not an image in a known format\n"
    assert set(bad) == {"input", "error"}
    assert (folder / good["output"]) == folder / "out" / "photo.png"
    assert {
        "damage",
        "probability",
        "noise",
        "parameters",
        "candidates",
        "method",
        "prior",
        "seed",
        "seconds",
    } < set(good)


def test_an_estimated_kernel_can_be_given_back():
    Image.fromarray(recorded(blurred(CLEAN, hook()), 0.01)).save("shaken.png")
    (blind,) = records("restore shaken.png")
    (told,) = records(f"restore shaken.png --psf {blind['psf']} -o again.png")
    assert tifffile.imread(blind["psf"]).sum() == pytest.approx(1)
    assert psnr(read(told["output"]), read(blind["output"])) > 28


@pytest.mark.parametrize(
    "line",
    [
        "clean.png -o clean.png",
        "clean.png -o .",
        "clean.png -o link.png",
        "photo.jpg --mask clean.png -o clean.png",
    ],
)
def test_an_input_is_never_overwritten(folder, line):
    (folder / "link.png").symlink_to("clean.png")
    before = (folder / "clean.png").read_bytes()
    done = run(f"restore {line} --overwrite")
    assert done.exit_code == 1
    assert "never overwritten" in done.stderr
    assert (folder / "clean.png").read_bytes() == before


def test_only_its_own_results_are_replaced_unasked():
    assert "--overwrite" in run("restore photo.jpg -o clean.png").stderr
    np.testing.assert_array_equal(read("clean.png"), CLEAN)
    for option in "--overwrite", "":
        assert run(f"restore photo.jpg -o clean.png {option}").exit_code == 0


def test_two_inputs_never_share_an_output(folder):
    (folder / "other").mkdir()
    for name in "photo.png", "other/photo.png":
        Image.fromarray(CLEAN[:20, :20]).save(name)
    assert (
        len({record["output"] for record in records("restore photo.jpg photo.png other -o out")})
        == 3
    )
    assert "need a folder" in run("restore photo.jpg photo.png -o one.png").stderr


def test_a_file_name_cannot_control_the_terminal():
    assert "\x1b" not in run("restore a\x1b[2J[bold].png").stderr


def test_uncertainty_writes_three_maps_shaped_like_the_output():
    Image.fromarray(recorded(CLEAN[:24, :32], 0.05)).save("noisy.png")
    (record,) = records("restore noisy.png --method bayes --uncertainty --noise 0.05")
    lower, upper, std = (tifffile.imread(record[name]) for name in ("lower", "upper", "std"))
    assert lower.shape == upper.shape == std.shape == (24, 32, 3)
    assert std.dtype == np.float32
    assert np.mean((lower <= CLEAN[:24, :32] / 255) & (CLEAN[:24, :32] / 255 <= upper)) > 0.9


def test_degrade_matches_scipy_and_libjpeg():
    (record,) = records("degrade clean.png --blur shake:21,0.8")
    assert (
        psnr(read(record["output"]), recorded(blurred(CLEAN, tifffile.imread(record["psf"])))) > 60
    )
    run("degrade clean.png --jpeg 20 -o b.png")
    assert psnr(read("b.png"), compressed(CLEAN, quality=20)) > 48


def test_degrade_is_seeded():
    options = "--blur shake:15 --downsample 2 --drop 0.2 --poisson 200 --noise 0.01 --bits 5"
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        assert run(f"degrade clean.png {options} --seed {seed} -o {name}.png").exit_code == 0
    assert read("a.png").shape == (64, 64, 3)
    assert len(np.unique(read("a.png"))) <= 32
    assert np.array_equal(read("a.png"), read("b.png"))
    assert not np.array_equal(read("a.png"), read("c.png"))


@pytest.mark.parametrize(
    "option",
    [
        "--blur fog",
        "--blur disc",
        "--blur disc:-1",
        "--blur line:500",
        "--jpeg 0",
        "--drop 1",
        "--downsample 0",
    ],
)
def test_degrade_refuses_nonsense_in_one_line(option):
    done = run(f"degrade clean.png {option}")
    assert (done.exit_code, len(done.stderr.splitlines())) == (1, 1)


def test_the_demo_improves_its_photograph():
    from skimage import data

    assert run("demo -o both.png").exit_code == 0
    before, after = (
        psnr(half, data.astronaut())
        for half in (read("both.png")[:, :512], read("both.png")[:, -512:])
    )
    assert after > before + 4


def test_help_does_not_load_pytorch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "unmar", "--help"],
        capture_output=True,
        text=True,
    )
    assert "restore" in done.stdout
    assert "torch" not in done.stderr
