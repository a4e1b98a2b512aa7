"""Running the trials of a benchmark. Each is kept on disk, so a run can be resumed or extended."""

import hashlib
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage
from skimage.metrics import structural_similarity
from skimage.registration import phase_cross_correlation
from torch import Tensor

from unmar import __version__, files, inputs, pipeline, views
from unmar.atomic import replacing
from unmar.bench.perceptual import Perceptual
from unmar.bench.protocols import PROTOCOLS, Task, enlarged
from unmar.bench.summary import summarise
from unmar.errors import InputError
from unmar.files.encoding import encode
from unmar.priors import Hint, Prior, load_prior

# Name: the arguments of `restore`.
VARIANTS: dict[str, dict[str, Any]] = {
    **{method: {"method": method} for method in pipeline.METHODS if method != "richardson-lucy"},
    "fast-draw": {"method": "fast", "draws": 1},
    "ufodm-printed": {"method": "ufodm", "settings": {"printed": True}},
    "ufodm-travel": {"method": "ufodm", "settings": {"printed": True, "travel_repeats": 3}},
    "ufodm-langevin": {"method": "ufodm", "settings": {"printed": True, "update": "langevin"}},
    "ufodm-estimate": {"method": "ufodm", "settings": {"printed": True, "start": "estimate"}},
}


class Trial(NamedTuple):
    path: Path
    task: Task
    method: str


@dataclass(frozen=True)
class Benchmark:
    protocol: str = "table1"
    methods: Sequence[str] = ("fast",)
    prior: str = "builtin"
    settings: Mapping[str, Any] = field(default_factory=dict)
    size: int = 256
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            raise InputError(f"unknown protocol {self.protocol!r}; use {', '.join(PROTOCOLS)}")
        for method in set(self.methods) - set(VARIANTS):
            raise InputError(f"unknown method {method!r}; use {', '.join(VARIANTS)}")
        if not 32 <= self.size <= 1024 or self.size % 4:
            raise InputError("the size must be a multiple of 4 from 32 to 1024")
        inputs.whole_number(self.seed, "seed", 0)
        pipeline.check_choices("ufodm", "unknown", draws=0, settings=self.settings)

    def trials(self, paths: Sequence[Path]) -> list[Trial]:
        return [
            Trial(path, task, method)
            for path in paths
            for task in PROTOCOLS[self.protocol].tasks
            for method in dict.fromkeys(self.methods)
        ]

    def run(
        self,
        paths: Sequence[Path],
        folder: Path,
        perceptual: bool = True,
        advance: Callable[[], None] = lambda: None,
    ) -> dict[str, Any]:
        """Do the trials that `folder` does not yet hold, and write and return the summary."""
        judge, rows = Perceptual(inputs.device(self.device)) if perceptual else None, []
        for trial in self.trials(paths):
            truth, options = self._truth(trial.path), self._options(trial.method)
            about = (
                __version__,
                self.protocol,
                self.seed,
                self._prior_version,
                sorted(options.items()),
            )
            key = hashlib.sha256(repr(about).encode() + truth.tobytes()).hexdigest()[:12]
            place = folder / trial.method / trial.task.name / f"{trial.path.stem}.{key}.json"
            if not (place.exists() and place.with_suffix(".png").exists()):
                _write_json(place, self._attempt(trial, truth, options, place.with_suffix(".png")))
            row = json.loads(place.read_text())
            if judge and "lpips" not in row:
                row |= judge.scores(files.read(place.with_suffix(".png")).pixels, truth)
                _write_json(place, row)
            rows.append(row)
            advance()
        summary = {"format": 1, **vars(self), **summarise(rows, perceptual)}
        summary = {name: value for name, value in summary.items() if not name.startswith("_")}
        _write_json(folder / f"unmar-{self.protocol}.json", summary)
        return summary

    @cached_property
    def _loaded_prior(self) -> Prior:
        return load_prior(self.prior)

    @property
    def _prior_version(self) -> tuple[str, float]:
        return self.prior, Path(self.prior).stat().st_mtime if Path(self.prior).exists() else 0

    def _options(self, variant: str) -> dict[str, Any]:
        protocol = PROTOCOLS[self.protocol]
        options = {**protocol.told, **VARIANTS[variant]}
        if options["method"] == "ufodm":
            chosen = {**options.get("settings", {}), **self.settings}
            options["settings"] = {"candidates": protocol.candidates, **chosen}
        return options

    def _truth(self, path: Path) -> np.ndarray:
        try:
            picture = views.shown(files.read(path).pixels).convert("RGB")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return np.asarray(ImageOps.fit(picture, (self.size,) * 2, Image.Resampling.LANCZOS))

    def _attempt(
        self, trial: Trial, truth: np.ndarray, options: dict[str, Any], image: Path
    ) -> dict[str, Any]:
        """The damage depends on the seed, task and image alone, so every method meets the same."""
        rng = np.random.default_rng(
            [self.seed, zlib.crc32(trial.task.name.encode() + truth.tobytes())]
        )
        clean, encoding = encode(truth)
        y = trial.task.damage(clean.expand(-1, 3, -1, -1), rng)
        prior, scale = _Counted(self._loaded_prior), self.size // y.shape[-1]
        result = pipeline.restore(
            encoding.pixels(y),
            scale=scale,
            prior=prior,
            seed=self.seed,
            device=self.device,
            **options,
        )
        restored = np.asarray(result.draws[0] if result.draws else result.image)
        files.write(image, files.Picture(restored))
        moved = {"psnr_aligned": _aligned_psnr(restored, truth)} if trial.task.moves else {}
        return moved | {
            "image": trial.path.name,
            "task": trial.task.name,
            "method": trial.method,
            "truth": trial.task.kinds or "none",
            "said": "+".join(result.damage) or "none",
            "probability": result.probability,
            "told": "damage" in options,
            "psnr_in": _psnr(encoding.pixels(enlarged(y, clean)), truth),
            "psnr": _psnr(restored, truth),
            "ssim": float(structural_similarity(restored, truth, channel_axis=2)),
            "calls": prior.calls,
            "seconds": result.seconds,
        }


class _Counted(Prior):
    def __init__(self, prior: Prior) -> None:
        self.name, self.calls, self._prior = prior.name, 0, prior
        self.turns_freely = prior.turns_freely

    def denoise(self, x: Tensor, sigma: float) -> Tensor:
        self.calls += 1
        return self._prior.denoise(x, sigma)

    def refine(self, x: Tensor, sigma: float, hint: Hint) -> Tensor:
        self.calls += 1
        return self._prior.refine(x, sigma, hint)


def _psnr(image: np.ndarray, truth: np.ndarray) -> float:
    """Capped at 100 dB, since JSON has no infinity."""
    return float(-10 * np.log10(max(np.mean((image / 255 - truth / 255) ** 2), 1e-10)))


def _aligned_psnr(image: np.ndarray, truth: np.ndarray) -> float:
    """After the circular shift, to a twentieth of a pixel, that best matches the truth."""
    shift, *_ = phase_cross_correlation(
        truth.mean(2), image.mean(2), upsample_factor=20, normalization=None
    )
    spectrum = ndimage.fourier_shift(np.fft.fft2(image, axes=(0, 1)), [*shift, 0])
    return _psnr(np.fft.ifft2(spectrum, axes=(0, 1)).real.clip(0, 255), truth)


def _write_json(path: Path, values: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(values).encode())
