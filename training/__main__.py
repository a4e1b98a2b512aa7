"""Train unmar's networks, in order, on a folder of clean photographs. Run it again to resume.

Each network learns with those before it in place, so the output folder ends up as a complete set.
"""

import argparse
import shutil
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import torch

from training.loop import Run
from unmar.networks import weights

NETWORKS = (
    *("prior", "jpeg", "noise", "quick", "texture", "kernel", "lines", "spotter"),
    *("inspector", "loupe", "judge", "blend", "error"),
)
# Unless it is given a start of its own, each of these goes on from another network.
_PARENTS = {"jpeg": "prior", "noise": "prior"}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    parser.add_argument("photographs", type=Path, help="a folder of clean photographs")
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--output", type=Path, default=Path("runs"), help="a folder")
    parser.add_argument("--start", type=Path, help="a folder of weights to go on from")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1, help="multiplies steps and examples")
    parser.add_argument("--minutes", type=float, help="for each network, in place of its steps")
    parser.add_argument("--workers", type=int, default=0, help="processes that make examples")
    for name in "steps", "examples", "batch", "crop", "blocks":
        parser.add_argument(f"--{name}", type=int, help="in place of each recipe's own")
    parser.add_argument("--widths", type=int, nargs="+", help="of prior, jpeg and noise")
    options = vars(parser.parse_args(arguments))
    chosen, folder, earlier = options.pop("only"), options.pop("output"), options.pop("start")

    installed = weights.SHIPPED
    folder.mkdir(parents=True, exist_ok=True)
    for path in installed.iterdir():
        if not (folder / path.name).exists():
            shutil.copy(path, folder)
    weights.SHIPPED = folder
    try:
        for name in sorted(chosen, key=NETWORKS.index):
            starts = [earlier / f"{name}.safetensors"] if earlier else []
            starts += [folder / f"{_PARENTS[name]}.safetensors"] if name in _PARENTS else []
            start = next((path for path in starts if path.exists()), None)
            torch.manual_seed(options["seed"])
            import_module(f"training.{name}").train(
                Run(name, folder=folder, start=start, **options)
            )
    finally:
        weights.SHIPPED = installed


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    main()
