"""Findings and figures in words that need no manual."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from unmar import files
from unmar.files.encoding import range_of
from unmar.options import Amounts
from unmar.result import Result

KINDS = {
    "blur": "blur",
    "jpeg": "JPEG blocks",
    "lowres": "low resolution",
    "missing": "scratches or missing pixels",
}
# Below this probability of the verdict, a result is doubtful.
_SURE = 0.75
_AMOUNTS = [amount.name for amount in fields(Amounts)]
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def figure(value: float, digits: int = 2) -> str:
    """A number as a person writes it.

    >>> figure(603.2), figure(25200), figure(0.00384), figure(-3.1e-17)
    ('603', '25,200', '0.0038', '-3.1·10⁻¹⁷')
    """
    if value and np.isfinite(value) and not 1e-4 <= abs(value) < 1e9:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{mantissa}·10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value + 0:.{digits}g}"


def percent(probability: float) -> str:
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def kinds(names: Iterable[str]) -> str:
    return " and ".join(KINDS[name] for name in names) or "no damage"


@dataclass(frozen=True)
class Unit:
    """What a user measures values in, and how many of those are a noise level of 1."""

    name: str
    factor: float

    @classmethod
    def of(cls, result: Result) -> Unit:
        dtype = result.source.pixels.dtype
        factor = 255 if dtype.kind == "b" else range_of(dtype)[1]
        if result.content == "photo" and dtype.kind != "f":
            return cls(f"levels out of {factor:,.0f}", factor)
        counted = "the data's units" if dtype.kind == "f" else "counts"
        return cls(_stated_unit(result.source.metadata) or counted, factor)

    def __call__(self, level: float) -> str:
        link = " in " if self.name.startswith("the ") else " "
        return f"{figure(level * self.factor)}{link}{self.name}"


def certainty(result: Result) -> str:
    """How sure the verdict is, or nothing if there was nothing to decide."""
    return f"{percent(result.probability)} sure" if len(result.candidates) > 1 else ""


def marks(result: Result) -> list[str]:
    """Which of "doubtful", "denoised" and "untouched" a result is."""
    pages = result.pages or (result,)
    applies = {
        "doubtful": any(page.probability < _SURE or page.caution for page in pages),
        "denoised": any(map(_is_denoised, pages)),
        "untouched": all(map(_is_untouched, pages)),
    }
    return [mark for mark, is_true in applies.items() if is_true]


def sentences(result: Result) -> list[str]:
    """What was done, to follow the verdict."""
    said = []
    if result.content == "measurement":
        said.append("It was treated as a measurement, so its values stay true.")
    elif result.noise:
        is_whole = all(result.controls.get(name, 1) == 1 for name in _AMOUNTS)
        fate = ("removed" if is_whole else "reduced") if _is_denoised(result) else "measured"
        said.append(f"Noise of about {Unit.of(result)(result.noise)} was {fate}.")
    said += [*result.limits, *filter(None, [result.caution])]
    if result.soft_part:
        said.append("One part looks blurred, perhaps on purpose, and was left so.")
    if all(map(_is_untouched, result.pages or (result,))):
        return [*said, "The picture is unchanged."]
    return [*said, "Restored detail is inferred, not recorded, so do not take it as evidence."]


def _is_untouched(page: Result) -> bool:
    return np.array_equal(page.picture.pixels, page.source.pixels, equal_nan=True)


def _is_denoised(page: Result) -> bool:
    if _is_untouched(page):
        return False
    if page.content == "measurement":
        return any(channel.noise and channel.settings for channel in page.channels)
    return bool(page.details.get("denoised"))


def _stated_unit(metadata: files.Metadata) -> str:
    if metadata.fits is None or metadata.place is None:
        return ""
    from astropy.io import fits

    headers = (unit.stored for unit in metadata.fits if unit.shape)
    stated = {str(fits.Header.fromstring(text).get("BUNIT", "")).strip() for text in headers}
    return stated.pop() if len(stated) == 1 else ""
