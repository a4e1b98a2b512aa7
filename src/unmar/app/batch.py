"""Doing one job for each input, with progress, and going on past a bad file."""

import json
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from unmar import files, progress
from unmar.errors import InputError

_OWN_PRODUCTS = (".restored", ".psf", ".mask", ".lower", ".upper", ".std")


@dataclass(frozen=True)
class Outcome:
    """What to print for one input: as JSON, or for a person."""

    record: dict[str, Any]
    words: str


def expand(inputs: Sequence[Path]) -> list[Path]:
    """The files named, and the images directly in the folders named, less earlier results."""
    paths = []
    for path in inputs:
        if not path.is_dir():
            paths.append(path)
            continue
        found = [
            entry
            for entry in sorted(path.glob("[!.]*"))
            if entry.suffix.lower() in files.SUFFIXES and not entry.stem.endswith(_OWN_PRODUCTS)
        ]
        if not found:
            raise InputError(f"{path} holds no images")
        paths += found
    return list(dict.fromkeys(paths))


def run(paths: Sequence[Path], job: Callable[[Path], Outcome], as_json: bool) -> bool:
    """Print each outcome or error as it comes. Returns whether every input succeeded."""
    # The decoders log remarks about valid files, and their faults arrive as exceptions anyway.
    for decoder in "imagecodecs", "tifffile":
        logging.getLogger(decoder).setLevel(logging.CRITICAL)
    console, succeeded = Console(stderr=True), True
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    bars = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )
    overall, stage = bars.add_task("images", visible=len(paths) > 1), bars.add_task("", total=1)

    def show(task: str, share: float) -> None:
        bars.update(stage, description=task, completed=share)

    with bars, progress.listening(show):
        for path in bars.track(paths, task_id=overall):
            show("examining", 0)
            try:
                outcome = job(path)
            except (InputError, OSError) as error:
                succeeded, message = False, " ".join(str(error).split())
                print(_printable(f"unmar: {path}: {message}"), file=sys.stderr)
                outcome = Outcome({"error": message}, "")
            if as_json:
                print(json.dumps({"input": str(path), **outcome.record}), flush=True)
            elif outcome.words:
                print(_printable(f"{path}: {outcome.words}"), flush=True)
    return succeeded


def _printable(text: str) -> str:
    """A file name must not be able to move the cursor or start a new line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
