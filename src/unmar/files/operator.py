"""The damage found in one image, stored so that it can be applied to others."""

import json
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from unmar.atomic import replacing
from unmar.blind import Diagnosis, Told
from unmar.blind.enlargement import Enlargement
from unmar.blind.jpeg import Compression
from unmar.errors import InputError

FORMAT_VERSION = 1


def as_told(diagnosis: Diagnosis) -> Told:
    """The noise level is left out: it is not part of the operator, and differs between images."""
    kinds = set(diagnosis.damage) - ({"lowres"} if diagnosis.enlargement is None else set())
    return Told(
        frozenset(kinds),
        diagnosis.psf,
        diagnosis.missing,
        compression=diagnosis.compression if "jpeg" in kinds else None,
        enlargement=diagnosis.enlargement,
        gamma=diagnosis.gamma,
        estimated=True,
    )


def save_operator(path: Path, told: Told) -> None:
    about: dict[str, Any] = {"version": FORMAT_VERSION, "damage": sorted(told.kinds or ())}
    about["gamma"] = told.gamma
    if told.compression:
        about["jpeg"] = {**vars(told.compression), "tables": told.compression.tables.tolist()}
    if told.enlargement:
        about["enlargement"] = vars(told.enlargement)
    arrays: dict[str, Any] = {"psf": told.psf, "mask": told.missing}
    with replacing(path) as file:
        present = {name: array for name, array in arrays.items() if array is not None}
        np.savez_compressed(file, unmar_operator=json.dumps(about), **present)


def load_operator(path: Path) -> Told:
    try:
        with np.load(path, allow_pickle=False) as file:
            about = json.loads(str(file["unmar_operator"]))
            psf, mask = file.get("psf"), file.get("mask")
    except FileNotFoundError:
        raise InputError(f"the operator {path}: no such file") from None
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile):
        raise InputError(f"{path} is not an operator that unmar saved") from None
    if about["version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer unmar; upgrade to read it")
    jpeg, grown = about.get("jpeg"), about.get("enlargement")
    return Told(
        frozenset(about["damage"]),
        psf,
        mask,
        compression=jpeg
        and Compression(np.array(jpeg["tables"]), jpeg["subsampling"], tuple(jpeg["offset"])),
        enlargement=grown and Enlargement(tuple(map(tuple, grown["grid"])), grown["filter"]),
        gamma=about["gamma"],
        estimated=True,
    )
