"""Train the classifier that says whether an image is blurred. Run it again to resume."""

from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from training import damage, loop
from training.examples import seen_and_unseen
from training.photographs import Photographs
from unmar.blind.blur import BlurClassifier, conditions, sharpness
from unmar.blind.noise import estimate_noise
from unmar.networks import weights
from unmar.operators import Convolution, Downsample, Jpeg, Mask, noise, psf

# A kernel counts as blur from this standard deviation, in pixels, along its longest axis.
LEAST_SPREAD = 0.95


def scene(rng: np.random.Generator, photographs: Photographs, blurred: bool) -> Tensor:
    """A photograph as a lens might have drawn it, blurred all over or sharp at least in part."""
    crop = photographs.crop(rng, int(rng.choice([192, 256, 256, 320, 448])))
    image = torch.from_numpy(crop.copy()).permute(2, 0, 1)[None] / 255
    image = image.mean(1, keepdim=True) if rng.random() < 0.15 else image
    shape, factor = image.shape[-2:], rng.choice([1, 1, 1, 1, 1, 2, 3, 4, 4])
    if rng.random() < 0.3:
        image = Convolution(psf.gaussian(rng.uniform(0.3, 0.75)), shape)(image)
    if rng.random() < 0.15:
        field = ndimage.zoom(rng.random((3, 3)), np.divide(shape, 3), order=1)
        focus = torch.tensor(30 * (field - np.quantile(field, rng.uniform(0.3, 0.7)))).sigmoid()
        image = Convolution(psf.disc(rng.uniform(2, 9)), shape)(image).lerp(image, focus.float())
    while blurred:
        kernel = damage.kernel(rng, 2 * round(damage.log_uniform(rng, 2.5 * factor, 34)) + 1)
        if rng.random() < 0.3:
            # A hand lingers, which leaves sharp ghosts in the blur.
            lingering = ndimage.gaussian_filter(rng.standard_normal(kernel.shape), 1.5)
            kernel = psf.normalised(kernel * np.exp(6 * lingering))
        if psf.spread(kernel)[0] >= LEAST_SPREAD * max(0.8 * factor, 1):
            blur = Convolution(kernel, shape)
            image = damage.in_linear_light(rng, image, blur) if rng.random() < 0.45 else blur(image)
            break
    image = Downsample(factor, shape)(image) if factor > 1 else image
    if rng.random() < 0.3:
        sharpening = image - Convolution(psf.gaussian(rng.uniform(0.6, 1.5)), image.shape[-2:])(
            image
        )
        image = (image + rng.uniform(0.2, 1.2) * sharpening).clamp(0, 1)
    return image * rng.uniform(0.3, 1) if rng.random() < 0.2 else image


def example(rng: np.random.Generator, photographs: Photographs) -> tuple[Tensor, Tensor, Tensor]:
    blurred = rng.random() < 0.45
    image, jpeg_error, known = scene(rng, photographs, blurred), 0.0, None
    std = rng.choice([0, damage.log_uniform(rng, 0.002, 0.12), rng.uniform(0.004, 0.028)])
    if rng.random() < 0.35:
        jpeg = Jpeg(int(rng.choice([rng.integers(7, 30), rng.integers(30, 97)])), image.shape[-2:])
        earlier = rng.random() < 0.5
        image = jpeg(noise.gaussian(image, min(std, 0.03) * earlier, rng))
        std, jpeg_error = min(std, 0.03) * (not earlier), jpeg.typical_error
        # A light compression is only known about when the image is still in its JPEG file.
        jpeg_error *= jpeg_error > 0.014 or rng.random() < 0.5
    image = damage.recorded(rng, image, std)[0]
    if rng.random() < 0.2:
        mask = Mask(damage.known_pixels(rng, image.shape[-2:]))
        image, known = mask.guess(image), mask.known
    share = 0 if known is None else 1 - float(known.float().mean())
    context = conditions(image, estimate_noise(image, known), jpeg_error, share)
    return sharpness(image), context, torch.tensor(float(blurred))


def main() -> None:
    parser = loop.arguments(__doc__, "blur", steps=2400)
    parser.add_argument("--examples", type=int, default=28_000)
    options = parser.parse_args()
    load = partial(Photographs, scales=(0.97, 0.9, 0.7, 0.5), drawn=0.08)
    sets = seen_and_unseen(options, (options.examples, options.examples // 20), load, example)
    seen, unseen = ([torch.stack(column) for column in zip(*made, strict=True)] for made in sets)
    torch.manual_seed(options.seed)
    network = BlurClassifier().to(options.device)

    def loss(step: int, rng: np.random.Generator) -> Tensor:
        chosen = rng.integers(options.examples, size=128)
        detail, context, label = (column[chosen].to(options.device) for column in seen)
        detail = noise.gaussian(detail, 0.06, rng)
        return F.binary_cross_entropy_with_logits(network(detail, context), label)

    def score() -> str:
        detail, context, label = (column.to(options.device) for column in unseen)
        said = (network(detail, context) > 0).float()
        found, false = (said[label == truth].mean() for truth in (1, 0))
        return f"held out: finds {found:.3f}, false alarms {false:.3f}"

    loop.fit(network, loss, score, options)
    weights.save(network, options.output)


if __name__ == "__main__":
    main()
