PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo demo-live test lint tensorboard bench \
	bench-paper bench-unlabelled bench-batch bench-live bench-plants bench-speed

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit( \
		"softsensor needs Python 3.11, 3.12 or 3.13. Install one, then: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,onnx,opcua,ray,slurm]"
	touch $@

demo: install
	$(BIN)/softsensor train

demo-live: install
	$(BIN)/python -m scripts.demo_live

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

tensorboard: install
	$(BIN)/tensorboard --logdir outputs

bench: bench-paper bench-unlabelled bench-batch bench-live bench-plants bench-speed

bench-paper bench-unlabelled bench-batch bench-live bench-plants bench-speed: install
	$(BIN)/python -m scripts.$(subst -,_,$@) $(ARGS)
