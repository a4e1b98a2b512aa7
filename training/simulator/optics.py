"""What happens to light before it reaches the sensor."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from training.simulator.dice import Dice
from training.simulator.filters import grey, softened, unit
from unmar.operators import Convolution, psf
from unmar.operators.gamma import GAMMA


def exposed(dice: Dice, scene: Tensor) -> Tensor:
    """The scene darker or brighter, flatter or harder."""
    scene = scene.clamp_min(1e-6) ** dice.log_uniform(0.6, 1.9) * dice.uniform(0.3, 1.35)
    return scene.lerp(scene.mean((1, 2, 3), True), dice.uniform(-0.6, 0.6).relu()).clamp(0, 1)


def through_lens(dice: Dice, scene: Tensor) -> Tensor:
    """A camera's file is soft at 100%, and that is not damage."""
    return softened(scene, dice.log_uniform(0.35, 1.3))


def close_up(dice: Dice, scene: Tensor) -> Tensor:
    """A small part of a file of many megapixels: large shapes with soft edges."""
    shape, zoom = scene.shape[-2:], dice.rng.uniform(1.3, 4.5)
    rows, columns = [
        slice(round(n * (1 - 1 / zoom) / 2), round(n * (1 + 1 / zoom) / 2)) for n in shape
    ]
    large = F.interpolate(scene[..., rows, columns], shape, mode="bicubic")
    return softened(large, dice.uniform(0.5, 1.6)).clamp(0, 1)


def shallow_focus(dice: Dice, scene: Tensor) -> Tensor:
    """A sharp subject before a background that is blurred on purpose."""
    shape = scene.shape[-2:]
    field = F.interpolate(dice.white_noise(1)[..., :3, :3], shape, mode="bicubic")
    # Photographers focus where there is something to see.
    detail = F.avg_pool2d(grey(scene - softened(scene, dice.uniform(1, 1))).square(), 16)
    field = unit(field) + unit(F.interpolate(detail.sqrt(), shape, mode="bicubic"))
    edge = field[..., ::4, ::4].flatten(1).quantile(dice.rng.uniform(0.4, 0.88), dim=1)
    focus = (dice.log_uniform(4, 40) * (field - edge[:, None, None, None])).sigmoid()
    disc = Convolution(psf.disc(dice.rng.uniform(2, 12)), shape)
    return of_light(dice, scene, disc).lerp(scene, focus)


def subject(dice: Dice) -> Tensor:
    """1 on a part of the frame and 0 on the rest, with a soft outline."""
    field = F.interpolate(dice.white_noise(1)[..., :3, :3], dice.like.shape[-2:], mode="bicubic")
    field = unit(field - field.mean((2, 3), keepdim=True))
    return (dice.log_uniform(4, 20) * (field - dice.uniform(0.4, 1.2))).sigmoid()


def at_night(dice: Dice, scene: Tensor) -> Tensor:
    """The scene dimmed, with lamps and glints. Their values are above 1: brighter than white."""
    lit = dice.white_noise(1) > dice.uniform(3.2, 4.1)
    strength = (dice.uniform(1, 4.8) + 1.2 * dice.white_noise(1)).exp() * dice.uniform(0.3, 1, 3)
    lamps = softened(lit * strength, dice.log_uniform(0.5, 2)).relu()
    light = dice.uniform(0.08, 0.7) * scene.clamp_min(1e-6) ** dice.uniform(2.2, 4)
    light = light + dice.uniform(0, 15) * (scene - dice.uniform(0.8, 1)).relu()
    return (light + lamps) ** (1 / GAMMA)


def of_light(dice: Dice, scene: Tensor, blur: Callable[[Tensor], Tensor]) -> Tensor:
    """Blur as a camera sees it: before gamma encoding, with highlights brighter than white.

    A camera also adds contrast, so its files often follow a weaker power than the standard one.
    """
    gamma = torch.where(dice.chance(0.6), GAMMA, dice.uniform(1.3, 2.5))
    light = scene.clamp_min(1e-6) ** gamma
    light = light + dice.uniform(-4, 12).relu() * (light.clamp_max(1) - 0.85).relu()
    return blur(light).clamp(1e-9, 1) ** (1 / gamma)


def turning(dice: Dice, scene: Tensor, kernels: Tensor, rolls: tuple[float, float]) -> Tensor:
    """Shake that also rolls the camera, so that each place has a kernel of its own.

    The roll follows the shift along one direction. In the corners it adds or takes away a share of
    the kernel's length, which lies between the `rolls`.
    """
    size, shape = kernels.shape[-1], scene.shape[-2:]
    taps, heading = torch.arange(size, device=scene.device) - size // 2, dice.uniform(0, 6.3)
    along = taps[:, None] * heading.sin() + taps * heading.cos()
    reach = 1.8 * (kernels * along**2).sum((2, 3), True).sqrt() + 0.1
    in_corners = (dice.log_uniform(*rolls) * reach).clamp_max(9)
    moments, roll = 2 + round(1.3 * float(in_corners.max())), in_corners / (0.7 * max(shape))
    moment = ((along / reach).clamp(-1, 1) + 1) * (moments - 1) / 2
    total = torch.zeros_like(scene)
    for index in range(moments):
        part = Convolution(kernels * (1 - (moment - index).abs()).relu(), shape)(scene)
        angle = (roll * (2 * index / (moments - 1) - 1)).flatten()
        rows = angle.cos(), -angle.sin(), 0 * angle, angle.sin(), angle.cos(), 0 * angle
        points = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), [*scene.shape], False)
        total += F.grid_sample(part, points, "bilinear", "reflection", False)
    return total
