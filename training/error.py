"""Train the network behind `--uncertainty`, and calibrate it. Run it again to resume.

It learns from whole blind restorations by the installed networks, so retrain it when they change.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training import damage, loop
from training.examples import seen_and_unseen
from training.photographs import Photographs
from unmar.blind import Told, diagnose
from unmar.methods.base import Job
from unmar.methods.fast.intervals import ErrorNetwork, evidence
from unmar.methods.fast.mean import solve
from unmar.networks import weights
from unmar.operators import Convolution, Downsample, Jpeg, Mask, Resize, noise
from unmar.priors import load_prior

CROP, BATCH, TAIL = 56, 16, 0.025
_WORST_COUNTED = 0.15
SHARES = {
    "blur": 0.4,
    "blur+jpeg": 0.04,
    "blur+lowres": 0.04,
    "jpeg": 0.14,
    "lowres": 0.14,
    "missing": 0.11,
    "missing+lowres": 0.03,
    "": 0.1,
}

Example = tuple[Tensor, Tensor, Tensor]


def damaged(rng: np.random.Generator, truth: Tensor, kinds: set[str]) -> tuple[Tensor, Told]:
    y, kernel, scale, shape = truth, None, 1, truth.shape[-2:]
    if "blur" in kinds:
        radius = min(round(damage.log_uniform(rng, 7, 36)), 32)
        kernel = damage.kernel(rng, 2 * radius + 1, stretched=True)
        blur = Convolution(kernel, shape)
        y = damage.in_linear_light(rng, y, blur) if rng.random() < 0.12 else blur(y)
    if "lowres" in kinds:
        scale = int(rng.choice([2, 4, 4]))
        y = Downsample(scale, shape)(y)
        if kinds == {"lowres"} and rng.random() < 0.3:
            y, scale = Resize(y.shape[-2:], shape)(y), 1
    if "missing" in kinds:
        y = Mask(damage.known_pixels(rng, y.shape[-2:]))(y)
    std = rng.choice(
        [0.003 * ("blur" in kinds), rng.uniform(0.004, 0.03), rng.uniform(0.01, 0.025)]
    )
    std = damage.log_uniform(rng, 0.002, 0.2) if not kinds else std
    if "jpeg" in kinds:
        quality = rng.integers(60, 85) if "blur" in kinds else damage.log_uniform(rng, 7, 70)
        y, std = Jpeg(round(quality), shape)(y), std * (rng.random() < 0.3)
    told = kernel is not None and scale == 1 and rng.random() < 0.15
    return noise.quantised(noise.gaussian(y, std, rng), 8), Told(
        psf=kernel if told else None, scale=scale
    )


@torch.no_grad()
def example(rng: np.random.Generator, photographs: Photographs) -> Example:
    """The network's two inputs for one blind restoration, and that restoration's error."""
    kinds = set(str(rng.choice(list(SHARES), p=list(SHARES.values()))).split("+")) - {""}
    side = int(rng.choice([256, 400])) if "blur" in kinds else 160
    truth = photographs.batch(rng, 1, side, grey=rng.random() < 0.1)
    side = min(truth.shape[-2:]) // 8 * 8
    truth = truth[..., :side, :side].contiguous()
    y, told = damaged(rng, truth, kinds)
    job = Job(y, diagnose(y, told), told, load_prior(), seed=int(rng.integers(8)))
    mean = solve(job, None)
    maps, context = evidence(job, mean)
    return maps[0].half(), context[0], (truth - mean.image)[0].expand(3, -1, -1).half()


def with_grain(rng: np.random.Generator, context: Tensor, error: Tensor) -> Tensor:
    """Every kind of damage erases a camera's grain, which most images for training lack."""
    if not context[:4].any() or rng.random() > 0.3:
        return error
    return (
        error
        + damage.log_uniform(rng, 0.003, 0.015) * damage.grainy(rng, (1, *error.shape), 0.4)[0]
    )


def interval_score(below: Tensor, above: Tensor, error: Tensor) -> Tensor:
    """Gneiting and Raftery's proper score for a 95% interval."""
    return below + above + ((-below - error).relu() + (error - above).relu()) / TAIL


@torch.no_grad()
def overshoots(network: ErrorNetwork, cases: list[Example]) -> list[Tensor]:
    """For each case, the log of a sample of its errors over the bound on their side."""
    found, device = [], network.stretch.device
    for maps, context, error in cases:
        below, above, _ = network(maps[None].float().to(device), context[None].to(device)).cpu()
        ratio = torch.maximum(error / above[0], -error / below[0])
        found.append(ratio.flatten()[:: ratio.numel() // 4096 | 1][:4000].clamp_min(1e-3).log())
    return found


def calibrate(network: ErrorNetwork, cases: list[Example]) -> None:
    """Widen or narrow by the context, until 95% are covered for each kind of damage."""
    logs = overshoots(network, cases)
    # Only the kinds and a constant are used: there are too few held-out images to fit more.
    contexts = torch.stack([context for _, context, _ in cases]) * (
        torch.arange(len(network.stretch)) < 5
    )
    stretch = torch.zeros(contexts.shape[1])
    for _ in range(300):
        missed = torch.stack(
            [
                (log > shift).float().mean()
                for log, shift in zip(logs, contexts @ stretch, strict=True)
            ]
        )
        # A few failed restorations must not widen the intervals of all the others.
        stretch += (
            (missed.clamp_max(_WORST_COUNTED) - 2 * TAIL) @ contexts / contexts.sum(0).clamp_min(1)
        )
    network.stretch += stretch.to(network.stretch)


def main() -> None:
    parser = loop.arguments(__doc__, "error", steps=2600)
    parser.add_argument("--examples", type=int, default=870)
    options = parser.parse_args()
    counts = options.examples, options.examples // 3
    seen, unseen = seen_and_unseen(options, counts, partial(Photographs, drawn=0.03), example)
    torch.manual_seed(options.seed)
    network = ErrorNetwork().to(options.device)

    def crop(rng: np.random.Generator) -> Example:
        maps, context, error = seen[rng.integers(len(seen))]
        top, left = rng.integers(-8, error.shape[-1] - CROP + 9, size=2).clip(
            0, error.shape[-1] - CROP
        )
        both = torch.cat([maps, error])[:, top : top + CROP, left : left + CROP].float()
        both, order = both.rot90(int(rng.integers(4)), (1, 2)), rng.permutation(3).tolist()
        both = both[[3 * g + c for g in range(4) for c in order] + [12] + [13 + c for c in order]]
        # Exact numbers would tell the network which of its few images this is.
        jitter = rng.normal(0, 0.15, len(context)) * (np.arange(len(context)) > 5)
        return (
            both[:-3],
            context + torch.from_numpy(jitter).float() * (context != 0),
            with_grain(rng, context, both[-3:]),
        )

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        columns = zip(*(crop(rng) for _ in range(BATCH)), strict=True)
        maps, context, error = (torch.stack(column).to(options.device) for column in columns)
        below, above, std = network(maps, context)
        # Scaled by widths and errors, so that neither heavy damage nor a few failures dominate.
        width = (below + above).detach().mean((1, 2, 3), keepdim=True) + 0.01
        scale = width / 2 + 2 * error.square().mean((1, 2, 3), keepdim=True).sqrt()
        ratio = (error.abs() + 5e-4) / std
        surprise = std.log() + F.huber_loss(ratio, 0 * ratio, reduction="none", delta=3)
        return (interval_score(below, above, error) / scale).mean() + 0.2 * surprise.mean()

    def score() -> str:
        return f"covers {(torch.cat(overshoots(network, unseen[:40])) < 0).float().mean():.3f}"

    loop.fit(network, loss, score, options, rate=0.004)
    rng = np.random.default_rng(options.seed)
    calibrate(network, [(m, c, with_grain(rng, c, e)) for m, c, e in unseen for _ in range(2)])
    weights.save(network, options.output)


if __name__ == "__main__":
    main()
