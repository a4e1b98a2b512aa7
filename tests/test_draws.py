from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import Squared, blurred, compressed, hook, photo, psnr, recorded, resized
from PIL import Image

import unmar
from training import loop, texture
from unmar.bench import perceptual
from unmar.networks import weights
from unmar.priors.texture import TextureNetwork

CLEAN = photo("chelsea", 128)
# The damage, what is told about it, and the noise.
CASES = {
    "blur": (lambda x: blurred(x, hook()), {"psf": hook(), "noise": 0.02}, 0.02),
    "jpeg": (lambda x: compressed(x, quality=10), {}, 0),
    "lowres": (lambda x: resized(x, 32), {"scale": 4, "noise": 0.02}, 0.02),
}


def restored(kind, **options):
    damage, told, noise = CASES[kind]
    y = recorded(damage(CLEAN), noise)
    return y, unmar.restore(y, **told, **options)


@pytest.mark.parametrize("kind", CASES)
def test_draws_differ_and_fit_the_data_as_the_mean_does(kind):
    (y, result), damage = restored(kind, draws=2), CASES[kind][0]
    assert 28 < psnr(*result.draws) < 48
    for draw in result.draws:
        assert psnr(draw, CLEAN) > psnr(result.image, CLEAN) - 1.5
        assert psnr(damage(draw), y) > min(psnr(damage(result.image), y) - 0.5, 34)


def test_a_draw_invents_nothing_where_pixels_are_known():
    hole = np.zeros((128, 128), bool)
    hole[40:60, 30:90] = True
    result = unmar.restore(CLEAN * ~hole[..., None], mask=hole, noise=0, draws=1)
    change = np.abs(result.draws[0].astype(int) - result.image)
    assert change[~hole].max() <= 1 < change[hole].max()


@pytest.mark.hub
def test_draws_are_perceptually_nearer_the_truth_than_the_mean_is():
    judge = perceptual.Perceptual(torch.device("cpu"))
    for kind in CASES:
        _, result = restored(kind, draws=1)
        mean, draw = (judge.scores(x, CLEAN)["lpips"] for x in (result.image, *result.draws))
        assert draw < 0.95 * mean


def test_the_recipe_goes_on_from_the_prior_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(perceptual, "lpips_network", Squared)
    for name in "coffee", "camera":
        Image.fromarray(photo(name, 200)).save(tmp_path / f"{name}.png")
    run = loop.Run("texture", tmp_path, tmp_path / "run", steps=2, examples=3, crop=48)
    for _ in range(2):
        texture.train(run)
    assert capsys.readouterr().out.count("step 2") == 1
    trained = weights.load(TextureNetwork, run.file("safetensors")).sharpen.unet.tail.weight
    prior = weights.shipped(texture.Denoiser, "prior").unet.tail.weight
    assert 0 < (trained - prior).norm() < 0.05 * prior.norm()
    texture.train(again := replace(run, name="again", start=run.file("safetensors"), steps=0))
    inherited = weights.load(TextureNetwork, again.file("safetensors"))
    torch.testing.assert_close(inherited.sharpen.unet.tail.weight, trained)
