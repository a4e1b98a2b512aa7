"""Train the built-in diffusion prior. Run it again with the same options to resume.

It first learns to remove white noise. After a fifth of the steps, over half of each batch
is the `fast` method's own iterates on simulated damage, so it learns the errors it will meet.
"""

from argparse import BooleanOptionalAction, Namespace
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from training import damage, loop
from training.photographs import Photographs, split
from unmar.methods.fast.camera import InLight
from unmar.methods.fast.observations import Linear, Observation, Quantised
from unmar.methods.fast.steps import for_prior
from unmar.networks import weights
from unmar.operators import Chain, Convolution, Downsample, Jpeg, Mask, Operator, noise
from unmar.priors import Hint
from unmar.priors.builtin import describe
from unmar.priors.network import Denoiser

POOL, DESCRIPTORS = 300, 10
SHARES = {
    "blur": 0.55,
    "lowres": 0.2,
    "missing": 0.11,
    "missing+lowres": 0.04,
    "blur+lowres": 0.07,
    "blur+missing": 0.03,
}
# By --jpeg, --no-jpeg or neither: the share of restorations in a batch, and of JPEG among them.
DIETS = {True: (1.0, 1.0), False: (0.55, 0.0), None: (2 / 3, 0.45)}


@dataclass
class Example:
    """One input of the network. Only pixels `margin` or more from the edge are scored."""

    truth: Tensor
    x: Tensor
    sigma: float
    hint: Hint
    usual_error: float
    margin: int = 0


@dataclass
class Restoration:
    """A run of the `fast` method, which advances one step each time it is trained on."""

    truth: Tensor
    observation: Observation
    margin: int = 0
    x: Tensor = field(init=False)
    sigmas: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.x, self.sigmas = self.observation.start(), self.observation.sigmas()

    def next_example(self) -> Example:
        sigma, observation = self.sigmas.pop(0), self.observation
        z, hint = for_prior(observation, self.x, observation.data_step(self.x, sigma))
        return Example(self.truth, z, sigma, hint, 0.035, self.margin)


def noisy(rng: np.random.Generator, truth: Tensor) -> Example:
    """Ideal noise for diffusion, or a camera's, which is clipped and may be grainy."""
    grain = None
    if rng.random() < 0.4:
        sigma = damage.log_uniform(rng, *((0.02, 0.6) if rng.random() < 0.55 else (0.002, 20)))
        x = noise.gaussian(truth, sigma, rng)
    elif rng.random() < 0.75:
        sigma, grain = damage.log_uniform(rng, 0.008 if rng.random() < 0.3 else 0.04, 0.25), 0.0
        x = noise.quantised(noise.gaussian(truth, sigma, rng), 8)
    else:
        sigma, grain = damage.log_uniform(rng, 0.01, 0.12), rng.uniform(0.3, 1.3)
        x = noise.quantised(truth + sigma * damage.grainy(rng, truth.shape, grain), 8)
        sigma, grain = sigma * rng.uniform(0.8, 1.2), grain * rng.uniform(0.85, 1.15)
    hint = Hint(torch.zeros_like(x), frozenset(), sigma, grain=grain)
    return Example(truth, x, sigma, hint, 0.1 * (sigma / np.hypot(sigma, 1)) ** 0.6)


def compressed(rng: np.random.Generator, truth: Tensor) -> Restoration:
    shape, source = truth.shape[-2:], truth
    if rng.random() < 0.12:
        truth = Convolution(damage.kernel(rng, 21), shape)(truth)
        source = noise.gaussian(truth, rng.uniform(0, 0.008), rng)
    quality = round(damage.log_uniform(rng, 6, 90 if rng.random() < 0.5 else 50))
    jpeg = Jpeg(quality, shape, "4:2:0" if rng.random() < 0.85 else "4:4:4")
    return Restoration(truth, Quantised(jpeg, jpeg(source)))


def linear(rng: np.random.Generator, truth: Tensor, kinds: frozenset[str]) -> Restoration:
    true: list[Operator] = []
    assumed: list[Operator] = []
    shape, margin, estimated = tuple(truth.shape[-2:]), 0, False
    if "blur" in kinds:
        # A wide kernel would leave little of a crop inside an unknown border, so it wraps round.
        bordered, estimated = rng.random() < 0.3, rng.random() < 0.5
        kernel = damage.kernel(
            rng, 2 * round(damage.log_uniform(rng, 3, 9 if bordered else 28)) + 1
        )
        kernel = np.pad(kernel, [((max(kernel.shape) - n) // 2,) for n in kernel.shape])
        margin = len(kernel) // 2 if bordered else 0
        shape, boundary = (
            tuple(n - 2 * margin for n in shape),
            "unknown" if bordered else "periodic",
        )
        true.append(Convolution(kernel, shape, boundary))
        assumed.append(
            Convolution(damage.misjudged(rng, kernel) if estimated else kernel, shape, boundary)
        )
    rest: list[Operator] = []
    if "lowres" in kinds:
        rest.append(Downsample(rng.choice([2, 3, 4, 4, rng.uniform(1.3, 6)]), shape))
        shape = rest[-1].output_shape
    if "missing" in kinds:
        rest.append(Mask(damage.known_pixels(rng, shape)))
    quiet = "blur" not in kinds and rng.random() < 0.35
    std = (
        0.0 if quiet else damage.log_uniform(rng, *[(0.002, 0.05), (0.008, 0.03)][rng.integers(2)])
    )
    operator = Chain(*true, *rest)
    in_light = estimated and kinds == {"blur"} and rng.random() < 0.3
    y = damage.in_linear_light(rng, truth, operator) if in_light else operator(truth)
    y, std = damage.recorded(rng, y, std, 0.15 * (kinds == {"blur"}))
    kind = InLight if in_light and rng.random() < 0.7 else Linear
    # In a chain, circular blur gets no quick start, and so stands in for an unknown border.
    is_bare = kinds == {"blur"} and (kind is InLight or rng.random() < 0.4)
    model = assumed[0] if is_bare else Chain(*assumed, *rest)
    std *= rng.uniform(0.9, 1.15)
    return Restoration(truth, kind(model, y, std, kinds, estimated), margin)


class Curriculum:
    """Draws each batch, and keeps the pool of running restorations."""

    def __init__(self, network: Denoiser, photographs: Photographs, options: Namespace) -> None:
        self.network, self.photographs = network, photographs
        self.batch, self.side = options.batch, options.crop
        self.restoring, self.jpeg_share = DIETS[options.jpeg]
        self.plain = 0 if options.start or options.jpeg else options.steps // 5
        self.pool: dict[int, Restoration] = {}

    def loss(self, step: int, rng: np.random.Generator) -> Tensor:
        count = 0 if step < self.plain else round(self.batch * self.restoring)
        runs = [self._run(rng, int(slot)) for slot in rng.permutation(max(POOL, count))[:count]]
        examples = [run.next_example() for run in runs]
        examples += [noisy(rng, self._crop(rng)) for _ in range(self.batch - count)]
        errors = []
        for index, (example, x) in enumerate(zip(examples, self.apply(examples), strict=True)):
            if index < count:
                runs[index].x = x.detach().cpu()
            inside = slice(example.margin, self.side - example.margin)
            error = (x - example.truth.to(x))[..., inside, inside]
            errors.append((error.square().mean() + 1e-8).sqrt() / example.usual_error)
        return torch.stack(errors).mean()

    def apply(self, examples: list[Example]) -> list[Tensor]:
        device = next(self.network.parameters()).device
        greys = [example.x.shape[1] == 1 for example in examples]
        inputs = (
            torch.cat([example.x.expand(-1, 3, -1, -1) for example in examples]),
            torch.tensor([example.sigma for example in examples]),
            torch.cat([example.hint.correction.expand(-1, 3, -1, -1) for example in examples]),
            torch.tensor([describe(e.hint, grey) for e, grey in zip(examples, greys, strict=True)]),
        )
        outputs = self.network(*(tensor.to(device) for tensor in inputs)).split(1)
        return [x.mean(1, True) if grey else x for x, grey in zip(outputs, greys, strict=True)]

    def _crop(self, rng: np.random.Generator) -> Tensor:
        return self.photographs.batch(rng, 1, self.side, grey=rng.random() < 0.13)

    def _run(self, rng: np.random.Generator, slot: int) -> Restoration:
        if slot not in self.pool or not self.pool[slot].sigmas:
            name, truth = rng.choice(list(SHARES), p=list(SHARES.values())), self._crop(rng)
            kinds = frozenset(str(name).split("+"))
            is_jpeg = rng.random() < self.jpeg_share
            self.pool[slot] = compressed(rng, truth) if is_jpeg else linear(rng, truth, kinds)
        return self.pool[slot]


def main() -> None:
    parser = loop.arguments(__doc__, "prior", steps=35_000)
    parser.add_argument("--batch", type=int, default=12)
    parser.add_argument("--crop", type=int, default=64)
    parser.add_argument("--widths", type=int, nargs="+", default=[48, 96, 128])
    parser.add_argument("--blocks", type=int, default=1)
    parser.add_argument(
        "--jpeg", action=BooleanOptionalAction, help="train on JPEG damage alone, or on all else"
    )
    options = parser.parse_args()
    train, held_out = split(options.photographs)
    torch.manual_seed(options.seed)
    shape = {"widths": options.widths, "blocks": options.blocks, "descriptors": DESCRIPTORS}
    network = Denoiser(**shape).to(options.device)
    curriculum = Curriculum(network, Photographs(train), options)
    clean = Photographs(held_out, [0.7]).batch(np.random.default_rng(0), 16, 128)

    def score() -> str:
        x = noise.gaussian(clean, 0.1)
        hint = Hint(torch.zeros_like(x[:1]), frozenset(), 0.1)
        denoised = torch.cat(
            curriculum.apply([Example(one, one, 0.1, hint, 1) for one in x.split(1)])
        )
        error = (denoised.cpu() - clean).square().mean()
        return f"held out at sigma 0.1: {-10 * error.log10():.2f} dB"

    loop.fit(network, curriculum.loss, score, options)
    weights.save(network, options.output, **shape)


if __name__ == "__main__":
    main()
