"""The planes of a FITS file that describe a picture beside them: errors, weights and flags."""

import re
from typing import Any

import numpy as np

from unmar.files.picture import stretched

STD = "UNMAR_STD"
# The power of the variance that each name stands for.
_POWERS = {
    **dict.fromkeys(["VAR", "VARIANCE", "STAT", "MSE", "VARIANCEUNCERTAINTY"], 1.0),
    **dict.fromkeys(
        ["ERR", "ERRS", "ERROR", "ERRORS", "SIG", "SIGMA", "RMS", "RMSE", "NOISE"], 0.5
    ),
    **dict.fromkeys(["STD", "STDDEV", "UNC", "UNCERT", "UNCERTAINTY", "STDDEVUNCERTAINTY"], 0.5),
    **dict.fromkeys(["IVAR", "INVVAR", "IVM", "INVMSE", "INVERSEVARIANCE"], -1.0),
    "INVRMSE": -0.5,
}
_OTHERS = frozenset(
    {"DQ", "PIXELDQ", "GROUPDQ", "MASK", "MSK", "BPM", "BADPIX", "FLAG", "FLAGS", "QUAL", "QUALITY"}
    | {"WHT", "WGT", "WEIGHT", "WEIGHTS", "WMAP", "EXP", "EXPMAP", "EXPTIME", "EXPOSURE", "TIME"}
    | {"CON", "CTX", "CONTEXT", "COV", "COVERAGE", "SAMP", "AREA", "WAVELENGTH", "SEG", "SEGMAP"}
    | {"WCSDVARR", "D2IMARR"}
)


def is_companion(header: Any) -> bool:
    named = any(word in _POWERS or word in _OTHERS for word in _words(header))
    return named or header.get("HDUCLAS2") in ("ERROR", "QUALITY")


def power(header: Any) -> float | None:
    """1 for a variance, 1/2 for a standard deviation and -1 for an inverse variance."""
    stated = [str(header.get(key, "")).upper() for key in ("UTYPE", "HDUCLAS3")]
    return next((_POWERS[word] for word in (*stated, *_words(header)) if word in _POWERS), None)


def variance(picture: Any, following: list[Any]) -> np.ndarray | None:
    """The whole variance of a picture, from the companions that may be its own.

    A plane such as VAR_POISSON holds only a part, and is not used.
    """
    for unit in following:
        exponent, words = power(unit.header), set(_words(unit.header)) - set(_words(picture.header))
        is_whole = len(words) == 1 or unit.header.get("HDUCLAS2") == "ERROR"
        if exponent and is_whole and unit.shape == picture.shape:
            with np.errstate(all="ignore"):
                return unit.data.astype(np.float64) ** (1 / exponent)
    return None


def resized(header: Any, data: np.ndarray, shape: tuple[int, ...], is_flux: bool) -> np.ndarray:
    """Each value is repeated, and errors are scaled so that those of an aperture stay the same."""
    planes = np.stack([stretched(plane, shape) for plane in data.reshape(-1, *data.shape[-2:])])
    planes = planes.reshape(*data.shape[:-2], *shape)
    if (exponent := power(header)) is None:
        return planes
    gain = planes.size / data.size
    return (planes * (1 / gain if is_flux else gain) ** exponent).astype(np.result_type(data, "f4"))


def _words(header: Any) -> list[str]:
    return re.findall("[A-Z]+", name := str(header.get("EXTNAME", "")).upper()) + [name] * (
        name == "D2IMARR"
    )
