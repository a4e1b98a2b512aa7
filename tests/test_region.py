"""A subject that is soft while the rest of the picture is sharp."""

import numpy as np
import pytest
from helpers import blurred, photo, psnr, recorded, resized
from scipy import ndimage

import unmar
from unmar.diagnosis.softness import largest_window
from unmar.methods import tiles
from unmar.operators import psf

CLEAN = photo(side=192)
SUBJECT = np.hypot(*(np.indices((192, 192)) - np.array([90, 104])[:, None, None])) < 66
SOFT = recorded(np.where(SUBJECT[..., None], blurred(CLEAN, psf.disc(2.5)), CLEAN), 0.005)


def test_a_soft_subject_is_restored_with_no_halo_and_with_intervals_that_cover():
    result = unmar.restore(SOFT, region=SUBJECT, uncertainty=True)
    assert (result.damage, result.mask, result.soft_part) == (["blur"], None, None)
    np.testing.assert_array_equal(result.image[~SUBJECT], SOFT[~SUBJECT])
    assert psnr(result.image, CLEAN) > psnr(SOFT, CLEAN) + 2.5
    rim = SUBJECT & ~ndimage.binary_erosion(SUBJECT, iterations=6)
    assert psnr(result.image[rim], CLEAN[rim]) > psnr(SOFT[rim], CLEAN[rim])
    covered = (result.lower <= CLEAN / 255) & (result.upper >= CLEAN / 255)
    assert min(covered[SUBJECT].mean(), covered[~SUBJECT].mean()) > 0.88


def test_a_soft_part_is_left_alone_and_the_suggested_box_restores_it():
    plain = unmar.restore(SOFT)
    np.testing.assert_array_equal(plain.image, SOFT)
    assert "--region {},{},{},{}.".format(*plain.record()["soft_part"]) in str(plain)
    result = unmar.restore(SOFT, region=plain.soft_part)
    assert result.region[SUBJECT].mean() > 0.9
    assert result.region[~SUBJECT].mean() < 0.5
    assert psnr(result.image, CLEAN) > psnr(SOFT, CLEAN) + 2


def test_no_part_of_a_sharp_picture_is_pointed_out():
    assert unmar.identify(photo("coffee")).soft_part is None


def test_sharp_surroundings_in_a_loose_box_are_not_deblurred():
    result = unmar.restore(SOFT, psf="disc:2.5", region=(10, 5, 180, 180))
    around = ndimage.distance_transform_edt(~SUBJECT) > 3
    assert psnr(result.image[around], CLEAN[around]) > 36
    assert psnr(result.image[SUBJECT], CLEAN[SUBJECT]) > psnr(SOFT[SUBJECT], CLEAN[SUBJECT]) + 3


def test_tiles_that_lie_wholly_outside_a_region_do_no_harm(monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 48)
    monkeypatch.setattr(tiles, "_CONTEXT", 16)
    clean, corners = CLEAN[:144, :144, 0], np.zeros((144, 144), bool)
    corners[:30, :30] = corners[-30:, -30:] = True
    y = np.where(corners, blurred(clean, psf.disc(1)), clean) / 255
    result = unmar.restore(y, content="photo", psf="disc:1", noise=0.002, region=corners)
    np.testing.assert_array_equal(result.image[~corners], y[~corners])
    assert psnr(result.image, clean / 255, 1) > psnr(y, clean / 255, 1)


@pytest.mark.parametrize("box", [(5, 5, 1, 1), (0, 9, 64, 3), (0, 0, 64, 64)])
@pytest.mark.parametrize("scale", [1, 1.5])
def test_a_region_of_any_size_goes_with_a_kernel_a_mask_and_a_scale(box, scale):
    y, dab = CLEAN[:64, :64, 0] // 2 + 64, np.zeros((64, 64), bool)
    dab[9:11, 30:32] = True
    result = unmar.restore(y, psf="disc:1", mask=dab, region=box, scale=scale, uncertainty=True)
    side = round(64 * scale)
    outside = ~resized(result.region, side, 0)
    assert (
        np.abs(result.image - resized(y, side).astype(int))[outside].max(initial=0) <= scale // 1.5
    )
    assert (result.lower <= result.image / 255 + 0.002).all()
    assert (result.upper >= result.image / 255 - 0.002).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_largest_window_is_that_of_a_search_through_all(seed):
    cells = np.random.default_rng(seed).random((8, 8)) < 0.8
    spans = [slice(a, b) for a in range(8) for b in range(a + 1, 9)]
    largest = max(cells[r, c].size for r in spans for c in spans if cells[r, c].all())
    inside = np.kron(cells, np.ones((50, 50), bool))
    assert inside[largest_window(inside)].all()
    assert inside[largest_window(inside)].size == 2500 * largest
