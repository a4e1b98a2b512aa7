"""The damage found in one image, stored so that it can be applied to others."""

import json
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np

from unmar.atomic import replacing
from unmar.damage import KINDS, STAGES, Damage, Shrinking, Stage, in_order
from unmar.diagnosis import KnownDamage
from unmar.errors import InputError

FORMAT_VERSION = 4


def reusable(stages: Damage) -> KnownDamage:
    """The noise level and the scale are left out, as they differ from one use to the next."""
    stages = Damage(stage for stage in stages if not isinstance(stage, Shrinking))
    return KnownDamage(frozenset(stages.kinds), stages)


def save_operator(path: Path, known: KnownDamage) -> None:
    """Each stage's arrays go under their own names, and its other fields into the JSON."""
    arrays: dict[str, Any] = {}
    about: dict[str, Any] = {"version": FORMAT_VERSION, "damage": sorted(known.kinds or ())}
    about["stages"] = {}
    for stage in known.stages:
        arrays |= {name: x for name, x in vars(stage).items() if isinstance(x, np.ndarray)}
        fields = {name: None if name in arrays else x for name, x in vars(stage).items()}
        about["stages"][type(stage).__name__] = fields
    with replacing(path) as file:
        np.savez_compressed(file, unmar_operator=json.dumps(about), **arrays)


def load_operator(path: Path) -> KnownDamage:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        about = json.loads(str(arrays["unmar_operator"]))
        if about["version"] <= FORMAT_VERSION:
            stages = _from_version_1(about, arrays) if about["version"] == 1 else about["stages"]
            kinds = frozenset(KINDS[KINDS.index(kind)] for kind in about["damage"])
            return KnownDamage(
                kinds, in_order(*(_stage(name, stages[name], arrays) for name in stages))
            )
    except FileNotFoundError:
        raise InputError(f"the operator {path}: no such file") from None
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        ArithmeticError,
        RuntimeError,
        BadZipFile,
        TokenError,
        zlib.error,
    ):
        raise InputError(f"{path} is not an operator that unmar saved, or is damaged") from None
    raise InputError(f"{path} was written by a newer unmar; upgrade to read it")


def _stage(name: str, fields: dict[str, Any], arrays: dict[str, np.ndarray]) -> Stage:
    values = {key: arrays[key] if x is None else _tuples(x) for key, x in fields.items()}
    stage = {each.__name__: each for each in STAGES}[name](**values)
    # Parameters that make no sense are refused here, and not in the middle of a run.
    json.dumps(stage.record(), allow_nan=False)
    stage.operator(tuple(n + 64 for n in stage.margin))
    return stage


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _from_version_1(about: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    stages: dict[str, Any] = {}
    if "psf" in arrays:
        stages["Blur"] = {"psf": None, "gamma": about["gamma"], "estimated": True}
    if "mask" in arrays:
        stages["Missing"] = {"mask": None, "estimated": True}
    if "jpeg" in about:
        arrays["tables"] = np.array(about["jpeg"]["tables"])
        stages["Compression"] = about["jpeg"] | {"tables": None}
    if "enlargement" in about:
        stages["Enlargement"] = about["enlargement"]
    return stages
