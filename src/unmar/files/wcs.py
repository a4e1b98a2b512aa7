"""Keeping a FITS header's world coordinates true when its image gets more pixels."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

# Distortion by lookup tables, plate solutions and draft forms of the standard.
_UNSCALABLE = re.compile(r"C[PQ]DIS\d[A-Z]?|D2IM(DIS\d|EXT|FILE)|AMD[XY]1|PLTRAH|(PC|CD)\d{6}")
_AREAS, _LENGTHS = ("PIXAR_SR", "PIXAR_A2"), ("PIXSCALE", "SECPIX")


def obstacle(header: Any) -> str | None:
    """The card, if any, whose coordinates `rescale` cannot keep."""
    return next((key for key in header if _UNSCALABLE.fullmatch(key)), None)


def rescale(header: Any, gains: Sequence[float]) -> None:
    """For `gains` times as many columns and rows: every alternate system, SIP, and IRAF's own."""
    if list(gains) == [1, 1]:
        return
    gain = dict(enumerate(gains, 1))
    for letter in "", *ascii_uppercase:
        pattern = rf"(CRPIX|CRVAL|CDELT|CTYPE)[12]{letter}|(CD|PC)\d+_\d+{letter}"
        if any(re.fullmatch(pattern, key) for key in header):
            _rescale_linear(header, gain, letter)
    for key in list(header):
        if term := re.fullmatch(r"([AB])P?_(\d+)_(\d+)", key):
            own = gain[1 if term[1] == "A" else 2]
            header[key] *= own / gain[1] ** int(term[2]) / gain[2] ** int(term[3])
        elif key in ("A_DMAX", "B_DMAX"):
            header[key] *= gain[1 if key == "A_DMAX" else 2]
        elif key in _AREAS + _LENGTHS and isinstance(header[key], float | int):
            header[key] /= (gain[1] * gain[2]) ** (1 if key in _AREAS else 0.5)
    if any(key.startswith(("LTV", "LTM")) for key in header):
        for i in 1, 2:
            header[f"LTV{i}"] = gain[i] * (header.get(f"LTV{i}", 0) - 0.5) + 0.5
            for j in 1, 2:
                header[f"LTM{i}_{j}"] = gain[i] * header.get(f"LTM{i}_{j}", float(i == j))


def _rescale_linear(header: Any, gain: dict[int, float], letter: str) -> None:
    """A card that is absent has a default, which must be scaled too."""
    terms = [m for key in header if (m := re.fullmatch(rf"(CD|PC)(\d+)_(\d+){letter}", key))]
    is_cd = bool(terms) and all(term[1] == "CD" for term in terms)
    for axis in 1, 2:
        centre, step = f"CRPIX{axis}{letter}", f"CDELT{axis}{letter}"
        header[centre] = gain[axis] * (header.get(centre, 0) - 0.5) + 0.5
        if step in header or not is_cd:
            header[step] = header.get(step, 1) / gain[axis]
    for term in terms:
        # CDELT acts after PC, on its rows.
        row = gain.get(int(term[2]), 1) if term[1] == "PC" else 1
        header[term[0]] *= row / gain.get(int(term[3]), 1)
