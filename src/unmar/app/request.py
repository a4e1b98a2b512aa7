"""What `unmar restore` was asked to do, checked and read once for all of its inputs."""

import hashlib
import json
import os
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from unmar import __version__, files, inputs, pipeline
from unmar import content as contents
from unmar.app.ledger import digest
from unmar.errors import InputError
from unmar.files.operator import load_operator
from unmar.operators.psf import normalised

_FILE_OPTIONS = "format", "strip_metadata", "output"
_FLAGS = {"damage": "--as", "settings": "--set", "output": "-o"}


@dataclass(frozen=True)
class Request:
    """Text in `psf` is a shape or a file's name, and text in `region` a box or a file's name."""

    content: str = "auto"
    damage: str | None = None
    add: tuple[str, ...] = ()
    psf: tuple[Path | str, ...] = ()
    mask: Path | None = None
    region: Path | str | None = None
    operator: Path | None = None
    noise: float | None = None
    gain: float | None = None
    read_noise: float | None = None
    offset: float | None = None
    scale: float = 1
    strength: float = 1
    denoise_brightness: float = 1
    denoise_colour: float = 1
    method: str = "fast"
    prior: str = "builtin"
    boundary: str = "unknown"
    uncertainty: bool = False
    draws: int = 0
    settings: tuple[str, ...] = ()
    report: bool = False
    seed: int = 0
    device: str = "auto"
    format: str | None = None
    strip_metadata: bool = False
    output: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if float(self.scale).is_integer():
            object.__setattr__(self, "scale", int(self.scale))
        psfs = tuple(psf if inputs.is_shape(psf) else Path(psf) for psf in self.psf)
        object.__setattr__(self, "psf", psfs)
        if self.region is not None and not inputs.is_box(self.region):
            object.__setattr__(self, "region", Path(self.region))

    @property
    def suffix(self) -> str | None:
        """The suffix that `format` names, checked to be one that can be written."""
        if self.format is None:
            return None
        name = f"NAME.{self.format.lower().lstrip('.')}"
        files.format_of(Path(name))
        return files.suffix_of(Path(name))

    @cached_property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of `unmar.restore`. Files are read, so other machines need none."""
        settings = parse_settings(self.settings)
        asked = {"uncertainty": self.uncertainty, "draws": self.draws, "settings": settings}
        pipeline.check_choices(self.method, self.boundary, **asked, region=self.region)
        contents.check(self.content)
        inputs.detector(self.gain, self.read_noise, self.offset, self.noise)
        inputs.amounts(self.strength, self.denoise_brightness, self.denoise_colour)
        kernels = zip(self.psf, map(normalised, inputs.psfs(self.psf)), strict=True)
        options: dict[str, Any] = {
            name: getattr(self, name)
            for name in Request.__dataclass_fields__
            if name not in _FILE_OPTIONS
        } | asked
        options["uncertainty"] |= options.pop("report") and (
            "uncertainty" in pipeline.METHODS[self.method]
        )
        return options | {
            "damage": inputs.kinds(self.damage),
            "add": inputs.kinds("+".join(self.add) or None),
            "psf": [psf if isinstance(psf, str) else kernel for psf, kernel in kernels] or None,
            "region": inputs.region(self.region),
            "mask": self.mask and inputs.plane(self.mask, "mask"),
            "operator": self.operator and load_operator(self.operator),
        }

    @property
    def files(self) -> list[Path]:
        named = *self.psf, self.mask, self.region, self.operator, Path(self.prior)
        return [path for path in named if isinstance(path, Path) and path.is_file()]

    @cached_property
    def fingerprint(self) -> str:
        """It changes whenever the results could."""
        model = Path(self.prior).rglob("*") if Path(self.prior).is_dir() else ()
        contents = [digest(path) for path in (*self.files, *sorted(model)) if path.is_file()]
        return hashlib.sha256(repr((__version__, self, contents)).encode()).hexdigest()

    def command(self, source: Path | str, result: Path | None = None) -> str:
        """The shell command that does this to one input, with paths that are fit to be shared.

        If an output was asked for, the command names `result`, the file that this input went to.
        """
        words, shown = ["unmar", "restore"], discreet(source)
        for name, default in Request.__dataclass_fields__.items():
            value, flag = getattr(self, name), _FLAGS.get(name, f"--{name.replace('_', '-')}")
            if name == "output":
                # Without their folders, a result and its input may have the same name.
                value = value and discreet(result or value)
                value = None if value == shown else value
            for item in value if isinstance(value, tuple) else [value] * (value != default.default):
                text = discreet(item) if isinstance(item, Path) or name == "prior" else str(item)
                if isinstance(item, Path) and (inputs.is_shape(text) or inputs.is_box(text)):
                    text = f"./{text}"
                words += [flag] if item is True else [flag, text]
        return " ".join(map(_quoted, [*words, *["--"] * shown.startswith("-"), shown]))


def _quoted(word: str) -> str:
    """For a shell. What cannot be shown or copied, such as a narrow space, is written as bytes."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = (
        c if c.isprintable() and c not in "\\'" else "".join(f"\\{n:03o}" for n in os.fsencode(c))
        for c in word
    )
    return f"$'{''.join(escaped)}'"


def discreet(path: Path | str) -> str:
    """Only the name of a path that leaves the working folder, as the rest can name its owner."""
    return Path(path).name if Path(path).anchor or ".." in Path(path).parts else str(path)


def parse_settings(pairs: tuple[str, ...]) -> dict[str, Any]:
    """From NAME=VALUE. A value is a number, true or false if JSON says so, and otherwise text."""
    settings: dict[str, Any] = {}
    for name, equals, text in (pair.partition("=") for pair in pairs):
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {name}")
        settings[name] = text
        with suppress(ValueError):
            settings[name] = json.loads(text)
    return settings
