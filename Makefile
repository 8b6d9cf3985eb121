PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SERVICES ?= .services

.PHONY: demo test test-deploy lint

demo: $(VENV)/.installed
	$(BIN)/sft-dask demo

test: $(VENV)/.installed-test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

# Needs root, Debian and micromamba.
test-deploy: $(VENV)/.installed-test $(SERVICES)/.installed
	tests/deploy/run.sh $(SERVICES) $(BIN)/python -q -n 4 --dist loadfile tests/deploy

$(SERVICES)/.installed: tests/deploy/install.sh | $(BIN)/python
	PYTHON=$(BIN)/python $< $(abspath $(SERVICES))
	touch $@

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
