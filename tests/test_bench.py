import json

import numpy as np
import pytest
from helpers import photo, psnr, read, resized, run
from PIL import Image
from scipy import linalg

from unmar import pipeline
from unmar.bench import perceptual

LINE = "bench clean --size 96 --protocol table2 --method fast --no-perceptual"


@pytest.fixture(autouse=True)
def clean(here):
    (here / "clean").mkdir()
    for name in "astronaut", "chelsea", "coffee":
        Image.fromarray(photo(name, 128)).save(f"clean/{name}.png")


def test_it_scores_what_it_stored_and_resumes(here, monkeypatch):
    quick = "--set steps=10 --set first_step=4 --set iterations=5"
    summary = json.loads(run(f"{LINE} --method ufodm {quick} --json").stdout)
    assert summary == json.loads((here / "bench/unmar-table2.json").read_text())
    fast, ufodm = (summary["trials"][start::2] for start in (0, 1))
    assert [t["psnr_in"] for t in fast] == [t["psnr_in"] for t in ufodm]
    assert [t["truth"] for t in fast] == ["blur", "jpeg", "lowres"]
    assert {t["calls"] for t in ufodm} == {13 + 13 + 4}
    for trial in summary["trials"]:
        (stored,) = (here / "bench" / trial["method"] / trial["task"]).glob("*.png")
        assert trial["psnr"] == pytest.approx(
            psnr(read(stored), resized(read(f"clean/{trial['image']}"), 96, Image.LANCZOS))
        )
    right = sum(row.get(truth, 0) for truth, row in summary["confusion"]["ufodm"].items())
    assert summary["accuracy"]["ufodm"] == right / 3

    elsewhere, reseeded = (
        json.loads(run(f"{LINE} {more} --json").stdout) for more in ("-o other", "--seed 1")
    )
    assert [t["psnr"] for t in elsewhere["trials"]] == [t["psnr"] for t in fast]
    assert [t["psnr"] for t in reseeded["trials"]] != [t["psnr"] for t in fast]
    monkeypatch.delattr(pipeline, "restore")
    assert f"{fast[0]['psnr']:.2f}" in run(LINE).stdout


@pytest.mark.parametrize(("protocol", "count"), [("table1", 3), ("six", 1), ("everyday", 1)])
def test_each_protocol_runs(protocol, count):
    line = f"bench clean --size 128 --count {count} --no-perceptual --protocol {protocol} --json"
    rows = json.loads(run(line).stdout)["rows"]
    assert np.median([row["psnr"] - row["psnr_in"] for row in rows]) > 0.5


@pytest.mark.parametrize("count", [30, 400])
def test_the_frechet_distance_is_the_textbook_one(count):
    rng = np.random.default_rng(0)
    a, b = (
        rng.normal(size=(count, 12)),
        1 + rng.normal(size=(count, 12)) @ rng.normal(size=(12, 12)),
    )
    first, second = np.cov(a.T), np.cov(b.T)
    trace = np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    assert perceptual.frechet_distance(a, b) == pytest.approx(
        np.sum((a.mean(0) - b.mean(0)) ** 2) + trace
    )


def test_perceptual_figures_are_added_to_stored_trials_and_labelled(monkeypatch):
    class Judge:
        def __init__(self, device):
            pass

        def scores(self, image, truth):
            return {"lpips": 0.25, "features": [[3 + truth.mean()], [truth.mean()]]}

    run("bench clean --size 64 --no-perceptual")
    monkeypatch.setattr("unmar.bench.runner.Perceptual", Judge)
    monkeypatch.delattr(pipeline, "restore")
    printed = run("bench clean --size 64").stdout
    assert "| 0.250 | 9.0 " in printed
    assert "not comparable" in printed


@pytest.mark.parametrize("option", ["--protocol 3", "--method best", "--size 30", "--set x=1"])
def test_bad_options_get_one_line(option):
    done = run(f"{LINE} {option}")
    assert (done.exit_code, len(done.stderr.splitlines())) == (2, 1)
