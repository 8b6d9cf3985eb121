PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SERVICES ?= .services
NEWEST_PYTHON ?= 3.14

.PHONY: demo test test-lowest test-newest services test-deploy lint benchmarks

demo: $(VENV)/.installed
	$(BIN)/sft-dask demo

# Tests start many processes, and under PYTHONDONTWRITEBYTECODE each would compile the package again.
test: $(VENV)/.installed-test
	$(BIN)/python -m compileall -q sft_dask
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

# Each dependency at the lowest version that pyproject.toml admits. Use the oldest Python that it admits.
test-lowest:
	$(PYTHON) -m venv --clear $(VENV)-lowest
	$(VENV)-lowest/bin/python -m pip install -q uv
	$(VENV)-lowest/bin/uv pip install -q --python $(VENV)-lowest --resolution lowest-direct -e ".[test]"
	touch $(VENV)-lowest/.installed-test
	SCIPY_ARRAY_API=1 $(MAKE) test VENV=$(VENV)-lowest  # the checks of scikit-learn 1.6 need it

# The newest Python for which every tested dependency has a wheel. Needs micromamba.
test-newest:
	rm -rf $(VENV)-newest
	micromamba create -q -y -p $(abspath $(VENV)-newest) --override-channels -c conda-forge python=$(NEWEST_PYTHON) pip
	$(MAKE) test VENV=$(VENV)-newest

# Needs root, Debian and micromamba.
services: $(SERVICES)/.installed

test-deploy: $(VENV)/.installed-test services
	tests/deploy/run.sh $(SERVICES) $(BIN)/python -q -n 4 --dist loadfile tests/deploy

$(SERVICES)/.installed: tests/deploy/install.sh | $(BIN)/python
	PYTHON=$(BIN)/python $< $(abspath $(SERVICES))
	touch $@

# Several hours on two cores, with 30 GB of scratch space. Run nothing beside it.
benchmarks: $(VENV)/.installed-bench
	@test -d "$(DATA)" || { echo "Give the folder of data sets: make benchmarks DATA=FOLDER"; exit 2; }
	$(BIN)/python benchmarks/whole_fit.py release atlas wide tokens suites --data "$(DATA)"
	$(BIN)/python benchmarks/whole_fit.py files atlas wide tokens
	$(BIN)/python benchmarks/whole_fit.py memory atlas wide tokens
	$(BIN)/python benchmarks/cells.py "$(DATA)"
	$(BIN)/python benchmarks/cells.py "$(DATA)" --group sorted
	$(BIN)/python benchmarks/cells_at_scale.py
	$(BIN)/python benchmarks/backfill.py "$(DATA)/retrieval"
	$(BIN)/python benchmarks/backfill_scale.py
	$(BIN)/python benchmarks/solver.py --data "$(DATA)"
	$(BIN)/python benchmarks/matching.py --large 1000000
	$(BIN)/python benchmarks/search.py --sentences "$(DATA)/banking77.npz" --runs 2 --isotrieve
	$(BIN)/python benchmarks/search.py --tokens 2000 10000 60000 0 --isotrieve --plots
	$(BIN)/python benchmarks/svm.py
	$(BIN)/python benchmarks/moments.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/plots.py
	$(BIN)/python benchmarks/sweep.py speed
	$(BIN)/python benchmarks/sweep.py warm
	$(BIN)/python benchmarks/convert.py "$${TMPDIR:-/tmp}"
	$(BIN)/python benchmarks/reuters.py "$(DATA)"
	$(BIN)/python benchmarks/calibration.py "$(DATA)"
	$(BIN)/python benchmarks/calibration_replicates.py "$(DATA)"
	$(BIN)/python benchmarks/calibration_ablation.py "$(DATA)"
	$(BIN)/python benchmarks/picking.py "$(DATA)"
	$(BIN)/python benchmarks/prediction.py
	$(BIN)/python benchmarks/checks.py --data "$(DATA)"
	rm -f benchmarks/results/accuracy.jsonl
	$(BIN)/python benchmarks/accuracy.py --data "$(DATA)" peers main development untouched \
		labels source-model whole-target shuffled report
	$(BIN)/python benchmarks/ablation.py --data "$(DATA)" --results "$$(mktemp)"
	$(BIN)/python benchmarks/accuracy_estimate.py --data "$(DATA)" --signs "$$(mktemp)"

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
