"""Damage as stages: against SciPy and Pillow, in parts, and stored."""

import json

import numpy as np
import pytest
from helpers import blurred, compressed, hook, photo, psnr, recorded, tensor
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import unmar
from unmar import InputError
from unmar.damage import Blur, Compression, Enlargement, Missing, Shrinking, in_order
from unmar.files.operator import load_operator, reusable, save_operator
from unmar.operators.jpeg import quality_tables

CLEAN = photo(side=96)
LOST = np.random.default_rng(0).random((96, 96)) < 0.2
EVERY = in_order(
    Missing(LOST),
    Compression(quality_tables(30), "4:2:2", (3, 5)),
    Enlargement(((0.25, 2.5), (-0.5, 2.5)), "lanczos"),
    Blur(hook(), 2.2, estimated=True, log_error_ratio=0.4, log_odds=1.5),
)


def assert_same(found, expected):
    assert [type(stage) for stage in found] == [type(stage) for stage in expected]
    np.testing.assert_equal([vars(stage) for stage in found], [vars(stage) for stage in expected])


def test_stages_act_in_order_as_scipy_and_pillow_do():
    stages = in_order(
        Missing(LOST), Compression(quality_tables(40)), Blur(hook(), boundary="reflexive")
    )
    expected = compressed(recorded(blurred(CLEAN, hook())), quality=40) * ~LOST[..., None]
    assert psnr(stages(tensor(CLEAN)), tensor(expected), peak=1) > 45
    assert stages.kinds == ["blur", "jpeg", "missing"]


@given(top=st.integers(0, 30), left=st.integers(0, 30))
def test_a_cropped_stage_does_to_a_part_what_the_stage_does_to_the_whole(top, left):
    window, x = (slice(top, top + 66), slice(left, left + 66)), tensor(CLEAN)
    inside = (..., slice(20, -20), slice(20, -20))
    for stage in EVERY.only({"jpeg", "lowres", "missing"}):
        part = stage.cropped(window)(x[(..., *window)])
        assert psnr(part[inside], stage(x)[(..., *window)][inside], peak=1) > 45


def test_every_stage_is_stored_whole(tmp_path):
    save_operator(tmp_path / "a.npz", reusable(in_order(*EVERY, Shrinking(2))))
    assert_same(load_operator(tmp_path / "a.npz").stages, EVERY)


def test_an_operator_of_version_1_opens_whole(tmp_path):
    jpeg = {"tables": quality_tables(30).tolist(), "subsampling": "4:2:2", "offset": [3, 5]}
    about = {"version": 1, "damage": ["blur", "jpeg", "lowres", "missing"], "gamma": 2.2}
    about |= {
        "jpeg": jpeg,
        "enlargement": {"grid": [[0.25, 2.5], [-0.5, 2.5]], "filter": "lanczos"},
    }
    np.savez_compressed(tmp_path / "a.npz", unmar_operator=json.dumps(about), psf=hook(), mask=LOST)
    known = load_operator(tmp_path / "a.npz")
    expected = EVERY.updated(Blur(hook(), 2.2, estimated=True), Missing(LOST, estimated=True))
    assert_same(known.stages, expected)
    assert known.kinds == set(about["damage"])


@given(place=st.floats(0, 1, exclude_max=True), value=st.integers(0, 255), cut=st.booleans())
def test_a_damaged_operator_opens_as_it_was_or_is_refused(place, value, cut, tmp_path_factory):
    save_operator(path := tmp_path_factory.mktemp("operator") / "a.npz", reusable(EVERY))
    content = bytearray(path.read_bytes())
    content[index := int(place * len(content))] = value
    path.write_bytes(content[:index] if cut else content)
    try:
        stages = load_operator(path).stages
    except InputError:
        return
    assert_same(stages, EVERY)


@pytest.mark.parametrize(
    "stages",
    [
        {"Fog": {}},
        {"Blur": {"psf": None, "gamma": "strong"}},
        {"Blur": {"psf": None, "gamma": 0}},
        {"Blur": {"psf": 3}},
        {"Compression": {"tables": [[1]]}},
        {"Enlargement": {"grid": [[0, 0], [0, 0]], "filter": "bicubic"}},
        {"Enlargement": {"grid": [[0, 1e-9], [0, 1e-9]], "filter": "bicubic"}},
        {"Missing": {"mask": None}},
        7,
    ],
)
def test_an_operator_that_makes_no_sense_is_refused(stages, tmp_path):
    about = {"version": 2, "damage": ["blur"], "stages": stages}
    np.savez(tmp_path / "a.npz", unmar_operator=json.dumps(about), psf=hook())
    with pytest.raises(InputError, match="damaged"):
        unmar.restore(CLEAN, operator=tmp_path / "a.npz")


def scratched(name, line):
    canvas = Image.fromarray(photo(name))
    ImageDraw.Draw(canvas).line(line, "white", 3)
    return np.asarray(canvas)


def test_one_scans_scratches_are_not_painted_into_another():
    first = unmar.restore(scratched("chelsea", [5, 20, 150, 170, 180, 30]))
    assert first.damage == ["missing"]
    clean, other = photo("coffee"), scratched("coffee", [10, 180, 90, 10, 185, 120])
    np.testing.assert_array_equal(unmar.restore(clean, operator=first).image, clean)
    result = unmar.restore(other, operator=first)
    np.testing.assert_array_equal(result.image[(other < 255).any(2)], other[(other < 255).any(2)])
    assert psnr(result.image, clean) > psnr(other, clean) + 10


def test_a_mask_that_the_user_gave_is_reused():
    first = unmar.restore(CLEAN, mask=LOST)
    np.testing.assert_array_equal(unmar.restore(photo("coffee", 96), operator=first).mask, LOST)


def test_a_painted_speck_leaves_light_and_refitting_in_place():
    clean, speck = photo(side=256), np.zeros((256, 256), bool)
    y = recorded(255 * blurred((clean / 255) ** 2.2, hook()).clip(0, 1) ** (1 / 2.2), 0.004)
    speck[100:104, 60:64] = True
    plain, painted = unmar.restore(y), unmar.restore(y, mask=speck)
    assert painted.parameters["blur"]["gamma"] == 2.2
    assert psnr(painted.image, clean) > psnr(plain.image, clean) - 0.5
