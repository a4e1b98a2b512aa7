"""The `unmar` command. Each command imports what it needs, so that --help answers at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from unmar import InputError, __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Inputs = Annotated[
    list[Path], Argument(metavar="INPUT...", help="Image files or folders.", readable=False)
]
Json = Annotated[bool, Option("--json", help="Print one JSON object for each input.")]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same output.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to compute.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace files that unmar did not write. Inputs never are.")
]


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Say what happened to a damaged image, and restore it. Start with: unmar restore photo.jpg"""


@app.command()
def restore(
    inputs: Inputs,
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="FILE_OR_FOLDER",
            help="By default, NAME.restored.png beside each input.",
        ),
    ] = None,
    damage: Annotated[
        str | None,
        Option(
            "--as",
            metavar="KIND[+KIND]",
            help="Say the damage: blur, jpeg, lowres, missing, or none.",
        ),
    ] = None,
    psf: Annotated[
        Path | None, Option(metavar="FILE", help="The blur kernel, as an image or .npy.")
    ] = None,
    mask: Annotated[
        Path | None, Option(metavar="FILE", help="White where pixels are missing.")
    ] = None,
    noise: Annotated[
        float | None, Option(metavar="STD", help="The noise level; 1 is white in integer images.")
    ] = None,
    scale: Annotated[int, Option(metavar="N", help="Make the output N times larger.")] = 1,
    method: Annotated[str, Option(metavar="fast|bayes|tikhonov", help="How to restore.")] = "fast",
    prior: Annotated[str, Option(metavar="builtin|PATH", help="The image prior.")] = "builtin",
    boundary: Annotated[
        str,
        Option(
            metavar="NAME",
            help="Beyond the frame: unknown, zero, periodic, reflexive, mirror or nearest.",
        ),
    ] = "unknown",
    uncertainty: Annotated[
        bool, Option("--uncertainty", help="Also write a 95% interval; needs --method bayes.")
    ] = False,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Name the damage in each image and undo it."""
    from unmar.app import batch, restoring

    with _reporting():
        settings = restoring.Settings(
            damage, psf, mask, noise, scale, method, prior, boundary, uncertainty, seed, device
        )
        paths = batch.expand(inputs)
        succeeded = batch.run(
            paths, restoring.Restorer(paths, output, settings, overwrite), as_json
        )
    raise typer.Exit(int(not succeeded))


@app.command()
def identify(inputs: Inputs, device: Device = "auto", as_json: Json = False) -> None:
    """Name the damage in each image, with probabilities."""
    from unmar import pipeline
    from unmar.app import batch

    def examine(path: Path) -> batch.Outcome:
        found = pipeline.identify(path, device=device)
        others = [c for c in found.candidates[1:] if c.probability >= 0.02]
        doubts = "".join(
            f" Or {'+'.join(c.damage) or 'none'} ({c.probability:.0%})." for c in others
        )
        return batch.Outcome(found.record(), f"{found}{doubts}")

    with _reporting():
        succeeded = batch.run(batch.expand(inputs), examine, as_json)
    raise typer.Exit(int(not succeeded))


@app.command()
def degrade(
    source: Annotated[Path, Argument(metavar="INPUT", help="A clean image.", readable=False)],
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="FILE_OR_FOLDER",
            help="By default, NAME.degraded.png beside the input.",
        ),
    ] = None,
    blur: Annotated[
        str | None,
        Option(
            metavar="SPEC",
            help="shake[:SIZE[,INTENSITY]], line:LENGTH[,ANGLE], disc:RADIUS, "
            "gaussian:STD or moffat:WIDTH[,BETA].",
        ),
    ] = None,
    psf: Annotated[Path | None, Option(metavar="FILE", help="Blur with this kernel.")] = None,
    boundary: Annotated[
        str,
        Option(
            metavar="NAME",
            help="zero, periodic, reflexive, mirror, nearest, or unknown, which crops.",
        ),
    ] = "reflexive",
    downsample: Annotated[
        float | None, Option(metavar="FACTOR", help="Shrink, bicubically.")
    ] = None,
    drop: Annotated[
        float | None, Option(metavar="SHARE", help="Blacken this share of pixels.")
    ] = None,
    mask: Annotated[
        Path | None, Option(metavar="FILE", help="Blacken where this is white.")
    ] = None,
    jpeg: Annotated[int | None, Option(metavar="QUALITY", help="Compress, from 1 to 100.")] = None,
    subsampling: Annotated[str, Option(metavar="J:a:b", help="The JPEG's chroma.")] = "4:2:0",
    offset: Annotated[tuple[int, int], Option(metavar="ROWS COLUMNS", help="The JPEG's grid.")] = (
        0,
        0,
    ),
    poisson: Annotated[float | None, Option(metavar="PEAK", help="Photons in white.")] = None,
    noise: Annotated[
        float | None, Option(metavar="STD", help="Gaussian noise; 1 is white.")
    ] = None,
    bits: Annotated[int | None, Option(metavar="N", help="Quantise to N bits.")] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Damage a clean image, in the order of the options below."""
    from unmar.app import batch, degrading

    recipe = degrading.Recipe(
        blur,
        psf,
        boundary,
        downsample,
        drop,
        mask,
        jpeg,
        subsampling,
        offset,
        poisson,
        noise,
        bits,
        seed,
    )
    succeeded = batch.run(
        [source], lambda path: degrading.degrade_file(path, output, recipe, overwrite), as_json
    )
    raise typer.Exit(int(not succeeded))


@app.command()
def demo(
    output: Annotated[Path, Option("-o", "--output", metavar="FILE")] = Path("before-after.png"),
    overwrite: Overwrite = False,
) -> None:
    """Shake a sample photograph, restore it blind, and write both side by side."""
    from unmar.app import batch, demonstration

    succeeded = batch.run(
        [output], lambda path: demonstration.before_and_after(path, overwrite), False
    )
    raise typer.Exit(int(not succeeded))


@contextmanager
def _reporting() -> Iterator[None]:
    """Turn a bad option, which no input can be processed with, into one line."""
    try:
        yield
    except InputError as error:
        typer.echo(f"unmar: {error}", err=True)
        raise typer.Exit(2) from None
