PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

EXTRAS := onnx,opcua,ray,slurm
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo demo-live test test-minimums lint tensorboard bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit( \
		"softsensor needs Python 3.11, 3.12 or 3.13. Install one, then: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,$(EXTRAS)]"
	touch $@

demo: install
	$(BIN)/softsensor train

demo-live: install
	$(BIN)/python -m scripts.demo_live

test: install
	$(BIN)/$(PYTEST)

# The oldest version that pyproject.toml allows of each package, but for those in constraints.txt.
test-minimums:
	$(PYTHON) -m venv --clear .venv-minimums
	$(PYTHON) scripts/minimums.py > .venv-minimums/minimums.txt
	.venv-minimums/bin/pip install --quiet --constraint .venv-minimums/minimums.txt --editable ".[test,$(EXTRAS)]"
	.venv-minimums/bin/$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

tensorboard: install
	$(BIN)/tensorboard --logdir outputs

bench: $(patsubst scripts/bench_%.py,bench-%,$(wildcard scripts/bench_*.py))

bench-speed: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python -m scripts.bench_speed $(ARGS)

bench-%: install
	$(BIN)/python -m scripts.bench_$* $(ARGS)
