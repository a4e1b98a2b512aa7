"""A sampled posterior: summaries, diagnostics, storage and pictures."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from arviz_stats.base import array_stats
from torch import Tensor

from unmar.atomic import replacing
from unmar.errors import InputError
from unmar.extras import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

FORMAT_VERSION = 1
_ARRAYS = "mean", "std", "draws", "watched"
_FACTS = "sampler", "exact", "bias", "faults", "thinning", "parts"
_WORST_RHAT, _LEAST_ESS, _WORST_BIAS = 1.1, 20, 0.04


class ConvergenceWarning(UserWarning):
    """The draws do not yet describe the posterior."""


@dataclass(frozen=True, repr=False)
class Posterior:
    """`draws` is (chain, draw, *shape), every `thinning`th; `mean` and `std` use every draw.

    `hyper` holds (chain, draw) for each unknown precision, rate or parameter of the operator, and
    `watched` the same for 32 values of x. `exact` says whether the sampler converges to the
    posterior itself. For the fast sampler, `bias` is about the relative error of the variance.
    `faults` counts failed solves.
    """

    mean: Any
    std: Any
    draws: Any
    hyper: dict[str, Any]
    watched: np.ndarray
    sampler: str
    exact: bool
    bias: float | None = None
    faults: int = 0
    thinning: int = 1
    parts: Sequence[str] = field(default_factory=list)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The central credible interval of each value, as (lower, upper).

        They are quantiles of the draws or, if thinning left too few for the tails, of a Gaussian.
        """
        if not 0 < level < 1:
            raise InputError(f"the level must be between 0 and 1, not {level}")
        draws, tail = _array(self.draws), (1 - level) / 2
        if self.thinning > 1 and tail * draws.shape[0] * draws.shape[1] < 10:
            reach = NormalDist().inv_cdf(1 - tail) * self.std
            return self.mean - reach, self.mean + reach
        bounds = np.quantile(draws, [tail, 1 - tail], axis=(0, 1), method="weibull").astype(
            draws.dtype
        )
        lower, upper = (
            torch.from_numpy(bounds).to(self.mean) if isinstance(self.mean, Tensor) else bounds
        )
        return lower, upper

    def part(self, name: str) -> Posterior:
        """The posterior of one named part of x."""
        if name not in self.parts:
            raise InputError(f"no part is called {name!r}; there are {list(self.parts)}")
        index = self.parts.index(name)
        return replace(
            self,
            mean=self.mean[index],
            std=self.std[index],
            draws=self.draws[:, :, index],
            parts=[],
        )

    @cached_property
    def ess(self) -> np.ndarray:
        """The bulk effective sample size of each value's kept draws."""
        return array_stats.ess(_array(self.draws), chain_axis=0, draw_axis=1)

    @cached_property
    def rhat(self) -> np.ndarray:
        """The rank-normalised split R-hat of each value's kept draws."""
        return _rhat(_array(self.draws))

    @cached_property
    def diagnostics(self) -> dict[str, dict[str, float]]:
        """The least ESS and greatest R-hat, for the watched values of x and each hyperparameter."""
        traces = {"x": self.watched, **{name: _array(draws) for name, draws in self.hyper.items()}}
        return {
            name: {
                "ess": float(np.min(array_stats.ess(trace, chain_axis=0, draw_axis=1))),
                "rhat": float(np.max(_rhat(trace))),
            }
            for name, trace in traces.items()
        }

    @property
    def problems(self) -> list[str]:
        """Why the result cannot be trusted; empty if nothing was found."""
        found = [
            f"{name} has not converged (R-hat {d['rhat']:.2f}, ESS {d['ess']:.0f}): draw more"
            for name, d in self.diagnostics.items()
            if not (d["rhat"] <= _WORST_RHAT and d["ess"] >= _LEAST_ESS)
        ]
        if self.faults:
            found.append(f"conjugate gradients did not converge in {self.faults} steps: use hmc")
        if abs(self.bias or 0) > _WORST_BIAS:
            found.append(
                f"the variance is off by about {self.bias:.0%}: warm up for longer, or use hmc"
            )
        return found

    @property
    def converged(self) -> bool:
        return not self.problems

    def to_arviz(self) -> DataTree:
        """The kept draws as the xarray DataTree that ArviZ takes."""
        xarray = require("xarray", "arviz")
        parts = {name: self.part(name).draws for name in self.parts} or {"x": self.draws}
        hyper = {name: draws[:, :: self.thinning] for name, draws in self.hyper.items()}
        variables = {
            name: (
                ["chain", "draw", *(f"{name}_dim_{n}" for n in range(draws.ndim - 2))],
                _array(draws),
            )
            for name, draws in (parts | hyper).items()
        }
        coordinates = {"chain": range(self.draws.shape[0]), "draw": range(self.draws.shape[1])}
        return xarray.DataTree.from_dict({"posterior": xarray.Dataset(variables, coordinates)})

    def plot(self, data: Any = None, truth: Any = None, level: float = 0.95) -> Figure:
        """Panels of the truth and the data if given, the mean, and the width of the interval."""
        from unmar.bayes.figures import panels

        if self.parts:
            raise InputError("plot one part at a time, with .part(name).plot()")
        lower, upper = map(_array, self.interval(level))
        shown = {"Truth": truth, "Data": data, "Posterior mean": self.mean}
        return panels(
            {title: _array(x) for title, x in shown.items() if x is not None}, lower, upper, level
        )

    def _repr_png_(self) -> bytes:
        """The plot, for Jupyter. Of named parts, it shows the first."""
        stream = io.BytesIO()
        (self.part(self.parts[0]) if self.parts else self).plot().savefig(stream, format="png")
        return stream.getvalue()

    def save(self, path: Path | str) -> None:
        """Write everything to one NumPy .npz file."""
        about = {"version": FORMAT_VERSION, **{name: getattr(self, name) for name in _FACTS}}
        arrays: dict[str, Any] = {name: _array(getattr(self, name)) for name in _ARRAYS}
        arrays |= {f"hyper.{name}": _array(draws) for name, draws in self.hyper.items()}
        with replacing(Path(path)) as file:
            np.savez(file, unmar_posterior=json.dumps(about), **arrays)

    @classmethod
    def load(cls, path: Path | str) -> Posterior:
        """Read what `save` wrote, as NumPy arrays."""
        try:
            with np.load(path, allow_pickle=False) as stored:
                about, arrays = json.loads(str(stored["unmar_posterior"])), dict(stored)
            if about.pop("version") > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer unmar; upgrade to read it")
            hyper = {
                name.removeprefix("hyper."): x
                for name, x in arrays.items()
                if name.startswith("hyper.")
            }
            return cls(**{name: arrays[name] for name in _ARRAYS}, hyper=hyper, **about)
        except InputError:
            raise
        except Exception as error:  # A broken archive can raise almost anything.
            raise InputError(f"{path} is not a readable unmar posterior: {error}") from None

    def __repr__(self) -> str:
        chains, draws = self.watched.shape[:2]
        lines = [
            f"Posterior of shape {tuple(self.mean.shape)}: {chains} chains of {draws} draws "
            f"from the {self.sampler} sampler, which is {'exact' if self.exact else 'approximate'}"
        ]
        for name, found in self.diagnostics.items():
            value = (
                f"{self.hyper[name].mean():.4g} +- {self.hyper[name].std():.2g}, "
                if name in self.hyper
                else ""
            )
            lines.append(f"  {name}: {value}ESS {found['ess']:.0f}, R-hat {found['rhat']:.2f}")
        return "\n".join([*lines, *(f"  Warning: {problem}" for problem in self.problems)])


def _rhat(draws: np.ndarray) -> np.ndarray:
    """A single chain is compared with itself, as two halves."""
    if len(draws) == 1:
        draws = draws[0, : draws.shape[1] // 2 * 2].reshape(2, -1, *draws.shape[2:])
    return array_stats.rhat(draws, chain_axis=0, draw_axis=1)


def _array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
