"""`unmar degrade`: turning options into operators and applying them to a file."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from unmar import files, inputs
from unmar.app.batch import Outcome
from unmar.app.outputs import Outputs
from unmar.app.products import companion
from unmar.damage import Blur, Compression, Damage, Missing, Shrinking, Stage
from unmar.errors import InputError
from unmar.files.encoding import encode
from unmar.operators import noise
from unmar.operators.jpeg import quality_tables


@dataclass(frozen=True)
class Recipe:
    blur: str | None
    psf: Path | None
    boundary: str
    downsample: float | None
    drop: float | None
    mask: Path | None
    jpeg: int | None
    subsampling: str
    offset: tuple[int, int]
    poisson: float | None
    noise: float | None
    bits: int | None
    seed: int


def degrade_file(source: Path, target: str | None, recipe: Recipe, overwrite: bool) -> Outcome:
    picture = files.read(source)
    if picture.rest:
        raise InputError("degrade takes one page, not a stack")
    outputs = Outputs([source], target, "degraded", overwrite, [recipe.psf, recipe.mask])
    path = outputs.image(source, picture)
    rng = np.random.default_rng(inputs.whole_number(recipe.seed, "seed", 0))
    image, encoding = encode(picture.pixels, picture.metadata)
    if picture.pixels.shape[2:] > (2,):
        image = image.expand(-1, 3, -1, -1)
    if recipe.blur and recipe.psf:
        raise InputError("give --blur or --psf, not both")
    given = inputs.shaped_psf(recipe.blur, rng) if recipe.blur else recipe.psf
    kernel = inputs.psf(given, image.shape[-2:])
    stages: list[Stage] = [] if kernel is None else [Blur(kernel, boundary=recipe.boundary)]
    if recipe.downsample is not None:
        stages.append(Shrinking(recipe.downsample))
    image = Damage(stages)(image)
    missing = _missing(recipe, image, rng)
    stages = [] if missing is None else [Missing(missing)]
    if recipe.jpeg is not None:
        stages.append(Compression(quality_tables(recipe.jpeg), recipe.subsampling, recipe.offset))
    image = Damage(stages)(image)
    if recipe.poisson is not None:
        image = noise.poisson(image, recipe.poisson, rng)
    if recipe.noise is not None:
        image = noise.gaussian(image, recipe.noise / encoding.unit, rng)
    if recipe.bits is not None:
        image = noise.quantised(image, recipe.bits)
    damaged = replace(picture, pixels=encoding.pixels(image))
    planned = {"output": (path, damaged)}
    for name, values, drawn in ("psf", kernel, recipe.blur), ("mask", missing, recipe.drop):
        if drawn and values is not None:
            planned[name] = companion(path, name, values)
    outputs.write(dict(planned.values()), source)
    written = {name: str(where) for name, (where, _) in planned.items()}
    return Outcome({**written, "seed": recipe.seed}, f"wrote {path}")


def _missing(recipe: Recipe, image: Tensor, rng: np.random.Generator) -> np.ndarray | None:
    missing = inputs.mask(recipe.mask, image)
    if recipe.drop is None:
        return missing
    if not 0 <= recipe.drop < 1:
        raise InputError(f"the share to drop must be at least 0 and below 1, not {recipe.drop}")
    dropped = rng.random(image.shape[-2:]) < recipe.drop
    return dropped if missing is None else dropped | missing
