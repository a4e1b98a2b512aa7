import json
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from guided_diffusion_reference import Attention, Reference
from helpers import photo, psnr, recorded, tensor
from safetensors.torch import load_file, save_file

import unmar
from unmar import InputError
from unmar.priors import DiffusersPrior, load_prior

pytestmark = pytest.mark.usefixtures("here")


def tiny(**options):
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    return diffusers.UNet2DModel(
        16, block_out_channels=(8, 8), norm_num_groups=4, **blocks, **options
    )


def noise_level(scheduler, step):
    kept = float(scheduler.alphas_cumprod[step])
    return kept**0.5, ((1 - kept) / kept) ** 0.5 / 2


@pytest.mark.parametrize("schedule", ["linear", "squaredcos_cap_v2"])
@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
def test_a_saved_pipeline_denoises_as_its_own_scheduler_does(schedule, prediction):
    network, x = tiny(), torch.rand(2, 3, 16, 16)
    scheduler = diffusers.DDPMScheduler(
        500, beta_schedule=schedule, prediction_type=prediction, clip_sample=False
    )
    diffusers.DDPMPipeline(network, scheduler).save_pretrained("model")
    prior = load_prior("model")
    for step in 3, 320:
        gain, sigma = noise_level(scheduler, step)
        noisy = gain * (2 * x - 1)
        expected = scheduler.step(network(noisy, step).sample, step, noisy).pred_original_sample
        torch.testing.assert_close(
            prior.denoise(x, sigma), (expected + 1) / 2, atol=2e-4, rtol=1e-3
        )


@pytest.mark.parametrize("method", ["fast", "ufodm"])
@pytest.mark.parametrize(("channels", "shape"), [(3, (37, 9)), (1, (20, 41, 3))])
def test_any_size_and_colour_works_with_each_method(method, channels, shape):
    prior = DiffusersPrior(
        tiny(in_channels=channels, out_channels=channels), diffusers.DDPMScheduler()
    )
    settings = {"first_step": 2} if method == "ufodm" else None
    y = np.random.default_rng(0).random(shape)
    options = {"method": method, "prior": prior, "settings": settings, "content": "photo"}
    result = unmar.restore(y, psf=np.ones((3, 3)), **options)
    assert (result.image.shape, result.prior) == (shape, "diffusers")
    assert np.isfinite(result.image).all()


@pytest.mark.parametrize(("blocks", "attending"), [(1, [4]), (2, [3, 4, 5])])
def test_a_guided_diffusion_checkpoint_computes_what_the_original_does(blocks, attending):
    torch.manual_seed(0)
    original, x = Reference(32, blocks, attending).requires_grad_(False), torch.rand(1, 3, 256, 256)
    for name, weight in original.named_parameters():
        weight *= 4 if "qkv" in name else 1  # Attention that is not uniform shows a wrong layout.
    torch.save(original.state_dict(), "model.pt")
    gain, sigma = noise_level(diffusers.DDPMScheduler(), 400)
    expected = x - sigma * original(gain * (2 * x - 1), 400)[:, :3]
    torch.testing.assert_close(
        load_prior("model.pt").denoise(x, sigma), expected, atol=3e-3, rtol=0
    )
    save_file(
        original.state_dict() | {"label_emb.weight": torch.zeros(9, 128)}, "classes.safetensors"
    )
    torch.save(dict(list(original.state_dict().items())[:-1]), "short.pt")
    for name in "classes.safetensors", "short.pt":
        with pytest.raises(InputError, match="not an unconditional"):
            load_prior(name)


@pytest.mark.parametrize("new_order", [False, True])
def test_the_order_of_attention_is_found_from_how_well_a_model_denoises(new_order, monkeypatch):
    """Only the last layer is trained, by least squares, on a portrait."""
    monkeypatch.setattr(Attention, "new_order", new_order)
    torch.manual_seed(0)
    original, seen = Reference(32, 1, [4]).requires_grad_(False), []
    for name, weight in original.named_parameters():
        weight *= 16 if "qkv" in name or "proj_out" in name else 1
        weight *= 0 if "out_layers.3" in name else 1  # As the original starts.
    original.input_blocks[0][0].weight[..., 1, 1] *= 10
    gain, sigma = noise_level(diffusers.DDPMScheduler(), 400)
    noise = torch.randn(1, 3, 256, 256)
    x, last = tensor(photo("astronaut", 256)) + sigma * noise, original.out[2]
    last.register_forward_hook(lambda layer, inputs, output: seen.append(inputs[0]))
    original(gain * (2 * x - 1), 400)
    features = torch.cat([seen[0], torch.ones_like(x[:, :1])], 1)[0].flatten(1).T.double()
    fit = torch.linalg.lstsq(features, noise[0].flatten(1).T.double()).solution
    last.weight.zero_()
    last.weight[:3, :, 1, 1], last.bias[:3] = fit[:-1].T, fit[-1]
    torch.save(original.state_dict(), "model.pt")
    expected = x - sigma * original(gain * (2 * x - 1), 400)[:, :3]
    found = load_prior("model.pt").denoise(x, sigma)
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    "scheduler",
    [
        lambda: diffusers.EulerDiscreteScheduler(
            timestep_type="continuous", prediction_type="v_prediction"
        ),
        lambda: diffusers.DPMSolverMultistepScheduler(use_flow_sigmas=True),
        diffusers.EDMEulerScheduler,
    ],
)
def test_a_model_of_continuous_time_is_refused(scheduler):
    with pytest.raises(InputError, match=r"continuous time|not a diffusion schedule"):
        DiffusersPrior(tiny(), scheduler())


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_pickled_code_is_not_run():
    torch.save({"weight": Payload()}, "model.pt")
    with pytest.raises(InputError, match="tensors alone"):
        load_prior("model.pt")
    assert not Path("ran").exists()


def test_unsuitable_models_are_refused(here):
    for name, network in (
        ("classes", tiny(num_class_embeds=3)),
        ("four", tiny(in_channels=4, out_channels=4)),
    ):
        diffusers.DDPMPipeline(network, diffusers.DDPMScheduler()).save_pretrained(name)
    for name in "latent", "short", "flow":
        diffusers.DDPMPipeline(tiny(), diffusers.DDPMScheduler()).save_pretrained(name)
    (here / "latent/vqvae").mkdir()
    (here / "empty").mkdir()
    weights = here / "short/unet/diffusion_pytorch_model.safetensors"
    save_file({name: t.clone() for name, t in list(load_file(weights).items())[1:]}, weights)
    flow = {"_class_name": "FlowMatchEulerDiscreteScheduler"}
    (here / "flow/scheduler/scheduler_config.json").write_text(json.dumps(flow))
    causes = {
        "classes": "unconditional",
        "four": "4 channels",
        "latent": "latent",
        "short": "do not fit",
    }
    for name, cause in (causes | {"flow": "not a diffusion", "empty": "cannot load"}).items():
        with pytest.raises(InputError, match=cause):
            load_prior(name)


@pytest.mark.parametrize("name", ["someone/model", "ffhq"])
def test_an_unreachable_hub_is_an_error(name, monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError("no route")

    for function in "snapshot_download", "hf_hub_download":
        monkeypatch.setattr(f"huggingface_hub.{function}", unreachable)
    with pytest.raises(InputError, match="cannot"):
        load_prior(name)


@pytest.mark.hub
def test_a_real_model_from_the_hub_denoises_in_tiles():
    prior = load_prior("google/ddpm-cifar10-32")
    for clean in photo(side=48), photo("camera", 48):
        noisy = recorded(clean, 0.1)
        assert psnr(prior.denoise(tensor(noisy), 0.1), tensor(clean), 1) > psnr(noisy, clean) + 4
