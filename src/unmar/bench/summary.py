"""From a benchmark's trials to means, confusion matrices and a Markdown table."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from unmar.bench.perceptual import frechet_distance

Row = dict[str, Any]

_COLUMNS = {
    "method": ("Method", ""),
    "task": ("Damage", ""),
    "images": ("Images", "d"),
    "psnr_in": ("PSNR in", ".2f"),
    "psnr": ("PSNR", ".2f"),
    "psnr_aligned": ("Aligned", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "lpips": ("LPIPS", ".3f"),
    "fid": ("FID*", ".1f"),
    "accuracy": ("Named", ".0%"),
    "probability": ("Stated", ".0%"),
    "calls": ("Network calls", ".0f"),
    "seconds": ("Seconds", ".1f"),
}
_NOTES = [
    "LPIPS is version 0.1 on VGG; it is not comparable with figures on AlexNet.",
    "*FID is not comparable with published figures: it uses torchvision's Inception v3 weights, "
    "not TensorFlow's, and it is biased upwards on few images.",
]


def summarise(trials: list[Row], perceptual: bool) -> dict[str, Any]:
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    confusion: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for trial in trials:
        groups[trial["method"], trial["task"]].append(trial)
        if not trial["told"]:
            confusion[trial["method"]][trial["truth"]][trial["said"]] += 1
    accuracy = {
        method: float(np.mean([t["said"] == t["truth"] for t in trials if t["method"] == method]))
        for method in confusion
    }
    methods = [method for method, _ in groups]
    return {
        "rows": [
            _means(groups[k], perceptual) for k in sorted(groups, key=lambda k: methods.index(k[0]))
        ],
        "accuracy": accuracy,
        "confusion": confusion,
        "notes": _NOTES * perceptual,
        "trials": [{k: v for k, v in trial.items() if k != "features"} for trial in trials],
    }


def table(summary: dict[str, Any]) -> str:
    rows = summary["rows"]
    names = [name for name in _COLUMNS if any(name in row for row in rows)]
    cells = [[format(r[n], _COLUMNS[n][1]) if n in r else "" for n in names] for r in rows]
    parts = [_markdown([_COLUMNS[name][0] for name in names], cells)]
    for method, matrix in summary["confusion"].items():
        answers = list(dict.fromkeys([*matrix, *(said for row in matrix.values() for said in row)]))
        counts = [[truth, *(str(row.get(a, 0)) for a in answers)] for truth, row in matrix.items()]
        parts.append(f"{method} named {summary['accuracy'][method]:.1%} exactly:")
        parts.append(_markdown(["Truth, and what it said", *answers], counts))
    return "\n\n".join(parts + summary["notes"])


def _means(trials: list[Row], perceptual: bool) -> Row:
    names = ["psnr_in", "psnr", "ssim", "calls", "seconds", *["lpips"] * perceptual]
    names += {"psnr_aligned"} & {*trials[0]}
    row = {"method": trials[0]["method"], "task": trials[0]["task"], "images": len(trials)}
    row |= {name: float(np.mean([trial[name] for trial in trials])) for name in names}
    if not trials[0]["told"]:
        row["probability"] = float(np.mean([trial["probability"] for trial in trials]))
        row["accuracy"] = float(np.mean([trial["said"] == trial["truth"] for trial in trials]))
    if perceptual and len(trials) > 1:
        row["fid"] = frechet_distance(*np.array([t["features"] for t in trials]).swapaxes(0, 1))
    return row


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines
    )
