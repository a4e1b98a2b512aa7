PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-metrics lint

demo: .venv/.core
	$(BIN)/unmar demo -o demo/before-after.png

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

# torchvision must be built for its torch, so the metrics are tested in an environment of their own.
test-metrics:
	$(PYTHON) -m venv .venv/metrics
	.venv/metrics/bin/pip install --quiet --editable ".[metrics]" hypothesis pytest
	.venv/metrics/bin/pytest tests/test_bench.py tests/test_draws.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.core
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
