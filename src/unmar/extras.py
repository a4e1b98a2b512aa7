"""Importing the libraries that only some features need."""

from importlib import import_module
from typing import Any

from unmar.errors import InputError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}; in a clone of unmar, run: pip install '.[{extra}]'"
        ) from None
