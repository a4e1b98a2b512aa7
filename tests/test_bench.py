import json
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import lpips
import numpy as np
import pytest
import timm
import torch
from helpers import compressed, photo, psnr, read, resized, run, tensor
from PIL import Image
from scipy import linalg, ndimage

from unmar import pipeline
from unmar.bench import perceptual, runner

LINE = "bench clean --size 96 --count 1 --protocol table2 --method fast --no-perceptual"


@pytest.fixture(autouse=True)
def clean(here):
    (here / "clean").mkdir()
    for name in "astronaut", "chelsea", "coffee":
        Image.fromarray(photo(name, 128)).save(f"clean/{name}.png")


def test_it_scores_what_it_stored_and_resumes(here, monkeypatch):
    quick = "--set steps=10 --set first_step=4 --set iterations=5"
    summary = json.loads(run(f"{LINE} --method ufodm-printed {quick} --json").stdout)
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
    right = sum(row.get(truth, 0) for truth, row in summary["confusion"]["ufodm-printed"].items())
    assert summary["accuracy"]["ufodm-printed"] == right / 3
    assert ["psnr_aligned" in t for t in fast] == [True, False, False]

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
    assert np.median([row.get("psnr_aligned", row["psnr"]) - row["psnr_in"] for row in rows]) > 0.5


def test_alignment_undoes_a_shift_and_nothing_else():
    truth = ndimage.gaussian_filter(photo(side=96).astype(float), (1, 1, 0), mode="wrap")
    moved = ndimage.shift(truth, (1.3, -2.6, 0), mode="grid-wrap")
    assert psnr(moved, truth) < 22
    assert runner._aligned_psnr(moved, truth) > 50
    assert runner._aligned_psnr(0.9 * truth, truth) == pytest.approx(psnr(0.9 * truth, truth))


@pytest.mark.hub
def test_lpips_follows_its_definition_and_inception_knows_a_cat():
    cat = photo("chelsea", 160)
    scores = perceptual.Perceptual(torch.device("cpu")).scores(
        worse := compressed(cat, quality=8), cat
    )

    vgg = timm.create_model("vgg16.tv_in1k", pretrained=True)
    importance = torch.load(
        Path(lpips.__file__).parent / "weights/v0.1/vgg.pth", "cpu", weights_only=False
    ).values()
    mean, std = (torch.tensor(vgg.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    x, total = (torch.cat([tensor(worse), tensor(cat)]) - mean) / std, 0
    for (first, last), weight in zip(pairwise([0, 4, 9, 16, 23, 30]), importance, strict=True):
        x = vgg.features[first:last](x).detach()
        total += (weight * torch.nn.functional.normalize(x).diff(dim=0) ** 2).sum(1).mean()
    assert 0.2 < scores["lpips"] == pytest.approx(float(total), rel=1e-4)

    classify = timm.create_model("inception_v3.tv_in1k", pretrained=True).get_classifier()
    assert int(classify(torch.tensor(scores["features"][1])).argmax()) in range(281, 286)


def test_networks_that_cannot_be_loaded_get_one_line(monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError("no\nroute")

    monkeypatch.setitem(sys.modules, "timm", SimpleNamespace(create_model=unreachable))
    done = run("bench clean --size 64")
    assert (done.exit_code, len(done.stderr.splitlines())) == (2, 1)
    assert "no route" in done.stderr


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
