"""The UFODM paper's benchmark, for any folder of clean images, method and prior."""

from unmar.bench.runner import Benchmark
from unmar.bench.summary import table

__all__ = ["Benchmark", "table"]
