"""Doing one job for each input, with progress, and going on past a bad file."""

import errno
import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from unmar import progress
from unmar.errors import InputError

FAULTS = InputError, OSError, MemoryError, torch.OutOfMemoryError


@dataclass(frozen=True)
class Outcome:
    """What to print for one input: as JSON, or for a person. `remarks` go to standard error."""

    record: dict[str, Any]
    words: str
    remarks: tuple[str, ...] = ()


def ahead(
    paths: Sequence[Path], start: Callable[[Path], Callable[[], Outcome]], depth: Callable[[], int]
) -> Callable[[Path], Outcome]:
    """A job for `run` that has already started the next `depth()` paths when it waits for one."""
    upcoming, started = iter(paths), dict[Path, Callable[[], Outcome] | Exception]()

    def job(path: Path) -> Outcome:
        while len(started) < depth() and (other := next(upcoming, None)):
            try:
                started[other] = start(other)
            except FAULTS as error:
                started[other] = error
        if isinstance(finish := started.pop(path), Exception):
            raise finish
        return finish()

    return job


def run(paths: Sequence[Path], job: Callable[[Path], Outcome], as_json: bool) -> bool:
    """Print each outcome or error as it comes. Returns whether every input succeeded."""
    # The decoders log remarks about valid files, and their faults arrive as exceptions anyway.
    for decoder in "imagecodecs", "tifffile":
        logging.getLogger(decoder).setLevel(logging.CRITICAL)
    began, failures = time.perf_counter(), 0
    with showing_progress(len(paths)) as advance:
        for path in paths:
            try:
                outcome, is_full = job(path), False
            except FAULTS as error:
                message = reason(error)
                print(printable(f"unmar: {path}: {message}"), file=sys.stderr)
                outcome, failures = Outcome({"error": message}, ""), failures + 1
                is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            for remark in outcome.remarks:
                print(printable(f"unmar: {path}: {remark}"), file=sys.stderr)
            if as_json:
                print(json.dumps({"input": str(path), **outcome.record}), flush=True)
            elif outcome.words:
                print(printable(f"{path}: {outcome.words}"), flush=True)
            if is_full:
                print("unmar: stopped; make room and run the same command", file=sys.stderr)
                return False
            advance()
    if len(paths) > 1 and not as_json:
        seconds = time.perf_counter() - began
        print(f"{len(paths) - failures} done, {failures} failed, {seconds:.0f} s", file=sys.stderr)
    return not failures


@contextmanager
def showing_progress(count: int) -> Iterator[Callable[[], None]]:
    """Bars on a terminal for the images and the current stage. Yields the call that counts one."""
    console = Console(stderr=True)
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        speed_estimate_period=3600,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )
    overall = bars.add_task("images", total=count, visible=count > 1)
    stage = bars.add_task("examining", total=1)

    def show(task: str, share: float) -> None:
        if share == 0:
            bars.reset(stage, description=task)
        bars.update(stage, description=task, completed=share)

    with bars, progress.listening(show):
        yield lambda: bars.advance(overall)


def reason(error: BaseException) -> str:
    """One of the `FAULTS`, on one line."""
    return " ".join(str(error).split()) or "out of memory"


def printable(text: str) -> str:
    """A file name must not be able to move the cursor or start a new line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
