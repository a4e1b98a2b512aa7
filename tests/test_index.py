"""The index of reports, and the pictures that are drawn for people."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import photo, recorded, run
from PIL import Image

import unmar
from unmar import files, views
from unmar.app import index, ledger
from unmar.app.viewing import frames, wording
from unmar.app.viewing.gallery import Gallery

pytestmark = pytest.mark.usefixtures("here")
CLEAN = photo(side=40)


def shoot(*paths):
    for turns, path in enumerate(paths):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rot90(CLEAN, turns)).save(path)


def rows():
    """The words of each row, by the name that starts it."""
    found = re.findall("<li>(.*?)</li>", Path("out/unmar-index.html").read_text(), re.DOTALL)
    words = [re.sub("<.*?>", " ", row).split() for row in found]
    return {name: " ".join(rest) for name, *rest in words}


def test_rows_last_as_long_as_they_are_true():
    shoot("in/a.png", "in/trip/b.png", "c.png")
    Path("in/bad.png").write_text("no")
    run("restore in -o out --recursive --report --as none --noise 0")
    run("restore c.png -o out --report --as none --noise 0.05")
    assert rows() == {
        "in/bad.png": "not an image in a known format failed",
        "a.png": "no damage (as you stated) untouched",
        "c.png": "no damage but noise denoised",
        "trip/b.png": "no damage (as you stated) untouched",
    }
    assert 'href="./unmar-index.html"' in Path("out/c.html").read_text()
    shoot("in/bad.png")
    run("restore in/bad.png -o out --report --as none")
    run("restore c.png -o out --as none")
    assert list(rows()) == ["a.png", "bad.png", "trip/b.png"]


def test_a_failure_names_no_folder_of_its_owner(here):
    shoot("alice/a.png", "alice/b.png", "out/a.png")
    run(f"restore {here}/alice -o {here}/out --report --as none")
    assert rows()["a.png"].startswith("a.png exists")
    assert here.name not in Path("out/unmar-index.html").read_text()


@pytest.mark.parametrize("contents", ["", "[]", '{"format": 1, "folders": 1, "failures": [1]}'])
def test_notes_of_version_2_are_listed_even_if_the_contents_are_damaged(contents):
    shoot("a.png", "b.png", "c.png")
    run("restore a.png b.png -o out --report --as none --noise 0")
    note = json.loads(Path("out/.unmar/a.json").read_text())
    del note["summary"]
    Path("out/.unmar/a.json").write_text(json.dumps(note | {"format": 2}))
    Path("out/.unmar/index/contents.json").write_text(contents)
    run("restore c.png -o out --report --as none --noise 0")
    assert list(rows()) == ["a.png", "b.png", "c.png"]
    assert rows()["a.png"] == ledger.read(Path("out/.unmar/a.json")).words != ""


def test_an_unsure_verdict_is_marked_as_doubtful():
    result = unmar.restore(CLEAN, damage="none", noise=0)
    assert "doubtful" in index.summary(replace(result, probability=0.6))["marks"]


def test_noise_is_given_in_counts():
    counts = 257 * recorded(np.full((48, 48), 100.0), 600 / 65535).astype("u2")
    result = unmar.restore(counts, content="measurement", noise=600 / 65535)
    assert wording.Unit.of(result)(result.noise) == "600 counts"


def test_channels_that_are_not_colours_are_shown_one_by_one():
    values = np.random.default_rng(0).random((8, 8, 4), np.float32)
    shown = frames.of_picture(files.Picture(values), "measurement", Gallery())
    assert [frame.label for frame in shown] == [f"channel {n}" for n in (1, 2, 3, 4)]


def test_kernels_that_vary_make_a_grid():
    kernels = np.zeros((2, 3, 4, 4))
    for row, column in np.ndindex(2, 3):
        kernels[row, column, row, column] = 1 + row
    grid = np.asarray(views.kernel_picture(kernels, 4))[..., 0]
    for row, column in np.ndindex(2, 3):
        cell = grid[12 * row :, 12 * column :][:4, :4]
        np.testing.assert_array_equal(cell, 255 * (kernels[row, column] > 0))
