"""`unmar restore`, for one file at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unmar import files, pipeline
from unmar.app.batch import Outcome
from unmar.app.outputs import Outputs


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `unmar.restore`."""

    damage: str | None
    psf: Path | None
    mask: Path | None
    noise: float | None
    scale: int
    method: str
    prior: str
    boundary: str
    uncertainty: bool
    seed: int
    device: str


class Restorer:
    def __init__(
        self, sources: Sequence[Path], target: str | None, settings: Settings, overwrite: bool
    ) -> None:
        self._outputs = Outputs(
            sources, target, "restored", overwrite, [settings.psf, settings.mask]
        )
        self._options = {**vars(settings), "prior": pipeline.load_prior(settings.prior)}

    def __call__(self, source: Path) -> Outcome:
        picture = files.read(source)
        path = self._outputs.image(source, picture.pixels)
        result = pipeline.restore(picture, **self._options)
        psf = result.psf if self._options["psf"] is None else None
        mask = result.mask if self._options["mask"] is None else None
        maps = {name: getattr(result, name) for name in ("lower", "upper", "std")}
        written = self._outputs.write(path, result.picture, psf=psf, mask=mask, **maps)
        doubt = "" if result.details.get("converged", True) else " The method had not converged."
        return Outcome(
            written | result.record(), f"{result} Wrote {path} in {result.seconds:.1f} s.{doubt}"
        )
