import json

import pytest
import torch
from helpers import Squared, photo, recorded
from PIL import Image
from safetensors.torch import load_file, save_file

from training import loop
from training.__main__ import NETWORKS, main
from training.muon import orthogonalise
from unmar import InputError, restore
from unmar.networks import weights
from unmar.priors import BuiltinPrior, Hint, load_prior
from unmar.priors.network import Denoiser


def flat(folder, name):
    return torch.cat([x.flatten() for x in load_file(folder / f"{name}.safetensors").values()])


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr("unmar.bench.perceptual.lpips_network", Squared)
    (tmp_path / "in").mkdir()
    for name in "coffee", "camera", "chelsea":
        Image.fromarray(photo(name, 200)).save(tmp_path / "in" / f"{name}.jpg")
    shared = f"{tmp_path / 'in'} --output {tmp_path / 'run'} --device cpu --examples 5"
    return lambda options: main(f"{shared} {options}".split())


def test_one_command_trains_every_network_on_any_folder_and_resumes(
    train, tmp_path, capsys, monkeypatch
):
    results, start = [], f"--start {weights.SHIPPED} --crop 48"
    for steps in 2, 2, 3:
        train(f"{start} --steps {steps}")
        results.append(
            (capsys.readouterr().out, [flat(tmp_path / "run", name) for name in NETWORKS])
        )
    (began, first), (said, again), (_, longer) = results
    assert [line.split(":")[0] for line in began.splitlines() if "step 2" in line] == [*NETWORKS]
    assert "step" not in said
    assert all(map(torch.equal, first, again, strict=True))
    assert not any(map(torch.equal, first, longer, strict=True))
    assert {path.stem for path in weights.SHIPPED.iterdir()} == {*NETWORKS}
    monkeypatch.setattr(weights, "SHIPPED", tmp_path / "run")
    assert restore(recorded(photo(side=64), 0.05), uncertainty=True).std.min() > 0


def test_a_prior_of_any_width_is_trained_from_nothing(train, tmp_path):
    train("--only prior --widths 8 16 --steps 2")
    prior = BuiltinPrior(tmp_path / "run" / "prior.safetensors")
    assert prior.denoise(torch.rand(1, 1, 9, 7), 0.1).shape == (1, 1, 9, 7)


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
        torch.ones(1, 10),
    )
    expected = earlier(*inputs)
    weights.save(earlier, path := tmp_path / "earlier.safetensors", widths=[8, 16])
    loop.fit(grown, None, None, loop.Run("grown", tmp_path, tmp_path, path), steps=0)
    torch.testing.assert_close(grown(*inputs), expected, atol=1e-3, rtol=0)


def test_orthogonalising_brings_singular_values_near_one():
    matrix = (
        torch.randn(20, 90, generator=torch.Generator().manual_seed(0))
        * torch.logspace(-1, 0, 20)[:, None]
    )
    values = torch.linalg.svdvals(orthogonalise(matrix))
    assert 0.6 < values.min() < values.max() < 1.25


def test_shipped_weights_are_small():
    assert 0 < sum(path.stat().st_size for path in weights.SHIPPED.iterdir()) < 25e6


def test_other_weights_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not hold"):
        BuiltinPrior(weights.SHIPPED / "kernel.safetensors")
    save_file({}, tmp_path / "new", {"unmar": json.dumps({"network": "Denoiser", "version": 99})})
    with pytest.raises(InputError, match="newer"):
        BuiltinPrior(tmp_path / "new")


@pytest.mark.parametrize("descriptors", [8, 10])
def test_a_prior_of_version_1_still_opens(descriptors, tmp_path, monkeypatch):
    """The earliest ones knew nothing of the two descriptors for a camera's noise."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    torch.manual_seed(0)
    network = Denoiser([8, 16])
    for weight in network.parameters():
        weight.data.copy_(torch.randn_like(weight).half() / 8)
    tensors = {name: x.half().contiguous() for name, x in network.state_dict().items()}
    tensors["embed_context.weight"] = tensors["embed_context.weight"][:, :descriptors].contiguous()
    arguments = {"widths": [8, 16], "blocks": 1} | (
        {"descriptors": 10} if descriptors == 10 else {}
    )
    about = {"version": 1, "network": "Denoiser", "arguments": arguments}
    save_file(tensors, tmp_path / "old.safetensors", {"unmar": json.dumps(about)})
    x, context = torch.rand(1, 3, 16, 16), torch.zeros(1, 10)
    context[0, 8:] = float(descriptors == 10)
    found = load_prior(tmp_path / "old.safetensors").refine(x, 0.1, Hint.of_camera(x, 0.5, 0))
    torch.testing.assert_close(
        found, network(x, torch.tensor([0.1]), 0 * x, context), atol=1e-4, rtol=0
    )
