"""The `unmar` command. Each command imports what it needs, so that --help answers at once."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from unmar import InputError, __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_SHAPES = (
    "disc:RADIUS, line:LENGTH[,ANGLE], gaussian:STD, moffat:WIDTH[,BETA] "
    "and shake[:SIZE[,INTENSITY]]"
)

Inputs = Annotated[
    list[Path], Argument(metavar="INPUT...", help="Image files or folders.", readable=False)
]
Output = Annotated[
    str | None,
    Option("-o", "--output", metavar="FILE_OR_FOLDER", help="By default, beside the input."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object for each input.")]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same output.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where to compute.")]
Content = Annotated[
    str,
    Option(
        metavar="auto|photo|measurement",
        help="A picture to look at, or linear data whose values must stay true.",
    ),
]
PriorName = Annotated[
    str,
    Option(
        metavar="NAME_OR_PATH",
        help="builtin, a diffusers model by hub name or folder, or a file of weights.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="A setting of ufodm, such as printed=true."),
]
Region = Annotated[
    str | None,
    Option(metavar="FILE|X,Y,W,H", help="Work only in this box, or where this image is white."),
]
Recursive = Annotated[bool, Option("--recursive", help="Also take the images in subfolders.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Redo finished work, and replace any file but an input.")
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
    """Say what happened to a damaged image, and restore it.

    \b
    unmar restore photo.jpg --report
    unmar serve
    """
    # A name that the terminal's encoding lacks is escaped, as it already is on standard error.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@app.command()
def restore(
    inputs: Inputs,
    output: Output = None,
    recursive: Recursive = False,
    format: Annotated[
        str | None,
        Option(metavar="EXT", help="Write png, tif, jpg, webp, avif, jxl, fits, fits.gz or npy."),
    ] = None,
    strip_metadata: Annotated[
        bool,
        Option(
            "--strip-metadata", help="Leave out place, date, camera, author and all other text."
        ),
    ] = False,
    content: Content = "auto",
    damage: Annotated[
        str | None,
        Option(
            "--as",
            metavar="KIND[+KIND]",
            help="Say the damage: blur, jpeg, lowres, missing, or none.",
        ),
    ] = None,
    add: Annotated[
        list[str] | None,
        Option(metavar="KIND", help="Undo this kind of damage as well as those that are found."),
    ] = None,
    psf: Annotated[
        list[str] | None,
        Option(
            metavar="FILE|SHAPE",
            help=f"The blur kernel: an image or .npy file, 2-D or 3-D, or one of {_SHAPES}. "
            "Repeat it for each channel.",
        ),
    ] = None,
    mask: Annotated[
        Path | None,
        Option(metavar="FILE", help="White where pixels are missing, besides those found."),
    ] = None,
    region: Region = None,
    strength: Annotated[
        float, Option(metavar="S", help="From 0, the input, to 1, the whole restoration.")
    ] = 1,
    denoise_brightness: Annotated[
        float, Option(metavar="S", help="How much brightness noise to remove, from 0 to 1.")
    ] = 1,
    denoise_colour: Annotated[
        float, Option(metavar="S", help="How much colour noise to remove, from 0 to 1.")
    ] = 1,
    noise: Annotated[
        float | None, Option(metavar="STD", help="The noise level; 1 is white in integer images.")
    ] = None,
    gain: Annotated[
        float | None, Option(metavar="E", help="A measurement's electrons per unit.")
    ] = None,
    read_noise: Annotated[
        float | None, Option(metavar="E", help="A measurement's read noise, in electrons.")
    ] = None,
    offset: Annotated[
        float | None, Option(metavar="VALUE", help="The value of no light, with --read-noise.")
    ] = None,
    scale: Annotated[
        float, Option(metavar="FACTOR", help="Make the output so many times larger.")
    ] = 1,
    operator: Annotated[
        Path | None,
        Option(metavar="FILE", help="Undo what --save-operator found in another image."),
    ] = None,
    save_operator: Annotated[
        Path | None, Option(metavar="FILE", help="Store the damage that is found, as .npz.")
    ] = None,
    method: Annotated[
        str,
        Option(
            metavar="NAME", help="How to restore: fast, richardson-lucy, ufodm, bayes or tikhonov."
        ),
    ] = "fast",
    prior: PriorName = "builtin",
    settings: Settings = None,
    boundary: Annotated[
        str,
        Option(
            metavar="NAME",
            help="Beyond the frame: unknown, zero, periodic, reflexive, mirror or nearest.",
        ),
    ] = "unknown",
    uncertainty: Annotated[
        bool, Option("--uncertainty", help="Also write a 95% interval for each pixel.")
    ] = False,
    draws: Annotated[
        int, Option(metavar="N", help="Also write N sharp, different, plausible restorations.")
    ] = 0,
    report: Annotated[
        bool, Option("--report", help="Also write a web page that compares before and after.")
    ] = False,
    workers: Annotated[
        int | None, Option(metavar="N", help="Restore N images at once, on a local Dask cluster.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Restore on a running Dask cluster.")
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Name the damage in each image and undo it.

    \b
    unmar restore photo.jpg --report         see what was done, in a browser
    unmar restore scans/ -o clean/           a folder; run it again to resume
    unmar restore star.fits --psf psf.npy    a kernel that you know
    """
    given: dict[str, Any] = dict(locals())
    given |= {name: tuple(given[name] or ()) for name in ("add", "psf", "settings")}
    from unmar.app import batch, cluster, finding, restoring, threads
    from unmar.app.request import Request

    with _reporting():
        request = Request(**{name: given[name] for name in Request.__dataclass_fields__})
        found = finding.find(inputs, recursive, output, request.files)
        restorer = restoring.Restorer(found, output, request, overwrite, save_operator)
        paths = list(found)
        if workers is None and scheduler is None:
            restoring.prior_named(prior)
            helpers = threads.started(len(paths), device)
        else:
            helpers = cluster.connected(workers, scheduler)
        with helpers as (submit, depth):
            job = batch.ahead(paths, partial(restorer.start, submit=submit), depth)
            succeeded = batch.run(paths, job, as_json)
        for index in restorer.close():
            typer.echo(batch.printable(f"All reports: {index}"), err=True)
    raise typer.Exit(int(not succeeded))


@app.command()
def identify(
    inputs: Inputs,
    recursive: Recursive = False,
    content: Content = "auto",
    region: Region = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Name the damage in each image, with probabilities.

    \b
    unmar identify photo.jpg
    unmar identify scans/ --json
    """
    from unmar import content as contents
    from unmar import pipeline
    from unmar.app import batch, finding

    def examine(path: Path) -> batch.Outcome:
        found = pipeline.identify(path, content=content, region=region, device=device)
        return batch.Outcome(found.record(), str(found))

    with _reporting():
        contents.check(content)
        succeeded = batch.run(list(finding.find(inputs, recursive)), examine, as_json)
    raise typer.Exit(int(not succeeded))


@app.command()
def serve(
    port: Annotated[
        int | None,
        Option(metavar="N", min=1, max=65535, help="By default, the first free from 7860."),
    ] = None,
    prior: PriorName = "builtin",
    device: Device = "auto",
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Restore images in a web page that only this computer can reach."""
    with _reporting():
        from unmar.app import server

        server.serve(port, prior, device, browser)


@app.command()
def bench(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Clean images.", readable=False)],
    output: Annotated[
        Path, Option("-o", "--output", metavar="FOLDER", help="For the results and their images.")
    ] = Path("bench"),
    protocol: Annotated[
        str, Option(metavar="NAME", help="table1, table2, six or everyday.")
    ] = "table1",
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="NAME",
            help="fast (the default), fast-draw, ufodm, ufodm-printed, ufodm-travel, "
            "ufodm-langevin, ufodm-estimate, bayes or tikhonov. Repeat it to compare.",
        ),
    ] = None,
    prior: PriorName = "builtin",
    settings: Settings = None,
    size: Annotated[int, Option(metavar="PX", help="Crop and resize to this square.")] = 256,
    count: Annotated[int | None, Option(metavar="N", min=1, help="Use the first N images.")] = None,
    perceptual: Annotated[
        bool, Option(help="Give LPIPS and FID, whose networks are a 650 MB download.")
    ] = True,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
) -> None:
    """Damage clean images as the UFODM paper does, restore them, and score the results.

    \b
    unmar bench faces/ --method ufodm --method fast --prior ffhq_10m.pt
    unmar bench faces/ --protocol table2 --count 30
    """
    from unmar.app import batch, finding
    from unmar.app.request import parse_settings
    from unmar.bench import Benchmark, table

    with _reporting():
        paths, chosen = list(finding.find([folder]))[:count], parse_settings(tuple(settings or ()))
        benchmark = Benchmark(protocol, methods or ["fast"], prior, chosen, size, seed, device)
        with batch.showing_progress(len(benchmark.trials(paths))) as advance:
            summary = benchmark.run(paths, output, perceptual, advance)
    print(json.dumps(summary) if as_json else table(summary))


@app.command()
def degrade(
    source: Annotated[Path, Argument(metavar="INPUT", help="A clean image.", readable=False)],
    output: Output = None,
    blur: Annotated[str | None, Option(metavar="SHAPE", help=f"One of {_SHAPES}.")] = None,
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
    """Damage a clean image, in the order of the options below.

    \b
    unmar degrade clean.png --blur shake:31 --noise 0.01 --seed 3
    """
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
    except (InputError, OSError) as error:
        typer.echo(f"unmar: {error}", err=True)
        raise typer.Exit(2) from None
