import json
import sys
from argparse import Namespace

import pytest
import torch
from helpers import photo
from PIL import Image
from safetensors.torch import load_file, save_file

from training import blur, error, kernel, loop, prior
from training.muon import orthogonalise
from unmar import InputError
from unmar.networks import weights
from unmar.priors import BuiltinPrior, load_prior
from unmar.priors.network import Denoiser


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        (prior, "--widths 8 16 --batch 4"),
        (kernel, ""),
        (blur, "--examples 60"),
        (error, "--examples 6"),
    ],
)
def test_a_recipe_trains_on_any_folder_and_resumes(recipe, options, tmp_path, monkeypatch, capsys):
    for name in "coffee", "camera", "chelsea":
        Image.fromarray(photo(name, 200)).save(tmp_path / f"{name}.jpg")
    output, results = tmp_path / "run" / "weights.safetensors", []
    for steps in 2, 2, 3:
        line = f"recipe {tmp_path} --output {output} --steps {steps} --device cpu {options}"
        monkeypatch.setattr(sys, "argv", line.split())
        recipe.main()
        results.append(
            (capsys.readouterr().out, torch.cat([t.flatten() for t in load_file(output).values()]))
        )
    (_, first), (said, again), (_, longer) = results
    assert not said
    assert torch.equal(first, again)
    assert not torch.equal(first, longer)
    if recipe is prior:
        assert BuiltinPrior(output).denoise(torch.rand(1, 1, 9, 7), 0.1).shape == (1, 1, 9, 7)


@pytest.mark.parametrize("widths", [[8, 16, 24], [12, 20], [12, 16, 16]])
def test_a_grown_network_starts_as_the_earlier_one(widths, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    torch.manual_seed(0)
    earlier, grown = Denoiser([8, 16]), Denoiser(widths)
    for weight in earlier.parameters():
        weight.data.normal_(0, 0.1)
    inputs = (
        torch.rand(1, 3, 32, 32),
        torch.tensor([0.1]),
        torch.rand(1, 3, 32, 32),
        torch.ones(1, 8),
    )
    expected = earlier(*inputs)
    weights.save(earlier, path := tmp_path / "earlier.safetensors", widths=[8, 16])
    options = Namespace(start=path, output=tmp_path / "grown.safetensors", steps=0)
    loop.fit(grown, None, None, options)
    torch.testing.assert_close(grown(*inputs), expected, atol=1e-3, rtol=0)


def test_orthogonalising_brings_singular_values_near_one():
    matrix = (
        torch.randn(20, 90, generator=torch.Generator().manual_seed(0))
        * torch.logspace(-1, 0, 20)[:, None]
    )
    values = torch.linalg.svdvals(orthogonalise(matrix))
    assert 0.6 < values.min() < values.max() < 1.25


def test_shipped_weights_are_small():
    assert 0 < sum(path.stat().st_size for path in weights.SHIPPED.iterdir()) < 12e6


def test_other_weights_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not hold"):
        BuiltinPrior(weights.SHIPPED / "kernel.safetensors")
    save_file({}, tmp_path / "new", {"unmar": json.dumps({"network": "Denoiser", "version": 99})})
    with pytest.raises(InputError, match="newer"):
        BuiltinPrior(tmp_path / "new")


def test_a_prior_from_before_the_camera_descriptors_still_opens(tmp_path):
    network = Denoiser([8, 16], 1, descriptors=8)
    network.unet.tail.weight.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    weights.save(network, tmp_path / "old.safetensors", widths=[8, 16], blocks=1)
    x = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(1))
    expected = network(x, torch.tensor([0.1]), 0 * x, torch.zeros(1, 8))
    found = load_prior(tmp_path / "old.safetensors").denoise(x, 0.1)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
